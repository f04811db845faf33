"""Elementwise ops, copies, and tensors that are made from nothing."""

from __future__ import annotations

import math

from tenplug.plugin import DTYPES, Call, DType, Prepared
from tenplug_cuda._nest import LARGE, Axis, Nest, inputs, lanes, nest, rows
from tenplug_cuda._recipe import MOST_ARGUMENTS, Operand, Recipe, View, ceil_div, number_slot

_TILE = 64  # `Transpose::kSide`.
_NARROWEST_TRANSPOSE = 16  # Below this, most of each tile would be empty.


def formula(op: str) -> str:
    """Return the struct in kernels/ that is named after an op."""
    return "".join(word.capitalize() for word in op.split("_"))


def raw(dtype: DType) -> DType:
    """Return the unsigned dtype of the same size. Ops that only move bits share its kernels."""
    return DTYPES[f"uint{8 * dtype.itemsize}"]


def zeros_like(x: View) -> View:
    return View(None, x.dtype, x.shape, (0,) * len(x.shape), number=True)


def apply(recipe: Recipe, name: str, out: View, *views: View) -> None:
    """Add `out = name::of(views...)`, for views that all have the output's shape."""
    loops = nest(out.shape, [x.strides for x in (*views, out)], lead=-1)
    loops = loops._replace(lanes=lanes(views[0].dtype, out.dtype))
    if math.prod(out.shape) >= LARGE:
        loops = loops.specialised(recipe, (*views, out))
    dtypes = ", ".join(x.dtype.name for x in (out, *views))
    body = f"Map<{name}, {loops.type}, {dtypes}>"
    recipe.each(body, loops.count, loops.fields, inputs(views), out.at)


def copy(recipe: Recipe, source: View, target: View) -> None:
    """Add a copy between any layouts, or a cast if the dtypes differ."""
    if source.dtype is target.dtype and not source.number:
        source, target = (x._replace(dtype=raw(x.dtype)) for x in (source, target))
        if _transpose(recipe, source, target):
            return
    apply(recipe, "Identity", target, source)


def join_rows(recipe: Recipe, source: View, target: View) -> None:
    """Add a copy of a matrix with gaps between its long rows to one without."""
    each = rows(target)
    fields = each.fields, source.strides[0], source.at, target.at
    recipe.kernel(f"JoinRows<{each.type}, {raw(target.dtype)}>", each.blocks, fields)


def _transpose(recipe: Recipe, source: View, target: View) -> bool:
    """Add a tiled copy if the fastest axes of the two differ, and return whether they do."""
    down, *others = nest(target.shape, [source.strides, target.strides], lead=1).axes
    across = next((axis for axis in others if abs(axis.strides[0]) == 1), None)
    if (
        not across
        or abs(down.strides[0]) <= 1
        or min(down.size, across.size) < _NARROWEST_TRANSPOSE
    ):
        return False

    def tiled(axis: Axis, *counts: int) -> Axis:
        return Axis(ceil_div(axis.size, _TILE), tuple(_TILE * s for s in (*axis.strides, *counts)))

    batch = [Axis(axis.size, (*axis.strides, 0, 0)) for axis in others if axis is not across]
    tiles = Nest([tiled(down, 1, 0), tiled(across, 0, 1), *batch])
    recipe.kernel(
        f"Transpose<{tiles.type}, {target.dtype}>",
        tiles.count,
        tiles.fields,
        (down.size, across.size),
        list(zip(down.strides, across.strides, strict=True)),
        (source.at, target.at),
    )
    return True


def elementwise(call: Call) -> Prepared:
    recipe = Recipe(call)
    *views, out = recipe.views
    apply(recipe, formula(call.op), out, *views)
    return recipe.finish()


def convert(call: Call) -> Prepared:
    recipe = Recipe(call)
    copy(recipe, *recipe.views)
    return recipe.finish()


def fill(call: Call) -> Prepared:
    recipe = Recipe(call)
    (out,) = recipe.views
    recipe.slots[0] = number_slot(out.dtype)  # A double cannot hold every int64.
    copy(recipe, zeros_like(out)._replace(at=Operand(0)), out)
    return recipe.finish()


def concat(call: Call) -> Prepared | None:
    if len(call.inputs) >= MOST_ARGUMENTS:
        return None
    recipe, axis = Recipe(call), call.attrs["axis"]
    *parts, rest = recipe.views
    for part in parts:
        copy(recipe, part, rest._replace(shape=part.shape))
        rest = rest.shifted(part.shape[axis] * rest.strides[axis])
    return recipe.finish()


def iota(call: Call) -> Prepared:
    recipe = Recipe(call)
    (out,) = recipe.views
    (count,) = recipe.lay_out(out).shape
    recipe.each("Iota", count, count, out.at)
    return recipe.finish()


def random(call: Call) -> Prepared:
    recipe = Recipe(call)
    seed, counter, out = recipe.views
    count = math.prod(recipe.lay_out(out).shape)
    recipe.each(f"Random<{out.dtype}>", ceil_div(count, 4), count, seed.at, counter.at, out.at)
    return recipe.finish()
