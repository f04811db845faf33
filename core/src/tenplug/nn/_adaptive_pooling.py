"""Pooling to a given size, in windows that cover the input and may overlap by one element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.nn._module import Module, shown
from tenplug.nn._spatial import is_batch, on_batch
from tenplug.ops import Tensor, arguments
from tenplug.ops.windows import Windows
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.rules import statistics_dtype

OutputSize = int | Sequence[int | None]


def _counts(op: str, input: Tensor, rank: int, output_size: Any) -> Shape:
    is_batch(op, input, rank)
    sizes = arguments.floating(op, input).shape[-rank:]
    if 0 in sizes:
        raise ShapeError(f"{op}: an input of shape {input.shape} has nothing to pool.")
    if isinstance(output_size, Sequence) and len(output_size) == rank:
        pairs = zip(output_size, sizes, strict=True)
        output_size = [size if wanted is None else wanted for wanted, size in pairs]
    return arguments.per_axis(op, "output_size", output_size, rank, 1)


def _tiling(sizes: Shape, counts: Shape) -> Windows | None:
    """Return the windows of an ordinary pooling that does the same, if there is one."""
    if any(size % count for size, count in zip(sizes, counts, strict=True)):
        return None
    kernel = tuple(size // count for size, count in zip(sizes, counts, strict=True))
    return Windows(kernel, kernel, (0,) * len(sizes), (1,) * len(sizes))


def _spans(x: Tensor, axis: int, count: int) -> tuple[Tensor, Tensor]:
    """Return a row of positions for each window along an axis, and which of them belong to it.

    A window that is shorter than its row repeats its last position.
    """
    size, windows = x.shape[axis], ops.creation.iota(count, x.device)[:, None]
    last = ((windows + 1) * size - 1) // count
    positions = windows * size // count + ops.creation.iota((size - 1) // count + 2, x.device)
    return ops.comparisons.minimum(positions, last), positions <= last


def adaptive_mean(op: str, x: Tensor, counts: Shape) -> Tensor:
    """Return the means of `counts` windows over the spatial axes of a batch."""
    if all(count == 1 for count in counts):
        return x.mean(tuple(range(2, x.ndim)), True)
    if windows := _tiling(x.shape[2:], counts):
        return ops.pooling.mean_pool(op, x, windows, False)
    out = x.to(statistics_dtype(x.dtype))
    for axis, count in enumerate(counts, 2):
        positions, belongs = _spans(out, axis, count)
        belongs = belongs.reshape(*belongs.shape, *[1] * (x.ndim - axis - 1))
        values = ops.comparisons.where(belongs, ops.gathering.taken(op, out, positions, axis), 0)
        out = values.sum(axis + 1) / belongs.sum(1)
    return out.to(x.dtype)


def _adaptive_argmax(op: str, x: Tensor, counts: Shape) -> Tensor:
    places = ops.creation.iota(math.prod(x.shape[2:]), x.device).reshape(x.shape[2:])
    values, places = x.detach(), places.expand(x.shape)
    # From the last axis to the first, so that of several maxima the first in row-major order wins.
    for axis in range(x.ndim - 1, 1, -1):
        positions, _ = _spans(values, axis, counts[axis - 2])
        rows = [ops.gathering.taken(op, each, positions, axis) for each in (values, places)]
        best = rows[0].argmax(axis + 1, True)
        values, places = (
            ops.gathering.GATHER(each, best, axis + 1, False, op).squeeze(axis + 1) for each in rows
        )
    return places


def _adaptive_avg_pool(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    op = f"adaptive_avg_pool{rank}d"
    counts = _counts(op, input, rank, output_size)
    return on_batch(op, input, rank, lambda x: adaptive_mean(op, x, counts))


def _adaptive_max_pool(
    rank: int, input: Tensor, output_size: OutputSize, return_indices: bool
) -> Any:
    op = f"adaptive_max_pool{rank}d"
    counts = _counts(op, input, rank, output_size)
    windows = _tiling(input.shape[-rank:], counts)
    if windows and not return_indices:
        return on_batch(op, input, rank, lambda x: ops.pooling.max_pool(op, x, windows, False))
    places = on_batch(op, input, rank, lambda x: _adaptive_argmax(op, x, counts))
    flat, index = input.flatten(-rank), places.flatten(-rank)
    out = ops.gathering.GATHER(flat, index, flat.ndim - 1, False, op).reshape(places.shape)
    return (out, places) if return_indices else out


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return the means of `output_size` windows that cover (N, C, L); None keeps a size."""
    return _adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return the means of `output_size` windows that cover (N, C, H, W); None keeps a size."""
    return _adaptive_avg_pool(2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Return the means of `output_size` windows that cover (N, C, D, H, W); None keeps a size."""
    return _adaptive_avg_pool(3, input, output_size)


def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Return the maxima of the windows of `adaptive_avg_pool1d`, and perhaps their positions."""
    return _adaptive_max_pool(1, input, output_size, return_indices)


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Return the maxima of the windows of `adaptive_avg_pool2d`, and perhaps their positions."""
    return _adaptive_max_pool(2, input, output_size, return_indices)


def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Return the maxima of the windows of `adaptive_avg_pool3d`, and perhaps their positions."""
    return _adaptive_max_pool(3, input, output_size, return_indices)


class _AdaptivePool(Module):
    _rank: int

    def __init__(self, output_size: OutputSize) -> None:
        self.output_size = output_size

    def extra_repr(self) -> str:
        return shown(self, "output_size")


class _AdaptiveAvgPool(_AdaptivePool):
    def forward(self, input: Tensor) -> Tensor:
        return _adaptive_avg_pool(self._rank, input, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return _adaptive_max_pool(self._rank, input, self.output_size, self.return_indices)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Adaptive means of (N, C, L); see `functional.adaptive_avg_pool1d`."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Adaptive means of (N, C, H, W); see `functional.adaptive_avg_pool2d`."""

    _rank = 2


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Adaptive means of (N, C, D, H, W); see `functional.adaptive_avg_pool3d`."""

    _rank = 3


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Adaptive maxima of (N, C, L); see `functional.adaptive_max_pool1d`."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Adaptive maxima of (N, C, H, W); see `functional.adaptive_max_pool2d`."""

    _rank = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Adaptive maxima of (N, C, D, H, W); see `functional.adaptive_max_pool3d`."""

    _rank = 3
