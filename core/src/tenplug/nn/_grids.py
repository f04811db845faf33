"""Sampling images at arbitrary points, as spatial transformers and optical flow do."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tenplug import ops
from tenplug.nn._interpolation import filter_weights
from tenplug.nn._spatial import along
from tenplug.ops import Tensor, arguments
from tenplug.ops.comparisons import minimum, where
from tenplug.plugin._dtypes import int64
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import statistics_dtype

_NEIGHBOURS = {"bilinear": (0, 1), "nearest": (), "bicubic": (-1, 0, 1, 2)}


def _taps(
    points: Tensor, size: int, mode: str, padding_mode: str, corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Return the positions that coordinates in [-1, 1] read along one axis, with their weights."""
    places = (points + 1) / 2 * (size - 1) if corners else ((points + 1) * size - 1) / 2
    fixed = places.detach()
    if mode == "nearest":
        found = [(fixed.round(), 1 + 0 * places)]  # The grid gets a gradient, of zero.
    else:
        found, below = [], fixed.floor()
        for offset in _NEIGHBOURS[mode]:
            source = below + offset
            # `abs` would have no slope on a whole number.
            distance = source - places if offset > 0 else places - source
            found.append((source, filter_weights(distance, mode == "bicubic")))
    taps = []
    for source, weight in found:
        index = source.clamp(-(2.0**62), 2.0**62).to(int64)
        if padding_mode == "zeros":
            weight = where((index >= 0) & (index < size), weight, 0)
        elif padding_mode == "reflection":  # In the centres of the outer elements, or their edges.
            period = max(2 * size - 2, 1) if corners else 2 * size
            index = minimum(index % period, (-index if corners else -1 - index) % period)
        taps.append((index.clamp(0, size - 1), weight))
    return taps


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Return (N, C, H, W) at the points of a grid of (N, rows, columns, 2); or the same in 3-d.

    Args:
        grid: Points as (x, y) or (x, y, z), with x along the last axis. -1 and 1 are the edges.
        mode: "bilinear", "nearest" or "bicubic".
        padding_mode: What lies outside: "zeros", the "border", or a "reflection".
        align_corners: Take -1 and 1 as the centres of the outer elements, rather than their edges.
    """
    op = "grid_sample"
    shape, points = arguments.floating(op, input).shape, arguments.floating(op, grid, "grid").shape
    arguments.choice(op, "mode", mode, tuple(_NEIGHBOURS))
    arguments.choice(op, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    alike = len(points) == len(shape) in (4, 5) and points[0] == shape[0]
    if not alike or points[-1] != len(shape) - 2 or 0 in shape[2:]:
        raise ShapeError(f"{op}: a grid of shape {points} does not fit an input of shape {shape}.")
    wide = statistics_dtype(input.dtype)
    flat, coordinates = input.flatten(2), grid.to(wide).flatten(1, -2)[:, None].unbind(-1)
    axes = [
        _taps(each, size, mode, padding_mode, bool(align_corners))
        for each, size in zip(coordinates[::-1], shape[2:], strict=True)
    ]
    out = None
    for (index, weight), *others in itertools.product(*axes):
        for (position, share), size in zip(others, shape[3:], strict=True):
            index, weight = index * size + position, weight * share
        term = ops.gathering.GATHER(flat, index.expand(-1, shape[1], -1), 2, False, op) * weight
        out = term if out is None else out + term
    assert out is not None
    return out.reshape(*shape[:2], *points[1:-1]).to(input.dtype)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Return the grid that `grid_sample` takes to warp images, for a result of shape `size`.

    `theta` is (N, 2, 3) or (N, 3, 4), and maps each point of the result to where it is read.
    """
    op = "affine_grid"
    shape, sizes = arguments.floating(op, theta, "theta").shape, arguments.shape(op, size)
    rank = len(sizes) - 2
    if rank not in (2, 3) or shape != (sizes[0], rank, rank + 1):
        raise ShapeError(f"{op}: a theta of shape {shape} does not fit a result of shape {sizes}.")
    wide = statistics_dtype(theta.dtype)
    columns = [ops.creation.ones(sizes[2:], dtype=wide, device=theta.device)]
    for axis, count in enumerate(sizes[2:]):
        centred = (2 * ops.creation.iota(count, theta.device) + 1 - count).to(wide)
        line = centred / (max(count - 1, 1) if align_corners else count)
        columns.insert(0, along(line, axis, rank).expand(sizes[2:]))
    points = ops.joining.stack(columns, -1).reshape(math.prod(sizes[2:]), 1, rank + 1)
    mapped = (points * theta[:, None]).sum(-1)  # Autocast would round a matrix product's positions.
    return mapped.reshape(sizes[0], *sizes[2:], rank).to(theta.dtype)
