import math

import numpy as np
import pytest

import tenplug as tp


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16])
@pytest.mark.parametrize("towards", [math.inf, -math.inf, 0.0, -0.0, 0.1, math.nan])
def test_nextafter_takes_one_step_from_every_half(dtype, towards):
    values = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
    got = tp.nextafter(tp.asarray(values), towards).numpy()
    with np.errstate(all="ignore"):
        target = np.asarray(towards, dtype.numpy)
        # NumPy's float16 gives the first of two equal zeros, and the standard the second.
        expected = np.where(values == target, target, np.nextafter(values, target))
        nan = np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(got), nan)
    np.testing.assert_array_equal(got[~nan].view(np.uint16), expected[~nan].view(np.uint16))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nextafter_is_numpys_at_the_edges(dtype):
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, limits.tiny, 1, limits.max, math.inf], dtype)
    values = np.concatenate([sizes, -sizes])
    got = tp.nextafter(tp.asarray(values)[:, None], tp.asarray(values))
    with np.errstate(all="ignore"):
        assert got.numpy().tobytes() == np.nextafter(values[:, None], values).tobytes()


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16, tp.float32, tp.float64])
def test_the_sign_bit_of_zero_and_nan_is_seen(dtype):
    x = tp.asarray([0.0, -0.0, math.nan, -math.nan], dtype=dtype)
    assert tp.signbit(x).tolist() == [False, True, False, True]
    assert tp.copysign(2, x).tolist() == [2, -2, 2, -2]
