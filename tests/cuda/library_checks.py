"""What the tests of cuBLASLt and cuDNN share."""

import contextlib
import ctypes
import functools
import os

import numpy as np

import tenplug as tp
from tenplug import hal

FLOATS = [tp.float16, tp.bfloat16, tp.float32, tp.float64]
HALVES = FLOATS[:2]

# Of the largest expected value: two roundings in half precision, and a short sum in the others.
_TOLERANCES = {tp.float16: 2**-9, tp.bfloat16: 2**-6, tp.float32: 2e-6, tp.float64: 1e-14}


@functools.cache
def _generator(test):
    """Return a test's own, so that its numbers do not depend on which others have run."""
    return np.random.default_rng(0)


def normal(*shape, dtype=tp.float32):
    values = _generator(os.environ["PYTEST_CURRENT_TEST"]).standard_normal(shape)
    return tp.asarray(values, dtype=dtype, device="cpu").to("cuda")


def unaligned(x):
    """Return a contiguous copy of `x` that starts one element after a multiple of 16 bytes."""
    copy = tp.zeros(x.size + 1, dtype=x.dtype)[1:].reshape(x.shape)
    copy[...] = x
    return copy


def exact(x):
    return x.detach().to("cpu").double().numpy()


def close(x, expected):
    tolerance = _TOLERANCES[x.dtype] * np.abs(expected).max(initial=1)
    np.testing.assert_allclose(exact(x), expected, 0, tolerance, equal_nan=False)


@contextlib.contextmanager
def calling(**expected):
    """Check how often the block calls each of these functions, if the stand-in is counting."""
    if "emulated" not in hal.get_device_name():
        yield
        return
    count = ctypes.CDLL("libcuda.so.1").standin_calls
    count.restype = ctypes.c_long
    before = {name: count(name.encode()) for name in expected}
    yield
    made = {name: count(name.encode()) - before[name] for name in expected}
    assert made == expected, f"the calls were {made}, not {expected}"


@contextlib.contextmanager
def modes(*, tf32=False, deterministic=False):
    tp.set_float32_matmul_precision("high" if tf32 else "highest")
    tp.use_deterministic_algorithms(deterministic)
    try:
        yield
    finally:
        tp.set_float32_matmul_precision("highest")
        tp.use_deterministic_algorithms(False)
