"""The host ops in NumPy. One with several outputs returns a sequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _complex(a: Array, b: Array) -> Array:
    # `a + b * 1j` would turn an infinite part into NaN.
    out = np.empty(np.broadcast_shapes(a.shape, b.shape), np.complex128)
    out.real, out.imag = a, b
    return out


HOST_KERNELS: dict[str, Callable[..., Any]] = {
    "complex": _complex,
    "real": np.real,
    "imag": np.imag,
    "conj": np.conj,
}
