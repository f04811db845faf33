"""How far a result may be from the exact one.

Errors are counted in roundings, of which one is at most `2**-p` of a value with `p` bits, and are
measured against at least 1, the size of the inputs, unless a case is about tiny results. TF32 and
half precision round 8,192 times as coarsely as float32, so using either unasked is far outside
every bound here.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

import tenplug as tp
from tenplug.plugin import DType
from tenplug.testing._case import HALVES, Accuracy, Array

ROUNDING = {
    tp.bfloat16: 2.0**-8,
    tp.float16: 2.0**-11,
    tp.float32: 2.0**-24,
    tp.complex64: 2.0**-24,
    # NumPy's own result is no better than double precision, so four bits go to its errors.
    tp.float64: 2.0**-49,
    tp.complex128: 2.0**-49,
}

_FUNCTION = 16
"""Roundings for one function: twice the four units in the last place that OpenCL allows `sin`."""

_SUM = 160
"""Roundings for a sum: they grow as the root of the number of terms, if added one by one."""

_HALF = {Accuracy.POINTWISE: 4, Accuracy.ACCUMULATED: 1, Accuracy.COMPOSED: 16}
"""Half precision is computed in float32, and only rounded this often on top of that."""


class Wrong(AssertionError):
    """The backend did something else than the contract says."""


def doubled(values: Array, dtype: DType) -> Array:
    """Return a copy, in double precision if `dtype` is inexact."""
    wide = np.complex128 if dtype.complex else np.float64 if dtype.floating else values.dtype
    return values.astype(wide)


def compare(
    what: str,
    tensor: tp.Tensor,
    expected: Array,
    accuracy: Accuracy = Accuracy.COMPOSED,
    sensitivity: Callable[[], float] | None = None,
) -> None:
    """Raise `Wrong` unless `tensor` is as near to `expected` as its dtype and `accuracy` allow.

    `sensitivity` gives how far results move with relative changes of the inputs. Where terms
    cancel that is more than the results' own size, and so it is what rounding errors scale with.
    """
    if tensor.shape != expected.shape:
        raise Wrong(f"{what} has shape {tensor.shape}, not {expected.shape}.")
    got, dtype = tensor.detach().numpy(), tensor.dtype
    if dtype in ROUNDING:
        with np.errstate(all="ignore"):
            expected = doubled(expected, dtype)
            rounded, got = doubled(expected.astype(got.dtype), dtype), doubled(got, dtype)
            right = _near(got, expected, rounded, dtype, accuracy, 1)
            if sensitivity and not right.all():
                right = _near(got, expected, rounded, dtype, accuracy, max(1, sensitivity()))
    elif got.dtype != expected.dtype:
        raise Wrong(f"{what} is {dtype}, not {expected.dtype}.")
    else:
        if dtype is tp.bool:  # NumPy takes any byte but 0 for True, an unwritten one too.
            got, expected = got.view(np.uint8), expected.astype(np.uint8)
        right = got == expected
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise Wrong(
            f"{what} is wrong in {np.sum(~right):,} of {right.size:,} elements; at {at} it is"
            f" {got[at]}, not {expected[at]}."
        )


def _near(
    got: Array, exact: Array, rounded: Array, dtype: DType, accuracy: Accuracy, floor: float
) -> Array:
    both_nan = np.isnan(got) & np.isnan(exact)
    if accuracy is Accuracy.EXACT:
        same_sign = np.signbit(got.real) == np.signbit(rounded.real)
        return np.asarray(both_nan | ((got == rounded) & same_sign))
    finite, size = np.isfinite(rounded), abs(exact)
    if accuracy is Accuracy.POINTWISE:
        roundings, scale = _FUNCTION, np.maximum(size, 1)
    elif accuracy is Accuracy.RELATIVE:
        roundings, scale = _FUNCTION, size
    else:
        roundings, scale = _SUM, size[finite].max(initial=floor)
    allowed = roundings * ROUNDING[tp.float32 if dtype in HALVES else dtype] * scale
    if dtype in HALVES:
        own = scale if accuracy is Accuracy.COMPOSED else size
        allowed = allowed + _HALF[accuracy] * ROUNDING[dtype] * own
    return np.asarray(both_nan | np.where(finite, abs(got - exact) <= allowed, got == rounded))
