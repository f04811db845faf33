"""What a conformance case is, and the awkward inputs that it is tried on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tenplug as tp
from tenplug.plugin import DTYPES, DType

Array = NDArray[Any]
Shape = tuple[int, ...]

FLOATS = tuple(dtype for dtype in DTYPES.values() if dtype.floating)
INTEGERS = tuple(dtype for dtype in DTYPES.values() if dtype.integral)
NUMBERS = (*FLOATS, *INTEGERS)
COMPLEX = tuple(dtype for dtype in DTYPES.values() if dtype.complex)
BITS = (*INTEGERS, tp.bool)
ORDERED = tuple(dtype for dtype in DTYPES.values() if not dtype.complex)
EVERY = (*COMPLEX, *ORDERED)

SHAPES: list[Shape] = [(), (0, 3), (1,), (7,), (3, 67), (2, 3, 4, 5), (70_001,), (263, 257)]
"""0-d, empty, below and above a vector, ragged, and large enough for several threads."""

LAYOUTS = (
    "contiguous",
    "transposed",
    "channels last",
    "stepped",
    "reversed",
    "offset",
    "broadcast",
)

_SPECIAL_VALUES = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0)


class Arg(NamedTuple):
    """A random input. Its dtype is the one being tried, unless it has its own.

    Values lie in [low, high). Without `low`, floats lie in [-3, 3) and integers span their type.
    Both parts of a complex number are drawn like floats.
    """

    shape: Shape
    low: float | None = None
    high: float = 3
    dtype: DType | None = None


class Case(NamedTuple):
    """A function of tensors, and the same in NumPy, which is given double precision.

    Attributes:
        inputs: Several sets of arguments.
        pointwise: Whether each result depends on one element of each input, so that its error
            is measured against its own size rather than the largest result's.
        special: Whether to try NaN, infinities and zeros too.
        gradient: Whether to check gradients.
    """

    name: str
    function: Callable[..., Any]
    expected: Callable[..., Any]
    inputs: Sequence[Sequence[Arg | Shape]]
    dtypes: Sequence[DType] = FLOATS
    pointwise: bool = False
    special: bool = False
    gradient: bool = True

    def __str__(self) -> str:
        return self.name


def both(
    name: str, function: Callable[..., Any], *inputs: Sequence[Arg | Shape], **options: Any
) -> Case:
    """Return a case whose function means the same for tensors and for NumPy arrays."""
    return Case(name, function, function, inputs, **options)


def sample(rng: np.random.Generator, arg: Arg | Shape, dtype: DType, special: bool) -> Array:
    """Return random values for one argument."""
    shape, low, high, own = arg if isinstance(arg, Arg) else Arg(arg)
    dtype = own or dtype
    if dtype is tp.bool:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.complex:
        # Libraries may differ on infinite parts and on branch cuts, so these are never special.
        parts = [sample(rng, Arg(shape, low, high), tp.float64, False) for _ in range(2)]
        return np.asarray(parts[0] + 1j * parts[1], dtype.numpy)
    if dtype.floating:
        values, edges = (
            np.asarray(rng.uniform(-3 if low is None else low, high, shape)),
            _SPECIAL_VALUES,
        )
    elif low is not None:
        least = max(int(low), np.iinfo(dtype.numpy).min)
        return np.asarray(rng.integers(least, int(high), shape), dtype.numpy)
    else:
        limits = np.iinfo(dtype.numpy)
        values = np.asarray(rng.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True))
        edges = (0, 1, 2, 3, limits.min, limits.max, max(-1, limits.min))
    if special:
        odd = rng.choice(np.array(edges, values.dtype), shape)
        values = np.where(rng.random(shape) < 0.3, odd, values)
    return values.astype(dtype.numpy)


def laid_out(values: Array, layout: str, device: tp.Device) -> tuple[tp.Tensor, Array]:
    """Return a tensor in an awkward layout, and its values, which only broadcasting changes."""

    def upload(array: Array) -> tp.Tensor:
        return tp.asarray(array, device=device)

    axes = list(range(values.ndim))
    if layout == "offset":
        padded = np.concatenate([np.ones(1, values.dtype), values.ravel()])
        return upload(padded)[1:].reshape(values.shape), values
    if not axes or layout == "contiguous":
        return upload(values), values
    if layout == "stepped":
        wide = np.ones(
            [2 * size for size in values.shape[:-1]] + [3 * values.shape[-1]], values.dtype
        )
        key = (*[slice(None, None, 2)] * (values.ndim - 1), slice(1, None, 3))
        wide[key] = values
        return upload(wide)[key], values
    if layout == "reversed":
        return tp.flip(upload(np.flip(values))), values
    if layout == "broadcast":
        return upload(values[:1]).expand(values.shape), np.broadcast_to(values[:1], values.shape)
    order = axes[::-1] if layout == "transposed" else [0, *axes[2:], *axes[1:2]]
    return upload(values.transpose(order)).permute(np.argsort(order).tolist()), values
