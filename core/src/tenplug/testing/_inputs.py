"""Random inputs, and the awkward layouts that they are tried in."""

from __future__ import annotations

import numpy as np

import tenplug as tp
from tenplug.plugin import DType
from tenplug.testing._case import Arg, Array, Shape

LAYOUTS = (
    "contiguous",
    "transposed",
    "channels last",
    "stepped",
    "reversed",
    "offset",
    "broadcast",
)

LARGE = 4_000
"""Above this many elements, an input is there for its size."""

_SPECIAL_VALUES = (np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0)
_SPECIAL_SHARE = 0.3


def sample(rng: np.random.Generator, arg: Arg | Shape, dtype: DType, special: bool) -> Array:
    """Return random values for one argument."""
    shape, low, high, own, then = arg if isinstance(arg, Arg) else Arg(arg)
    dtype = own or dtype
    values = _drawn(rng, shape, low, high, dtype, special)
    return np.asarray(values if then is None else then(values)).astype(dtype.numpy)


def _drawn(
    rng: np.random.Generator,
    shape: Shape,
    low: float | None,
    high: float,
    dtype: DType,
    special: bool,
) -> Array:
    if dtype is tp.bool:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.complex:
        # Libraries may differ on infinite parts and on branch cuts, so these are never special.
        real, imaginary = (_drawn(rng, shape, low, high, tp.float64, False) for _ in range(2))
        return np.asarray(real + 1j * imaginary)
    if dtype.floating:
        values = np.asarray(rng.uniform(-3 if low is None else low, high, shape))
        edges = np.array(_SPECIAL_VALUES)
    else:
        limits = np.iinfo(dtype.numpy)
        if low is not None:
            return np.asarray(rng.integers(max(int(low), limits.min), int(high), shape))
        values = np.asarray(rng.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True))
        edges = np.array((0, 1, 2, 3, limits.min, limits.max, max(-1, limits.min)), dtype.numpy)
    if special and values.size > LARGE:
        # One of each, since among many a NaN that one block of a reduction loses goes unseen.
        values.flat[rng.choice(values.size, len(edges), replace=False)] = edges
    elif special:
        values = np.where(rng.random(shape) < _SPECIAL_SHARE, rng.choice(edges, shape), values)
    return values


def laid_out(values: Array, layout: str, device: tp.Device) -> tuple[tp.Tensor, Array]:
    """Return a tensor in an awkward layout, and its values, which only broadcasting changes."""

    def upload(array: Array) -> tp.Tensor:
        return tp.asarray(array, device=device, copy=True)

    axes = list(range(values.ndim))
    if layout == "offset":
        padded = np.concatenate([np.ones(1, values.dtype), values.ravel()])
        return upload(padded)[1:].reshape(values.shape), values
    if not axes or layout == "contiguous":
        return upload(values), values
    if layout == "stepped":
        *others, last = values.shape
        wide = np.ones([2 * size for size in others] + [3 * last], values.dtype)
        key = (*[slice(None, None, 2)] * len(others), slice(1, None, 3))
        wide[key] = values
        return upload(wide)[key], values
    if layout == "reversed":
        return upload(np.flip(values))[(slice(None, None, -1),) * values.ndim], values
    if layout == "broadcast":
        return upload(values[:1]).expand(values.shape), np.broadcast_to(values[:1], values.shape)
    order = axes[::-1] if layout == "transposed" else [0, *axes[2:], *axes[1:2]]
    return upload(values.transpose(order)).permute(np.argsort(order).tolist()), values
