"""Compiled training steps, and gradients through compiled functions, against eager code."""

import copy

import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn, optim


def cnn():
    layers = nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.2), nn.Linear(16, 3))


def transformer():
    layer = nn.TransformerEncoderLayer(4, 2, 8, 0.1, "gelu", batch_first=True, norm_first=True)
    return nn.Sequential(nn.Flatten(1, 2), layer, nn.Flatten(), nn.Linear(16, 3))


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 3))


def batches(count=5):
    return [(tp.random.normal((6, 1, 4, 4)), tp.random.randint(0, 3, 6)) for _ in range(count)]


@pytest.fixture
def both(agree):
    """Run `train(model, wrap)` eagerly and compiled, compare, and return each function's traces."""

    def run(make, train, tolerance=2e-5):
        model, compiled, data = make(), [], batches()
        twin = copy.deepcopy(model)

        def compiling(function):
            compiled.append(tp.compile(function))
            return compiled[-1]

        outcomes = []
        for each, wrap in ((twin, compiling), (model, lambda function: function)):
            tp.random.seed(1)
            results = train(each, wrap, data)
            outcomes.append([results, each.state_dict(), [p.grad for p in each.parameters()]])
        agree(*outcomes, tolerance)
        return [each.cache_info().traces for each in compiled]

    return run


OPTIMIZERS = {
    "SGD": lambda params: optim.SGD(params, 0.1, momentum=0.9, weight_decay=0.01),
    "AdamW": lambda params: optim.AdamW(params, 0.01, eps=1e-3),
    "RMSprop": lambda params: optim.RMSprop(params, 0.01, eps=1e-2, momentum=0.5, centered=True),
    "Adagrad": lambda params: optim.Adagrad(params, 0.1, lr_decay=0.1, eps=1e-2),
    "Adadelta": optim.Adadelta,
    "LAMB": lambda params: optim.LAMB(params, 0.01),
}


@pytest.mark.parametrize(
    ("make", "name"), [(cnn, "SGD"), (transformer, "AdamW"), *((mlp, name) for name in OPTIMIZERS)]
)
def test_a_whole_step_with_a_schedule_is_traced_once(make, name, both):
    def train(model, wrap, data):
        optimizer = OPTIMIZERS[name](model.parameters())
        schedule = optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

        @wrap
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            return loss

        return [(step(*batch), schedule.step()) for batch in data], optimizer.state_dict()

    assert both(make, train) == [1]


def test_the_learning_rate_is_live():
    weight = tp.zeros((), requires_grad=True)
    optimizer = optim.SGD([weight], lr=1)

    @tp.compile
    def step():
        optimizer.zero_grad()
        (weight * 1).backward()
        optimizer.step()

    for rate in (1, 0.5, 0.25, 0.125, 0.0625):
        optimizer.param_groups[0]["lr"] = rate
        step()
    assert (weight.item(), step.cache_info().traces) == (-1.9375, 1)


def test_gradients_accumulate_over_calls(both):
    def train(model, wrap, data):
        optimizer = optim.Adam(model.parameters(), 0.01)
        add = wrap(lambda x, y: F.cross_entropy(model(x), y).backward())

        @wrap
        def update():
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
            return norm

        return [([add(*batch) for batch in data[:count]], update()) for count in (3, 1, 2)]

    assert both(mlp, train) == [1, 1]


def test_a_step_adds_to_the_gradients_of_eager_code_and_follows_a_loaded_state(both):
    def train(model, wrap, data):
        optimizer = optim.Adam(model.parameters(), 0.01)
        start = copy.deepcopy(optimizer.state_dict())

        @wrap
        def step(x, y):
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)

        for batch in data:
            model(batch[0]).sum().backward()
            step(*batch)
        optimizer.load_state_dict(start)
        step(*data[0])

    assert both(mlp, train) == [2]


def test_the_scaler_skips_a_step_without_retracing(both):
    def train(model, wrap, data):
        optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9)
        scaler = tp.amp.GradScaler(init_scale=8.0, growth_interval=2)

        @wrap
        def step(x, y, gain):
            optimizer.zero_grad()
            with tp.autocast(tp.float16):
                loss = F.cross_entropy(model(x), y) * gain
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()

        scales = []
        for batch, gain in zip(data, (1.0, 1e30, 1.0, 1.0, 1.0), strict=True):
            step(*batch, tp.asarray(gain))
            scales.append(scaler.get_scale())
        assert scales == [8, 4, 4, 8, 8]

    assert both(mlp, train, 2e-3) == [1]


def test_a_hand_written_update_through_data(both):
    def train(model, wrap, data):
        @wrap
        def step(x, y):
            F.cross_entropy(model(x), y).backward()
            for position, p in enumerate(model.parameters()):
                if position % 2:
                    p.data -= 0.1 * p.grad
                else:
                    p.data = p.data - 0.1 * p.grad
                p.grad = None

        for batch in data:
            step(*batch)

    assert both(mlp, train) == [1]


@pytest.mark.parametrize("make", [cnn, transformer])
@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_compiled_forward_is_differentiated_from_outside(make, checkpointed, both):
    def train(model, wrap, data):
        optimizer = optim.SGD(model.parameters(), 0.1)
        forward = wrap(lambda x: tp.autograd.checkpoint(model, x) if checkpointed else model(x))
        next(model.parameters()).register_hook(lambda grad: grad * 2)
        grads = []
        for x, y in data:
            x = x.clone().requires_grad_()
            optimizer.zero_grad()
            F.cross_entropy(forward(x * 2) + forward(x * 3), y).backward()
            optimizer.step()
            grads.append(x.grad)
        return grads

    assert both(make, train) == [1]


def test_checkpointing_inside_a_step_still_computes_twice():
    weight = tp.ones(3, requires_grad=True)
    step = tp.compile(
        lambda: tp.autograd.checkpoint(lambda w: w.exp().exp(), weight).sum().backward()
    )
    step()
    assert step.explain().partition("After the passes")[2].count("= exp(") == 2
    assert weight.grad.tolist() == pytest.approx([41.193556] * 3)


def test_backward_inside_reaches_arguments_and_their_history():
    square = tp.compile(lambda x: (x * x).sum().backward())
    for value in (1.0, 2.0):
        x = tp.full((1,), value, requires_grad=True)
        square(x)
        square(x * 3)
        assert x.grad.item() == 20 * value
    assert square.cache_info().traces == 2


def test_a_parameter_can_be_an_argument_too():
    weight, other = (tp.ones((), requires_grad=True) for _ in range(2))
    optimizer = optim.SGD([weight], lr=0.25)

    @tp.compile
    def step(x):
        optimizer.zero_grad()
        (x * weight).backward()
        optimizer.step()

    for x in (weight, other, weight, other):
        step(x)
    assert (weight.item(), other.grad.item()) == (-0.125, 0.625)


def test_inputs_can_be_made_to_require_gradients_inside():
    @tp.compile
    def slopes(x):
        new = x.detach().requires_grad_()
        (new * new + x.requires_grad_() * 3).sum().backward()
        return new

    for value in (1.0, 2.0):
        new = slopes(x := tp.full((1,), value))
        assert (new.grad.item(), x.grad.item(), x.requires_grad) == (2 * value, 3, True)


def test_transforms_work_on_either_side_and_second_derivatives_inside():
    def cube(x):
        return (x**3).sum()

    x = tp.full((), 2.0)
    assert tp.compile(tp.grad(tp.grad(cube)))(x).item() == tp.grad(tp.compile(cube))(x).item() == 12
    with pytest.raises(tp.AutogradError, match="no second derivative from outside"):
        tp.grad(tp.grad(tp.compile(cube)))(x)


def test_only_the_results_that_are_used_give_gradients():
    a, b = (tp.ones(2, requires_grad=True) for _ in range(2))
    hidden = b * 2
    first, second, plain = tp.compile(lambda: (a * 3, (hidden * b)[:1], a.detach() + 1))()
    first.sum().backward(retain_graph=True)
    assert (a.grad.tolist(), b.grad, plain.requires_grad) == ([3, 3], None, False)
    second.sum().backward()
    assert b.grad.tolist() == [4, 0]


def test_gradients_that_would_be_wrong_raise():
    weight, cache = tp.ones(2, requires_grad=True), tp.zeros(2)
    square = tp.compile(lambda x: (x * weight).sum())
    loss = square(x := tp.ones(2))
    x += 1
    with pytest.raises(tp.AutogradError, match="changed in place"):
        loss.backward()
    (loss := square(x)).backward()
    with pytest.raises(tp.AutogradError, match="released"):
        loss.backward()
    loss = tp.compile(lambda: cache.copy_(weight * 2).sum())()
    assert (loss.item(), cache.tolist()) == (4, [2, 2])
    with pytest.raises(tp.AutogradError, match="does not keep their history"):
        loss.backward()


def test_an_unused_result_with_an_infinite_slope_does_not_spoil_the_gradient():
    x, both = tp.zeros(2, requires_grad=True), tp.compile(lambda x: (x * 2, x.sqrt()))
    slopes = [tp.autograd.grad(both(x)[used].sum(), x)[0].tolist() for used in (0, 1)]
    assert slopes == [[2, 2], [float("inf")] * 2]


@pytest.mark.parametrize("inner", [lambda y: y, lambda y: y * 1])
def test_a_write_to_a_result_that_is_a_view_reaches_the_gradient_of_its_base(inner):
    views = tp.compile(lambda y: (base := inner(y), base[0]))
    for _ in range(2):
        x = tp.ones(2, requires_grad=True)
        base, first = views(x * 2)
        first.mul_(3)
        base.sum().backward()
        assert x.grad.tolist() == [6, 2]


def test_what_a_custom_gradient_reads_is_guarded():
    class Reverse(tp.autograd.Function):
        strength = 1

        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return grad * -Reverse.strength

    x, reverse = tp.ones((), requires_grad=True), tp.compile(lambda x: Reverse.apply(x))
    for Reverse.strength in (1, 5):
        assert tp.autograd.grad(reverse(x), x)[0].item() == -Reverse.strength


def test_hooks_that_a_backward_pass_from_outside_cannot_call_are_refused():
    x, seen = tp.ones((), requires_grad=True), []

    def hooked(y, hook):
        y.register_hook(hook)
        return y * 2

    with pytest.raises(tp.CompileError, match="stores a tensor"):
        tp.compile(lambda x: hooked(x * 1, seen.append))(x)
    assert seen == []
    with pytest.raises(tp.AutogradError, match="hook on an argument"):
        tp.compile(lambda x: hooked(x, tp.negative))(x * 1).backward()


def test_the_gradient_of_a_result_that_feeds_another_is_whole_or_refused():
    def work(x, inside):
        hidden = x * 2
        hidden.retain_grad()
        loss = (hidden * hidden).sum()
        if inside:
            loss.backward()
        return hidden, loss

    compiled = tp.compile(work)
    for value in (1.0, 2.0):
        x = tp.full((), value, requires_grad=True)
        assert compiled(x, True)[0].grad.item() == 4 * value
        hidden, loss = compiled(x, False)
        with pytest.raises(tp.AutogradError, match="would miss the gradient"):
            loss.backward()
        (hidden * 3).backward()
        assert hidden.grad.item() == 3


@pytest.mark.parametrize("order", [1, -1])
def test_differentiating_by_a_result_that_feeds_another_is_whole_or_refused(order):
    def work(x):
        hidden = x * 2
        return (hidden, hidden * hidden, x * 5)[::order]

    x = tp.ones((), requires_grad=True)
    hidden, square, apart = tp.compile(work)(x)[::order]
    for ask in (
        lambda: tp.autograd.grad(square + hidden, hidden),
        lambda: tp.autograd.grad(square * 2, [x, hidden], allow_unused=True),
        lambda: tp.autograd.backward(square + hidden, inputs=hidden),
    ):
        with pytest.raises(tp.AutogradError, match="would miss the gradient"):
            ask()
    assert tp.autograd.grad(hidden * 3 + apart, hidden)[0].item() == 3
    assert tp.autograd.grad(square * 7 + hidden, square)[0].item() == 7
    assert tp.autograd.grad(square + hidden, x)[0].item() == 10
