import math

import numpy as np
import pytest

import tenplug as tp

VALUES = [0, 1e-9, 1e-7, 1, 1 + 5e-6, 1.001, 1.1, -1, 1e30, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
@pytest.mark.parametrize("options", [{}, {"rtol": 0.095, "atol": 0}, {"equal_nan": True}])
def test_isclose_is_numpys(dtype, options):
    values = np.array(VALUES, dtype)
    got = tp.isclose(tp.asarray(values)[:, None], tp.asarray(values), **options)
    assert got.tolist() == np.isclose(values[:, None], values, **options).tolist()


def test_integers_neither_wrap_nor_round_to_float32():
    assert tp.allclose(tp.asarray([3], dtype=tp.uint8), 4, atol=1) is True
    assert tp.allclose(tp.asarray([127], dtype=tp.int8), -128, atol=1) is False
    assert not tp.allclose(tp.asarray([2**24 + 1]), tp.asarray([2**24]), rtol=0)


def test_halves_do_not_overflow_on_the_way():
    x = tp.asarray([60_000], dtype=tp.float16)
    assert not tp.allclose(x, -x, rtol=1.5)
    assert tp.allclose(x, -x, rtol=2)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("options", [{}, {"nan": 7, "posinf": 8, "neginf": -9}])
def test_nan_to_num_is_numpys(dtype, options):
    values = np.array([1.5, math.nan, math.inf, -math.inf], dtype)
    if dtype is np.complex64:
        values.imag = values.real[::-1]
    got = tp.nan_to_num(tp.asarray(values), **options).numpy()
    np.testing.assert_array_equal(got, np.nan_to_num(values, **options), strict=True)


def test_replaced_elements_get_no_gradient():
    x = tp.asarray([1.5, math.nan, math.inf])
    assert tp.grad(lambda x: tp.nan_to_num(x).sum())(x).tolist() == [1, 0, 0]


def test_bad_arguments_are_named():
    x = tp.ones(2)
    with pytest.raises(ValueError, match=r"^isclose: rtol must be between 0"):
        tp.isclose(x, x, rtol=-1)
    with pytest.raises(tp.ShapeError, match=r"^allclose: cannot broadcast"):
        tp.allclose(x, tp.ones(3))
    with pytest.raises(tp.DTypeError, match=r"^allclose: an operand must be a Tensor, not list"):
        tp.allclose(x, [1, 1])
    with pytest.raises(TypeError, match=r"^nan_to_num: posinf must be a number"):
        tp.nan_to_num(x, posinf="big")
