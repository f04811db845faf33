import copy
import pickle
import weakref

import pytest
import torch

import tenplug as tp
from tenplug import nn


def plain(value):
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def as_in_pytorch(story):
    """Make a test of a function that uses a library and notes what it sees."""

    def test():
        logs = {tp: [], torch: []}
        for lib, log in logs.items():

            class Mixer(lib.nn.Module):
                def __init__(self, lib=lib):
                    super().__init__()
                    self.weight = lib.nn.Parameter(lib.asarray([2.0, 3.0]))

                def forward(self, a, b, scale=1.0):
                    return a * b * self.weight * scale, a + self.weight, "text"

            a, b = lib.asarray([1.0, 2.0], requires_grad=True), lib.asarray([4.0, 5.0])
            story(Mixer(), a, b, lambda *seen, log=log: log.append(plain(seen)))
        assert logs[tp] == logs[torch] != []

    return test


@as_in_pytorch
def test_forward_hooks_run_in_order_and_replace_values(module, a, b, note):
    module.register_forward_pre_hook(lambda m, args: note("second", args))
    module.register_forward_pre_hook(lambda m, args: (args[0] * 2, args[1]), prepend=True)
    module.register_forward_pre_hook(
        lambda m, args, kwargs: (args, {"scale": kwargs["scale"] + 1}), with_kwargs=True
    )
    module.register_forward_hook(lambda m, args, out: out[0])
    module.register_forward_hook(lambda m, *seen: note(m is module, *seen), with_kwargs=True)
    module.register_forward_hook(lambda m, *seen: note("first", *seen), prepend=True)
    note(module(a, b, scale=2.0))


@as_in_pytorch
def test_a_handle_removes_one_registration_even_during_a_call(module, a, b, note):
    def hook(*_):
        note("called")
        first.remove()

    first = module.register_forward_hook(hook)
    with module.register_forward_hook(hook):
        note(module(a, b), "two")
        note(module(a, b), "one")
    note(module(a, b), "none")


@as_in_pytorch
def test_only_always_call_hooks_run_after_a_failure(module, a, b, note):
    module.register_forward_hook(lambda m, args, out: note("usual"))
    module.register_forward_hook(lambda m, args, out: note("always", out), always_call=True)
    with pytest.raises(TypeError):
        module(a)


@as_in_pytorch
def test_backward_hooks_see_and_replace_gradients(module, a, b, note):
    module.register_full_backward_pre_hook(lambda m, grads: (grads[0] * 10, *grads[1:]))
    module.register_full_backward_hook(lambda m, grads, _: (grads[0] + 1, None))
    module.register_full_backward_hook(lambda m, *grads: note(*grads))
    product, total, _ = module(a, b)
    (product.sum() + a.sum()).backward(retain_graph=True)
    (product * total).sum().backward()
    note(a.grad, b.grad, module.weight.grad)


@as_in_pytorch
def test_each_call_gets_its_own_backward_hook(module, a, b, note):
    module.register_full_backward_hook(lambda m, *grads: note(*grads))
    module(*module(a, a)[:2])[0].sum().backward()
    note(a.grad)


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@as_in_pytorch
def test_a_backward_hook_runs_when_only_the_weights_have_gradients(module, a, b, note):
    module.register_full_backward_hook(lambda m, *grads: note(*grads))
    module(b, b)[0].sum().backward()


def test_a_result_can_be_changed_in_place_but_not_an_argument():
    class Doubler(nn.Module):
        def forward(self, x):
            return x.mul_(2)

    x, seen = tp.ones(2, requires_grad=True), []
    for module in (identity := nn.Identity(), doubler := Doubler()):
        module.register_full_backward_hook(lambda m, grads, _: seen.append(grads[0].tolist()))
    identity(x).mul_(3).sum().backward()
    assert (seen, x.grad.tolist(), x.tolist()) == ([[3, 3]], [3, 3], [1, 1])
    with pytest.raises(tp.AutogradError, match=r"Doubler: .* arguments in place"):
        doubler(x * 1)


@pytest.mark.parametrize(
    ("result", "message"),
    [(lambda grad: grad, "a tuple of 1"), (lambda grad: (grad[:1],), "expected shape")],
)
def test_a_wrong_gradient_from_a_hook_is_refused(result, message):
    module = nn.Tanh()
    module.register_full_backward_hook(lambda m, grads, _: result(grads[0]))
    with pytest.raises(tp.TenplugError, match=f"Tanh: .*{message}"):
        module(tp.ones(2, requires_grad=True)).sum().backward()


def negate(module, args, output):
    return -output


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_its_own_hooks_and_handles(duplicate):
    module = nn.Identity()
    module.handle = module.register_forward_hook(negate)
    twin = duplicate(module)
    assert twin(1) == -1
    twin.handle.remove()
    assert (module(1), twin(1)) == (-1, 1)


@pytest.mark.usefixtures("no_collector")
def test_hooks_keep_nothing_alive():
    module = nn.Linear(2, 2)
    handle = module.register_full_backward_hook(lambda *_: None)
    out = module(tp.ones(2, requires_grad=True))
    out.sum().backward()
    references = weakref.ref(module), weakref.ref(out)
    del module, out
    assert [reference() for reference in references] == [None, None]
    handle.remove()
