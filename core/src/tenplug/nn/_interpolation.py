"""Resizing. Each axis is resampled in turn, as a weighted sum of a few gathered neighbours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.nn._adaptive_pooling import adaptive_mean
from tenplug.nn._module import Module, shown
from tenplug.nn._spatial import PerAxis, along
from tenplug.ops import Tensor, arguments
from tenplug.ops.comparisons import where
from tenplug.ops.gathering import taken
from tenplug.plugin._dtypes import float32, int64
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.rules import several, statistics_dtype

_OP = "interpolate"
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", "area", *_RANKS)

Factors = float | Sequence[float]


def filter_weights(distance: Tensor, cubic: bool, antialias: bool = False) -> Tensor:
    """Return the tent filter, or the cubic one of Keys (1981), at some distances."""
    if not cubic:
        return (1 - distance).clamp(min=0)
    a = -0.5 if antialias else -0.75  # The slope at 1 is Pillow's, or else OpenCV's.
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return where(distance < 1, near, where(distance < 2, far, 0))


def _nearest(x: Tensor, axis: int, count: int, step: float, exact: bool) -> Tensor:
    places = ops.creation.iota(count, x.device).to(statistics_dtype(x.dtype))
    # Rounding through float32, as PyTorch does, decides the positions that fall on a boundary.
    sources = ((places + 0.5 if exact else places) * step).to(float32).to(int64)
    return taken(_OP, x, sources.clamp(max=x.shape[axis] - 1), axis)


def _filtered(
    x: Tensor, axis: int, count: int, step: float, cubic: bool, corners: bool, antialias: bool
) -> Tensor:
    size = x.shape[axis]
    places = ops.creation.iota(count, x.device).to(x.dtype)
    centres = places * step if corners and not antialias else (places + 0.5) * step - 0.5
    width = max(step, 1.0) if antialias else 1.0
    reach = math.ceil((2 if cubic else 1) * width)
    offsets = ops.creation.iota(2 * reach, x.device)[:, None] + (1 - reach)
    sources = centres.floor().to(int64) + offsets
    weights = filter_weights((sources - centres).abs() / width, cubic, antialias)
    if antialias:  # What lies outside is left out, where otherwise the edge stands in for it.
        weights = where((sources >= 0) & (sources < size), weights, 0)
        weights = weights / weights.sum(0)
    first, *others = zip(sources.clamp(0, size - 1).unbind(), weights.unbind(), strict=True)
    out = taken(_OP, x, first[0], axis) * along(first[1], axis, x.ndim)
    for source, weight in others:
        out = out + taken(_OP, x, source, axis) * along(weight, axis, x.ndim)
    return out


def _target(sizes: Shape, size: Any, scale_factor: Any) -> tuple[Shape, list[float] | None]:
    """Return the sizes of the result, and the factors if they were given."""
    if (size is None) == (scale_factor is None):
        raise ValueError(f"{_OP}: give either size or scale_factor.")
    given = scale_factor if size is None else size
    values = list(given) if several(given) else [given] * len(sizes)
    if len(values) != len(sizes):
        raise ShapeError(f"{_OP}: {given} does not have one number for each of the sizes {sizes}.")
    if size is not None:
        return arguments.per_axis(_OP, "size", values, len(sizes), 1), None
    factors = [arguments.number(_OP, "scale_factor", each, 0, 2.0**31) for each in values]
    counts = tuple(
        size * int(factor) if factor.is_integer() else math.floor(size * factor)
        for size, factor in zip(sizes, factors, strict=True)
    )
    if 0 in counts:
        raise ShapeError(f"{_OP}: a scale_factor of {given} leaves nothing of the sizes {sizes}.")
    return counts, factors


def interpolate(
    input: Tensor,
    size: PerAxis | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Return (N, C, ...) with its one, two or three spatial axes resized.

    Args:
        size: The new sizes. Give either this or `scale_factor`.
        scale_factor: What to multiply the sizes by. The products are rounded down.
        mode: "nearest", which rounds positions down; "nearest-exact"; "area"; or the one of
            "linear", "bilinear", "bicubic" and "trilinear" that fits the number of axes.
        align_corners: Line up the centres of the corner elements, rather than their outer edges.
        recompute_scale_factor: Place samples by the ratio of the rounded sizes.
        antialias: When shrinking, widen the filter to cover every element, as Pillow does.
    """
    shape = arguments.tensor(_OP, input, "the input").shape
    rank = _RANKS.get(arguments.choice(_OP, "mode", mode, _MODES))
    if len(shape) - 2 not in ((rank,) if rank else (1, 2, 3)) or 0 in shape[2:]:
        raise ShapeError(
            f"{_OP}: the mode {mode!r} takes (N, C) and {rank or '1 to 3'} spatial axes that are"
            f" not empty, not shape {shape}."
        )
    if not rank and (align_corners is not None or antialias):
        raise ValueError(f"{_OP}: align_corners and antialias do not apply to the mode {mode!r}.")
    counts, factors = _target(shape[2:], size, scale_factor)
    if recompute_scale_factor and factors is None:
        raise ValueError(f"{_OP}: recompute_scale_factor needs a scale_factor, not a size.")
    if mode == "area":
        return adaptive_mean(_OP, arguments.floating(_OP, input), counts)
    x = arguments.floating(_OP, input).to(statistics_dtype(input.dtype)) if rank else input
    # The last axis first: its gather is the slow one, and an enlarged image has more rows.
    for axis in range(len(shape) - 1, 1, -1):
        old, new = shape[axis], counts[axis - 2]
        if align_corners:
            step = (old - 1) / (new - 1) if new > 1 else 0.0
        else:
            step = old / new if factors is None or recompute_scale_factor else 1 / factors[axis - 2]
        if old == new and (step == 1 or mode.endswith("linear")):
            continue
        if rank:
            x = _filtered(x, axis, new, step, mode == "bicubic", bool(align_corners), antialias)
        else:
            x = _nearest(x, axis, new, step, mode == "nearest-exact")
    return x.clone() if x is input else x.to(input.dtype)


class Upsample(Module):
    """See `functional.interpolate`."""

    def __init__(
        self,
        size: PerAxis | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor = size, scale_factor
        self.mode = arguments.choice("Upsample", "mode", mode, _MODES)
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Tensor) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return interpolate(input, self.size, self.scale_factor, *options)

    def extra_repr(self) -> str:
        return shown(self, "scale_factor" if self.size is None else "size", "mode")


class UpsamplingNearest2d(Upsample):
    """`Upsample` with the mode "nearest"."""

    def __init__(self, size: PerAxis | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` with the mode "bilinear" and aligned corners."""

    def __init__(self, size: PerAxis | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
