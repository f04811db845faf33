import gc

import numpy as np
import pytest

import tenplug as tp
from tenplug.autograd import Function, grad, once_differentiable


def leaf(values):
    return tp.asarray(values, dtype=tp.float64, requires_grad=True)


def function(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Mine", (Function,), methods).apply


class PowerAndExp(Function):
    @staticmethod
    def forward(ctx, x, power):
        ctx.power, exp = power, x.exp()
        ctx.save_for_backward(x, None, exp)
        return x**power, "a label", exp, x > 0

    @staticmethod
    def backward(ctx, grad_power, grad_label, grad_exp, grad_mask):
        x, nothing, exp = ctx.saved_tensors
        assert (nothing, grad_label, ctx.needs_input_grad) == (None, None, (True, False))
        return grad_power * ctx.power * x ** (ctx.power - 1) + grad_exp * exp, None


def test_several_results_differentiate_twice_through_saved_arguments_and_results():
    x = leaf(2)
    cube, label, exp, mask = PowerAndExp.apply(x, 3)
    assert (label, mask.requires_grad) == ("a label", False)
    (first,) = grad(cube + exp + exp, x, create_graph=True)
    del cube, exp
    first.backward()
    np.testing.assert_allclose([first.item(), x.grad.item()], 12 + 2 * np.exp(2), rtol=1e-14)


def test_an_unused_result_gives_zeros_or_on_request_none():
    seen = []

    def forward(ctx, x, materialize):
        ctx.set_materialize_grads(materialize)
        return x * 1, x * 2

    pair = function(forward, lambda ctx, a, b: (seen.append(b), (a, None))[1])
    for materialize in (True, False):
        pair(leaf([1, 2]), materialize)[0].sum().backward()
    assert (seen[0].tolist(), seen[1]) == ([0, 0], None)


def test_forward_may_leave_the_context_to_setup_context():
    class Rounded(Function):
        forward = staticmethod(lambda x: (x.round(), x.floor()))
        setup_context = staticmethod(lambda ctx, inputs, out: ctx.mark_non_differentiable(out[1]))
        backward = staticmethod(lambda ctx, grad, _: grad)

    x = leaf(1.6)
    rounded, floor = Rounded.apply(x)
    (rounded * 3).backward()
    assert (rounded.item(), floor.requires_grad, x.grad.item()) == (2, False, 3)
    assert not tp.no_grad(Rounded.apply)(x)[0].requires_grad


def test_a_result_that_is_the_argument_can_be_written_to_without_harm():
    x = leaf([1, 2])
    y = function(lambda ctx, x: x, lambda ctx, grad: -grad)(x)
    y *= 3
    y.sum().backward()
    assert (x.tolist(), x.grad.tolist(), x.is_leaf) == ([1, 2], [-3, -3], True)


def test_a_dirty_view_changes_the_gradient_of_its_base():
    def forward(ctx, x):
        x *= x
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x

    x = leaf([2, 3])
    base = x * 1
    view = base[1:]
    assert function(forward, lambda ctx, g: g * 2 * ctx.saved_tensors[0].sqrt())(view) is view
    base.sum().backward()
    assert (base.tolist(), x.grad.tolist()) == ([2, 9], [1, 6])


def test_a_tensor_that_backward_returns_does_not_become_the_grad():
    x, constant = leaf([1, 2]), tp.ones(2, dtype=tp.float64)
    for _ in range(2):
        function(lambda ctx, x: x.sum(), lambda ctx, grad: constant)(x).backward()
    assert (x.grad.tolist(), constant.tolist()) == ([2, 2], [1, 1])


def test_saved_tensors_are_guarded_released_and_in_no_cycle():
    x = leaf(2)
    y = PowerAndExp.apply(x, 3)[0]
    y.backward()
    with pytest.raises(tp.AutogradError, match=r"PowerAndExp: .*retain_graph"):
        y.backward()
    y = PowerAndExp.apply(x, 3)[0]
    x.detach().zero_()
    with pytest.raises(tp.AutogradError, match=r"saved_tensors\[0\].*changed in place"):
        y.backward()
    gc.collect()
    PowerAndExp.apply(x, 3)
    assert gc.collect() == 0


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, grad: grad, "returned 1 gradients for 2 arguments"),
        (lambda ctx, grad: (grad[:1], None), r"argument 0 has shape \(1,\), not \(2,\)"),
        (lambda ctx, grad: (grad, grad), "argument 1 must be None"),
        (lambda ctx, grad: (np.ones(2), None), "must be a Tensor or None, not ndarray"),
        (lambda ctx, grad: (grad.to("deferred:1"), None), "is on deferred:1"),
    ],
)
def test_a_wrong_gradient_names_the_function(backward, message):
    with pytest.raises((tp.TenplugError, TypeError), match=f"Mine: .*{message}"):
        function(lambda ctx, x, k: x * k, backward)(leaf([1, 2]), 3).sum().backward()


def test_a_second_derivative_that_would_be_wrong_is_refused():
    double = function(lambda ctx, x: x * 2, once_differentiable(lambda ctx, grad: grad * 2))
    x = leaf(1)
    (first,) = grad(double(x), x, create_graph=True)
    assert first.item() == 2
    with pytest.raises(tp.AutogradError, match="Mine: it is once_differentiable"):
        first.backward()
