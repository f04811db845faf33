"""`gradcheck` and `detect_anomaly`."""

import math

import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug.autograd import Function, GradcheckError, detect_anomaly, gradcheck, gradgradcheck


def leaf(*shape):
    return tp.random.normal(shape, dtype=tp.float64, requires_grad=True)


class Square(Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.save_for_backward(x)
        ctx.slope = slope
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.slope(*ctx.saved_tensors), None


def test_right_gradients_pass_and_the_inputs_are_left_as_they_were():
    x, w, unused = leaf(2, 3), leaf(3, 2).T, leaf()
    before = x.tolist()

    def function(x, power, _, unused):
        return F.linear(x, w).softmax(1) ** power, x.argmax(), tp.ones(1), x

    assert (
        gradcheck(function, (x, 2, w, unused)) is gradgradcheck(function, (x, 2, w, unused)) is True
    )
    assert (x.tolist(), x.grad) == (before, None)


def test_a_wrong_derivative_is_located():
    x = tp.asarray([0, 3], dtype=tp.float64, requires_grad=True)
    message = (
        r"output 0 at \(1,\) by input 0 at \(1,\) is 3, but finite differences give 6\. 1 of 4"
    )
    with pytest.raises(GradcheckError, match=message):
        gradcheck(Square.apply, (x, lambda x: x))
    for wrong in (tp.Tensor.detach, lambda x: Square.apply(x, lambda x: x * math.nan)):
        assert gradcheck(wrong, x, raise_exception=False) is False


def test_only_gradgradcheck_sees_a_detached_backward():
    inputs = leaf(2), lambda x: 2 * x.detach()
    assert gradcheck(Square.apply, inputs)
    with pytest.raises(GradcheckError, match="gradgradcheck"):
        gradgradcheck(Square.apply, inputs)


def test_a_check_that_could_not_tell_says_so():
    with pytest.raises(ValueError, match="none of the inputs"):
        gradcheck(tp.exp, tp.ones(2))
    with pytest.warns(UserWarning, match="need float64") as caught:
        gradcheck(tp.negative, tp.zeros(1, requires_grad=True))
    assert caught[0].filename == __file__


def test_the_first_nan_of_a_forward_pass_is_named_with_its_line():
    x = tp.asarray([1.0, -1])
    message = r"(?s)^log: the first NaN .*test_checks.py, line \d+:\s+\(x \* 2\).log\(\).exp\(\)"
    with pytest.raises(tp.AutogradError, match=message), detect_anomaly():
        (x * 2).log().exp()
    assert math.isnan(x.log().tolist()[1])


def test_the_first_nan_of_a_backward_pass_is_named_with_its_forward_line():
    x = tp.zeros(2, requires_grad=True)
    with detect_anomaly():
        root = (x * 2).sqrt()
        loss = (root * 0).sum()
        with pytest.raises(tp.AutogradError, match=r"(?s)^sqrt: .*backward pass.*root = \(x"):
            loss.backward()
    y = Square.apply(x, lambda x: x / x).sum()
    with pytest.raises(tp.AutogradError, match=r"^Square: .*before detect_anomaly"):
        detect_anomaly()(y.backward)()
    assert x.grad is None


def test_masked_nans_and_infinities_are_no_anomaly():
    x = tp.ones((1, 1, 2, 2), requires_grad=True)
    with detect_anomaly():
        tp.where(x > 0, x, tp.full((), math.nan))
        mask = tp.full((2, 2), -math.inf)
        F.scaled_dot_product_attention(x, x, x, attn_mask=mask).sum().backward()
    assert x.grad.sum().item() == 0


def test_a_profile_and_the_detector_work_inside_each_other():
    x = -tp.ones(2)
    for order in (1, -1):
        outer, inner = scopes = [tp.profile(), detect_anomaly()][::order]
        with pytest.raises(tp.AutogradError, match=r"^sqrt"), outer, inner:
            (x + x).sqrt()
        assert [event.name for event in scopes[::order][0].events] == ["add", "sqrt"]
