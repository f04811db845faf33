import pytest

import tenplug as tp
from tenplug import nn
from tenplug.autograd import Function, checkpoint, checkpoint_sequential, grad


class Cube(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * 3 * ctx.saved_tensors[0] ** 2


WAYS = {
    "whole": checkpoint,
    "segments": lambda model, x: checkpoint_sequential(model, 2, x),
    "nested": lambda model, x: checkpoint(checkpoint_sequential, model, 3, input=x),
    "containers": lambda model, x: checkpoint(lambda d: {"y": [model(d["x"])]}, {"x": x})["y"][0],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("casting", [False, True])
def test_gradients_and_later_random_numbers_are_as_without(way, casting, no_host_reads):
    def run(call):
        tp.random.seed(1)
        model = nn.Sequential(
            *(nn.Linear(3, 8), nn.Dropout(), nn.Tanh(), nn.Linear(8, 8), nn.Dropout(), nn.GELU())
        )
        x = tp.random.normal((4, 3))
        with no_host_reads():
            with tp.autocast(enabled=casting):
                y = call(model, x)
            (y * tp.random.uniform(y.shape)).sum().backward()
        return [x.tolist() for x in (*(p.grad for p in model.parameters()), tp.random.uniform())]

    assert run(WAYS[way]) == run(lambda model, x: model(x))


def test_second_derivatives_and_custom_functions_pass_through():
    x = tp.asarray(2.0, requires_grad=True)
    (first,) = grad(checkpoint(lambda x: Cube.apply(x * x), x), x, create_graph=True)
    assert (first.item(), grad(first, x)[0].item()) == (6 * 2**5, 30 * 2**4)
    assert tp.grad(lambda x: checkpoint(Cube.apply, x))(x).item() == 12


@pytest.mark.parametrize("change", ["argument", "weight", "path"])
def test_a_second_run_that_would_differ_is_an_error(change):
    x, weight = (tp.ones(2, requires_grad=True) for _ in range(2))
    path = [tp.exp]
    y = checkpoint(lambda x: path[0]((x + 1) * weight), x).sum()
    if change == "path":
        path[0] = tp.negative
    else:
        (x if change == "argument" else weight).detach().zero_()
    with pytest.raises(tp.AutogradError, match=r"checkpoint: .*changed in place"):
        y.backward()
