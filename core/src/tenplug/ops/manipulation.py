"""Cutting, repeating and rearranging, built from views, joins and gathers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.ops import arguments
from tenplug.ops.spans import between
from tenplug.plugin._errors import AxisError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.rules import Axes, axis_of, integer, integers, several
from tenplug.tensor.spelling import Sizes, both_spellings, refuse_torch
from tenplug.tensor.tensor import Tensor


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """Return the shape that all of `shapes` broadcast to."""
    op = "broadcast_shapes"
    return ops.views.common_shape(op, *[arguments.shape(op, shape) for shape in shapes])


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Return views of the tensors in their common shape."""
    op = "broadcast_arrays"
    shapes = [arguments.tensor(op, x, "each argument").shape for x in arrays]
    shape = ops.views.common_shape(op, *shapes)
    return tuple([ops.views.broadcast_to(x, shape) for x in arrays])


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Return the axes from `start_dim` to `end_dim` merged: a view if the strides allow."""
    return ops.views.flatten(arguments.tensor("flatten", input), start_dim, end_dim)


def unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    axis, parts = axis_of("unflatten", dim, x.ndim), integers("unflatten", "a size", sizes)
    if -1 in parts and (known := -math.prod(parts)) > 0:  # An empty `x` does not tell `reshape`.
        parts = tuple([x.shape[axis] // known if size == -1 else size for size in parts])
    shape = (*x.shape[:axis], *parts, *x.shape[axis + 1 :])
    if math.prod(parts) != x.shape[axis]:
        raise ShapeError(f"unflatten: cannot split axis {axis} of {x.shape} into {sizes}.")
    return arguments.speaking_as("unflatten", ops.views.reshape, x, shape)


def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    axis, count = axis_of("narrow", dim, x.ndim), arguments.count("narrow", "length", length)
    first, size = integer("narrow", "start", start), x.shape[axis]
    first = first + size if first < 0 else first
    if not 0 <= first <= size - count:
        raise IndexError(f"narrow: axis {axis} of {x.shape} has no {count} elements from {start}.")
    return ops.views.along(x, axis, between(first, first + count))


@both_spellings
def split(tensor: Tensor, split_size_or_sections: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Return views along `dim` of one size, of which the last may be smaller, or of each size.

    This is PyTorch's meaning. NumPy's, a number of pieces or places to cut, is `x.tensor_split`.
    """
    return ops.views.split(arguments.tensor("split", tensor), split_size_or_sections, dim)


@both_spellings
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Return at most `chunks` views of equal size along `dim`; the last may be smaller."""
    return ops.views.chunk(arguments.tensor("chunk", input), chunks, dim)


def tensor_split(x: Tensor, cuts: Sizes, dim: int) -> tuple[Tensor, ...]:
    op = "tensor_split"
    axis = axis_of(op, dim, x.ndim)
    if several(cuts):
        places = integers(op, "an index", cuts)
    else:
        pieces = arguments.count(op, "the number of sections", cuts, 1)
        size, longer = x.shape[axis] // pieces, x.shape[axis] % pieces
        places = tuple([i * size + min(i, longer) for i in range(1, pieces)])
    before, bounds = (slice(None),) * axis, itertools.pairwise((None, *places, None))
    return tuple([x[(*before, slice(*each))] for each in bounds])


@both_spellings
def roll(x: Tensor, /, shift: Sizes, *, axis: Axes = None) -> Tensor:
    """Return a copy shifted along each `axis`, with what leaves one end entering at the other.

    Without `axis`, the elements are shifted in row-major order.
    """
    x, shifts = arguments.tensor("roll", x), integers("roll", "a shift", shift)
    if axis is None:
        return roll(x.flatten(), sum(shifts), axis=0).reshape(x.shape)
    axes = [axis_of("roll", each, x.ndim) for each in integers("roll", "the axis", axis)]
    if len(shifts) not in (1, len(axes)):
        raise AxisError(f"roll: the shifts {shifts} do not match the axes {axis}.")
    if not axes or not x.size:
        return x.clone()
    for each, by in zip(axes, itertools.cycle(shifts), strict=False):
        moved = by % x.shape[each]
        x = ops.joining.concat(x.split([x.shape[each] - moved, moved], each)[::-1], each)
    return x


def _repeated(x: Tensor, axis: int, count: int, *, whole: bool) -> Tensor:
    """Return a copy with the `whole` of an axis, or each of its elements, `count` times."""
    new = axis if whole else axis + 1
    copies = x.unsqueeze(new).expand(*x.shape[:new], count, *x.shape[new:])
    shape = (*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :])
    return ops.views.reshape(copies, shape, copy=True)


def tile(x: Tensor, repetitions: Sequence[int], /) -> Tensor:
    """Return copies of `x` side by side. Its shape or `repetitions` gets leading ones to match."""
    counts = arguments.shape("tile", repetitions)
    out = x = arguments.tensor("tile", x)[(None,) * (len(counts) - x.ndim)]
    for axis, count in zip(reversed(range(x.ndim)), reversed(counts), strict=False):
        if count != 1:
            out = _repeated(out, axis, count, whole=True)
    return x.clone() if out is x else out


def _repeat_each(op: str, x: Tensor, repeats: Any, axis: int | None, total: int | None) -> Tensor:
    if axis is None or not arguments.tensor(op, x).shape:
        x = arguments.tensor(op, x).flatten()
    axis = axis_of(op, 0 if axis is None else axis, x.ndim)
    size = x.shape[axis]
    if not isinstance(repeats, Tensor):
        if not several(repeats):
            count = arguments.count(op, "repeats", repeats)
            if total not in (None, count * size):
                raise ShapeError(f"{op}: output_size is {total}, not {count * size}.")
            return _repeated(x, axis, count, whole=False)
        repeats = ops.creation.asarray(integers(op, "a count", repeats), device=x.device).long()
    counts = ops.gathering.int64_indices(op, repeats)
    if counts.shape not in ((), (1,), (size,)):
        raise ShapeError(f"{op}: repeats of shape {counts.shape} do not fit an axis of {size}.")
    counts = counts.expand(size)
    found, valid = counts.sum(), (counts >= 0).all()
    if total is None:
        if not valid:
            raise ValueError(f"{op}: repeats cannot be negative.")
        total = int(found)
    slots = ops.creation.iota(arguments.count(op, "output_size", total), x.device)
    index = ops.sorting.searchsorted(counts.cumsum(0), slots, side="right")
    index = ops.comparisons.where(valid & (found == total), index, -1)
    complaint = f"{op}: repeats must sum to output_size, and none be negative"
    return ops.gathering.taken(complaint, x, index, axis, wrap=False)


def repeat(
    x: Tensor, repeats: Sizes | Tensor, /, *, axis: int | None = None, **foreign: Any
) -> Tensor:
    """Return each element along `axis`, or of the flattened `x`, repeated next to itself.

    `repeats` is one count, or one for each element, which waits for the device. `x.repeat(...)`
    is `tile`, so `dim` is refused here.
    """
    refuse_torch("repeat", foreign)
    return _repeat_each("repeat", x, repeats, axis, None)


@both_spellings
def repeat_interleave(
    input: Tensor,
    repeats: Sizes | Tensor,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Return `repeat` along `dim`. Given `output_size`, the sum of `repeats`, it does not wait."""
    return _repeat_each("repeat_interleave", input, repeats, dim, output_size)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return a copy of the windows of `size` that start every `step` elements along `dimension`.

    That axis then counts the windows, and a new last axis runs through each.
    """
    if not arguments.tensor("unfold", input).shape:
        return unfold(input[None], dimension, size, step)[0]
    axis = axis_of("unfold", dimension, input.ndim)
    size, step = arguments.count("unfold", "size", size), arguments.count("unfold", "step", step, 1)
    if size > input.shape[axis]:
        raise ShapeError(f"unfold: a window of {size} does not fit axis {axis} of {input.shape}.")
    starts = ops.creation.iota((input.shape[axis] - size) // step + 1, input.device) * step
    index = starts[:, None] + ops.creation.iota(size, input.device)
    return ops.gathering.taken("unfold", input, index, axis).movedim(axis + 1, -1)


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return a view with two axes replaced by a last one, their diagonal `offset` above the main.

    `tp.linalg.diagonal` takes the last two axes instead of the first two.
    """
    x, offset = arguments.tensor("diagonal", input), integer("diagonal", "offset", offset)
    matrices = arguments.speaking_as("diagonal", ops.views.moveaxis, x, (dim1, dim2), (-2, -1))
    return ops.views.main_diagonal(matrices[..., max(-offset, 0) :, max(offset, 0) :])


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """Return a copy of one diagonal of a matrix, or a matrix of zeros with a vector there."""
    x, offset = arguments.tensor("diag", input), integer("diag", "diagonal", diagonal)
    if x.ndim not in (1, 2):
        raise ShapeError(f"diag: expected a vector or a matrix, not shape {x.shape}.")
    if x.ndim == 2:
        return x.diagonal(offset).clone()
    out = x.new_zeros((x.size + abs(offset),) * 2)
    out.diagonal(offset).copy_(x)
    return out
