"""Matrix products through cuBLASLt.

Its matrices are column-major, so it sees each of ours transposed, and computes `out.T = b.T @ a.T`.
"""

from __future__ import annotations

import itertools
import math
from functools import lru_cache
from typing import NamedTuple

from tenplug_cuda import _native
from tenplug_cuda._devices import properties
from tenplug_cuda._library_calls import (
    LARGEST,
    OptionalLibrary,
    copied,
    is_dense,
)
from tenplug_cuda._nest import Axis
from tenplug_cuda._recipe import Recipe, View

_LIBRARY = OptionalLibrary(
    "libcublasLt.so.13",
    "nvidia-cublas>=13,<14",
    "matrix products",
    _native.load_cublas,
    ("cublasLtGetVersion", (13, 0)),
)

_LARGEST_BATCH = 65_535  # Some of the library's kernels lay the batch along a short grid axis.
_MOST_CALLS = 8  # Beyond this, operands are copied so that their batch axes become one.


class Matrix(NamedTuple):
    """An operand as the library sees it: `Matrix` in libraries/cublas.h."""

    rows: int
    columns: int
    column_stride: int
    batch_stride: int
    alignment: int
    transposed: bool


class Product(NamedTuple):
    """All that a plan depends on: `Product` in libraries/cublas.h."""

    dtype: str
    tf32: bool
    batch: int
    a: Matrix
    b: Matrix
    d: Matrix
    added: bool
    biased: bool
    gelu: bool


class Epilogue(NamedTuple):
    """What follows a product, in this order.

    Attributes:
        bias: A vector, which is added to each row.
        addend: An aligned tensor that lies like the result.
        gelu: Whether GELU's tanh form is applied.
    """

    bias: View | None = None
    addend: View | None = None
    gelu: bool = False


def multiply(recipe: Recipe, a: View, b: View, out: View, epilogue: Epilogue) -> bool:
    """Add the steps of `a @ b` and its epilogue, into a contiguous `out`.

    Return False, with no step added, if the library cannot.
    """
    bias, addend, gelu = epilogue
    if not out.dtype.floating or max(*a.shape[-2:], b.shape[-1]) > LARGEST or not _LIBRARY.load():
        return False
    kept = len(recipe.steps)
    if bias and (not is_dense(bias) or not recipe.is_aligned(bias)):
        bias = copied(recipe, bias)
    views, axes = _batched(recipe, _readable(recipe, a), _readable(recipe, b), out)
    *looped, batch = axes

    pieces = []
    for *indices, first in itertools.product(
        *(range(axis.size) for axis in looped), range(0, batch.size, _LARGEST_BATCH)
    ):
        place = list(zip((*indices, first), axes, strict=True))
        a, b, d = (
            view.shifted(sum(index * axis.strides[which] for index, axis in place))
            for which, view in enumerate(views)
        )
        count = min(batch.size - first, _LARGEST_BATCH)
        right, left, result = (
            _matrix(recipe, view, stride if count > 1 else 0)
            for view, stride in zip((a, b, d), batch.strides, strict=True)
        )
        tf32 = recipe.call.modes.tf32
        product = Product(
            out.dtype.name, tf32, count, left, right, result, bool(addend), bool(bias), gelu
        )
        if (plan := _plan(recipe.call.device.index, product)) is None:
            del recipe.steps[kept:]
            return False
        c = addend and addend.shifted(sum(index * axis.strides[2] for index, axis in place))
        pieces.append((plan, (b.at, a.at, c and c.at, d.at)))

    needed = max(plan.scratch for plan, _ in pieces)
    scratch = recipe.scratch(needed) if needed else None
    for plan, operands in pieces:
        recipe.steps.append(plan.step(*operands, bias.at if bias else None, scratch))
    return True


@lru_cache(maxsize=4096)
def _plan(device: int, product: Product) -> _native.CublasPlan | None:
    most_workspace = (32 if properties(device).major >= 9 else 4) << 20  # As NVIDIA advises.
    return _native.plan_product(device, product, most_workspace)


def _row_stride(rows: int, columns: int, down: int, across: int) -> int | None:
    """Return the distance between the rows of a matrix, if the library can read it by rows."""
    if columns > 1 and across != 1:
        return None
    if rows == 1:
        return columns
    return down if columns <= down <= LARGEST else None


def _storage(view: View) -> tuple[int, bool] | None:
    """Return the leading dimension of a view's matrices, and whether they lie by columns."""
    (rows, columns), (down, across) = view.shape[-2:], view.strides[-2:]
    if stride := _row_stride(rows, columns, down, across):
        return stride, False
    if stride := _row_stride(columns, rows, across, down):
        return stride, True
    return None


def _matrix(recipe: Recipe, view: View, batch_stride: int) -> Matrix:
    storage = _storage(view)
    assert storage is not None
    stride, by_columns = storage
    rows, columns = view.shape if by_columns else view.shape[::-1]
    size = view.dtype.itemsize
    aligned_to = math.gcd(recipe.alignment(view), stride * size, batch_stride * size)
    return Matrix(rows, columns, stride, batch_stride, aligned_to, by_columns)


def _readable(recipe: Recipe, view: View) -> View:
    """Return `view`, or a copy if the library cannot read it. A repeated matrix is copied once."""
    batch = list(zip(view.shape[:-2], view.strides, strict=False))
    if _storage(view) and all(size == 1 or stride >= 0 for size, stride in batch):
        return view
    distinct = [size if stride else 1 for size, stride in batch]
    copy = copied(recipe, view.over((*distinct, *view.shape[-2:]), view.strides))
    steps = [step if size > 1 else 0 for size, step in zip(distinct, copy.strides, strict=False)]
    return copy.over(view.shape, (*steps, *copy.strides[-2:]))


def _batch_axes(*views: View) -> list[Axis]:
    """Return the fewest axes that walk the batch of all the views."""
    axes: list[Axis] = []
    for position, size in enumerate(views[0].shape[:-2]):
        strides = tuple(view.strides[position] for view in views)
        if size == 1:
            continue
        if axes and axes[-1].strides == tuple(size * stride for stride in strides):
            size *= axes.pop().size
        axes.append(Axis(size, strides))
    return axes


def _batched(recipe: Recipe, a: View, b: View, out: View) -> tuple[list[View], list[Axis]]:
    """Return the first matrix of each view, and the axes that lead to the others, longest last."""
    axes = _batch_axes(a, b, out)
    views = [view.over(view.shape[-2:], view.strides[-2:]) for view in (a, b, out)]
    if axes and (stacked := _stacked(axes[-1], *views)):
        views = stacked
        axes.pop()
    axes.sort(key=lambda axis: axis.size)
    if math.prod(axis.size for axis in axes[:-1]) > _MOST_CALLS:
        a, b = (x if len(_batch_axes(x)) == 1 else copied(recipe, x) for x in (a, b))
        return _batched(recipe, a, b, out)
    return views, axes or [Axis(1, (0, 0, 0))]


def _stacked(axis: Axis, a: View, b: View, out: View) -> list[View] | None:
    """Return one taller product for those along `axis`, if they share `b` and `a` goes on."""
    (rows, depth), (down, across), (a_step, b_step, _) = a.shape, a.strides, axis.strides
    if rows == 1:
        down = a_step
    tall = a.over((rows * axis.size, depth), (down, across))
    if b_step or a_step != rows * down or tall.shape[0] > LARGEST or not _storage(tall):
        return None
    columns = out.shape[1]
    return [tall, b, out.over((tall.shape[0], columns), (columns, 1))]
