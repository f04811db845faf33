"""The primitives in NumPy, and the functions whose decompositions hold only for real numbers.

Floats are computed in double precision and rounded once, on the way out.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenplug.plugin import ARRAY_OPS, Call, Launch, Spec
from tenplug.reference._host_kernels import HOST_KERNELS
from tenplug.reference._philox import philox

Array = NDArray[Any]


def prepare(call: Call) -> Launch:
    """Return a launch that applies `KERNELS[call.op]` to arrays over the buffers."""
    kernel = KERNELS[call.op]
    inputs = [spec for spec in call.inputs if spec]
    outputs = call.specs[len(inputs) :]
    attrs = {name: call.attrs[name] for name in ARRAY_OPS[call.op].attrs}
    if call.op in _NEED_SHAPE:
        attrs["shape"] = outputs[0].shape
    widen = call.op not in _EXACT

    def launch(stream: int, *arguments: Any) -> None:
        values, targets = list(arguments[: -len(outputs)]), arguments[-len(outputs) :]
        with np.errstate(all="ignore"):
            for i, spec in enumerate(inputs):
                values[i] = _number(values[i], spec) if spec.number else values[i].array(spec)
                if widen and spec.dtype.floating:
                    values[i] = values[i].astype(np.float64, copy=False)
                elif widen and spec.dtype.complex:
                    values[i] = values[i].astype(np.complex128, copy=False)
            results = kernel(*values, **attrs)
            results = results if len(outputs) > 1 else [results]
            for target, spec, result in zip(targets, outputs, results, strict=True):
                target.array(spec)[...] = result

    return launch


def _number(value: float, spec: Spec) -> Array:
    half = spec.dtype.floating and spec.dtype.itemsize == 2
    return np.asarray(value, np.float32 if half else spec.dtype.numpy)


def _pow(a: Array, b: Array) -> Array:
    if a.dtype.kind != "i":
        return np.asarray(np.power(a, b))
    # NumPy refuses negative powers of integers. Truncated, they are 0 unless the base is 1 or -1.
    return np.where(b < 0, np.where(abs(a) == 1, np.power(a, b & 1), 0), np.power(a, b * (b > 0)))


def _sign(x: Array) -> Array:
    if x.dtype.kind != "c":
        return np.asarray(np.sign(x))
    return np.where(np.isnan(x), complex(math.nan, math.nan), np.sign(x))


def _expm1(x: Array) -> Array:
    if x.dtype.kind != "c":
        return np.asarray(np.expm1(x))
    # Only `exp` follows the standard for zeros and infinite parts, and avoids overflow on the way.
    return np.where((abs(x) < 1) & (x != 0), np.expm1(x), np.exp(x) - 1)


def _log1p(x: Array) -> Array:
    out = np.asarray(np.log1p(x))
    if x.dtype.kind == "c":  # NumPy adds the 1 first, which loses a small real part.
        near = np.log1p(x.real * (2 + x.real) + x.imag**2) / 2
        out.real = np.where(abs(x) < 0.5, near, out.real)
    return out


def _tanh(x: Array) -> Array:
    out = np.asarray(np.tanh(x))
    if x.dtype.kind == "c":  # At infinity C signs the zero as sin(2 * imag), the standard as imag.
        out.imag = np.where(np.isinf(x.real), np.copysign(0, x.imag), out.imag)
    return out


def _argsort(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    # Sorting the mirror image and mirroring back keeps equal elements in their first order.
    mirrored = np.argsort(np.flip(x, axis), axis, kind="stable")
    return np.asarray(x.shape[axis] - 1 - np.flip(mirrored, axis))


def _positions(x: Array, index: Array, axis: int, wrap: bool, origin: str) -> tuple[Array, ...]:
    """Return the NumPy index of the elements of `x` that `index` picks along `axis`."""
    size = x.shape[axis]
    bad = (index >= size) | (index < (-size if wrap else 0))
    if bad.any():
        raise IndexError(f"{origin}: index {index[bad][0]} is out of range for size {size}.")
    grid = np.indices(index.shape, sparse=True)
    return (*grid[:axis], index, *grid[axis + 1 :])


def _scatter(x: Array, index: Array, values: Array, **attrs: Any) -> Array:
    out = x.copy()
    # NumPy writes in memory order, so only with contiguous inputs does the last value win.
    out[_positions(x, index.copy(), **attrs)] = values.copy()
    return out


def _scatter_add(x: Array, index: Array, values: Array, **attrs: Any) -> Array:
    out = x.copy()
    np.add.at(out, _positions(x, index, **attrs), values)
    return out


KERNELS: dict[str, Callable[..., Any]] = {
    "fill": np.asarray,
    "iota": lambda shape: np.arange(*shape),
    "random_bits": philox,
    "copy": lambda x: x,
    "cast": lambda x: x,
    "negative": np.negative,
    "abs": np.abs,
    "sign": _sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "expm1": _expm1,
    "log": np.log,
    "log1p": _log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": _tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "pow": _pow,
    "atan2": np.arctan2,
    "copysign": np.copysign,
    "nextafter": np.nextafter,
    "hypot": np.hypot,
    "logaddexp": np.logaddexp,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
    "where": np.where,
    "sum": lambda x, axes, keepdims: x.sum(axes, keepdims=keepdims),
    "prod": lambda x, axes, keepdims: x.prod(axes, keepdims=keepdims),
    "max": lambda x, axes, keepdims: x.max(axes, keepdims=keepdims),
    "min": lambda x, axes, keepdims: x.min(axes, keepdims=keepdims),
    "argmax": np.argmax,
    "argmin": np.argmin,
    "cumulative_sum": np.cumsum,
    "cumulative_prod": np.cumprod,
    "argsort": _argsort,
    "gather": lambda x, index, **attrs: x[_positions(x, index, **attrs)],
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "matmul": np.matmul,
    **HOST_KERNELS,
}

_NEED_SHAPE = {"iota", "random_bits"}

# A trip through float64 would change the bits of some NaNs, and the size of a step.
_EXACT = {"copy", "gather", "scatter", "nextafter"}
