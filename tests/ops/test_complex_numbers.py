import cmath
import math
import operator

import pytest

import tenplug as tp
import tenplug.nn.functional as F


@pytest.mark.parametrize("name", ["sqrt", "log", "asin", "acos", "acosh", "atanh"])
def test_the_sign_of_zero_picks_the_side_of_a_branch_cut(name):
    points = [complex(-2, 0.0), complex(-2, -0.0)]
    got = getattr(tp, name)(tp.asarray(points, dtype=tp.complex128)).tolist()
    assert got == pytest.approx([getattr(cmath, name)(z) for z in points], rel=1e-14)


@pytest.mark.parametrize("function", [tp.expm1, tp.log1p])
def test_a_tiny_argument_is_not_lost(function):
    z = tp.asarray(1e-20 + 2e-20j, dtype=tp.complex128)
    assert function(z).item() == pytest.approx(z.item(), rel=1e-14, abs=0)


def test_parts_come_back_as_they_were_put_together():
    z = tp.complex(tp.asarray([1, math.nan, 1]), tp.asarray([math.inf, -math.inf, -0.0]))
    assert z.dtype is tp.complex64
    assert str(tp.real(z).tolist()) == "[1.0, nan, 1.0]"
    assert str(tp.imag(tp.conj(z)).tolist()) == "[-inf, inf, 0.0]"
    assert tp.isinf(z).tolist() == [True, True, False]
    assert tp.isnan(z).tolist() == [False, True, False]
    assert tp.isfinite(z).tolist() == (z == 1 + 0j).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "name",
    [
        *("less", "greater_equal", "maximum", "remainder", "floor_divide", "atan2", "hypot"),
        *("logaddexp", "copysign", "nextafter", "clip", "clamp", "bitwise_or", "complex"),
    ],
)
def test_a_function_of_two_real_numbers_refuses_complex_ones(name):
    z = tp.asarray([1j])
    with pytest.raises(tp.DTypeError, match=f"^{name}: expected .*, not complex64"):
        getattr(tp, name)(z, z)


@pytest.mark.parametrize(
    "function", [tp.floor, tp.ceil, tp.trunc, tp.erf, tp.signbit, tp.bitwise_invert, F.relu]
)
def test_a_function_of_one_real_number_refuses_a_complex_one(function):
    with pytest.raises(tp.DTypeError, match=f"^{function.__name__}: expected .*, not complex64"):
        function(tp.asarray([1j]))


@pytest.mark.parametrize(
    "drop",
    [
        lambda x, z: tp.astype(z, x.dtype),
        lambda x, z: z.long(),
        lambda x, z: x.copy_(z),
        lambda x, z: x.fill_(1j),
        lambda x, z: operator.setitem(x, tp.asarray([0]), z),
        lambda x, z: operator.setitem(x, tp.asarray([0]), 1j),
        lambda x, z: operator.setitem(x, tp.asarray([True]), 1j),
        lambda x, z: x.masked_fill(x > 0, 1j),
        operator.imul,
    ],
)
def test_an_imaginary_part_is_never_dropped(drop):
    x = tp.ones(1)
    with pytest.raises(tp.DTypeError, match="complex"):
        drop(x, tp.asarray([1j]))
    assert x.item() == 1


@pytest.mark.parametrize(
    "enter",
    [
        lambda x, z: x * 1j,
        lambda x, z: x.to(tp.complex64),
        lambda x, z: tp.complex(x, x),
        lambda x, z: tp.concat([x, z]),
        lambda x, z: tp.where(x > 0, x, z),
        lambda x, z: z.copy_(x),
        lambda x, z: operator.iadd(z, x),
        lambda x, z: operator.setitem(z, tp.asarray([0]), x),
        operator.add,
        operator.matmul,
    ],
)
def test_a_gradient_that_would_enter_a_complex_tensor_raises(enter):
    x, z = tp.ones(1, requires_grad=True), tp.asarray([1j])
    with tp.no_grad():
        enter(x, z.clone())
    with pytest.raises(tp.AutogradError, match="gradients do not flow through complex"):
        enter(x, z)
    assert z.item() == 1j


def test_special_values_follow_the_standard_where_numpy_does_not():
    z = tp.asarray(
        [complex(math.inf, 2), complex(-math.inf, math.inf), complex(math.inf, math.nan)]
    )
    assert str(tp.tanh(z)[0].item()) == "(1+0j)"
    assert tp.expm1(z)[1].item() == -1
    assert str(tp.expm1(tp.asarray(complex(-0.0, 0))).item()) == "0j"
    assert str(tp.sign(z)[2].item()) == "(nan+nanj)"
