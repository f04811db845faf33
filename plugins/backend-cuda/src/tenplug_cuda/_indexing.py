"""Gather, scatter and embeddings: see kernels/indexing.cuh."""

from __future__ import annotations

import math

from tenplug.plugin import Call, Prepared
from tenplug_cuda import _native
from tenplug_cuda._elementwise import copy, raw, zeros_like
from tenplug_cuda._nest import counter, lanes, nest, replaced
from tenplug_cuda._recipe import FAULT, Field, Recipe, View
from tenplug_cuda._sorting import sort


def index_rule(size: int, origin: str, wrap: bool = False) -> Field:
    return size, int(wrap), _native.origin_number(origin), FAULT


def _rule_of(call: Call, x: View) -> Field:
    return index_rule(x.shape[call.attrs["axis"]], call.attrs["origin"], call.attrs["wrap"])


def _gather(recipe: Recipe, x: View, index: View, out: View, stride: int, rule: Field) -> None:
    """Add a gather from an `x` that moves by `stride` for each step of the index."""
    loops = nest(out.shape, [x.strides, index.strides, out.strides], lead=2)
    if loops.steps[1] == 0:
        loops = loops._replace(lanes=lanes(x.dtype))
    body = f"Gather<{loops.type}, {raw(x.dtype)}>"
    recipe.each(body, loops.count, loops.fields, rule, stride, x.at, index.at, out.at)


def gather(call: Call) -> Prepared:
    recipe, axis = Recipe(call), call.attrs["axis"]
    x, index, out = recipe.views
    still = x.over(out.shape, replaced(x.strides, axis, 0))
    _gather(recipe, still, index, out, x.strides[axis], _rule_of(call, x))
    return recipe.finish()


def embedding(call: Call) -> Prepared:
    recipe = Recipe(call)
    weight, index, out = recipe.views
    row = weight.over(out.shape, counter(len(out.shape), -1, weight.strides[1]))
    index = index.over(out.shape, (*index.strides, 0))
    _gather(recipe, row, index, out, weight.strides[0], index_rule(weight.shape[0], call.op))
    return recipe.finish()


def scatter(call: Call) -> Prepared:
    recipe, axis = Recipe(call), call.attrs["axis"]
    x, index, values, out = recipe.views
    copy(recipe, x, out)
    recipe.steps[-1] = _native.unless_same(x.at, out.at, recipe.steps[-1])

    adds, rule = call.op == "scatter_add", _rule_of(call, x)
    order_matters = x.dtype.floating and call.modes.deterministic
    # With one index along the axis, as in a step of decoding, no two values meet.
    any_order = x.dtype.itemsize >= 4 and not order_matters if adds else index.shape[axis] == 1
    add_steps = _scatter_at_once if any_order else _scatter_in_order
    add_steps(recipe, out, index, values, axis, rule, adds)
    return recipe.finish()


def embedding_backward(call: Call) -> Prepared:
    recipe = Recipe(call)
    grad, index, out = map(recipe.lay_out, recipe.views)
    shape = math.prod(index.shape), out.shape[1]
    copy(recipe, zeros_like(out), out)
    index, grad = index.over(shape, (1, 0)), grad.over(shape, (shape[1], 1))
    _scatter_in_order(recipe, out, index, grad, 0, index_rule(out.shape[0], "embedding"), True)
    return recipe.finish()


def _scatter_at_once(
    recipe: Recipe, out: View, index: View, values: View, axis: int, rule: Field, adds: bool
) -> None:
    strides = replaced(out.strides, axis, 0), index.strides, values.strides
    loops = nest(index.shape, strides, lead=2)
    dtype = out.dtype if adds and out.dtype.floating else raw(out.dtype)
    fields = loops.fields, rule, out.strides[axis], out.at, index.at, values.at
    recipe.each(f"Scatter<{loops.type}, {dtype}, {str(adds).lower()}>", loops.count, fields)


def _scatter_in_order(
    recipe: Recipe, out: View, index: View, values: View, axis: int, rule: Field, adds: bool
) -> None:
    # An index that is repeated along other axes, as when whole rows are written, is sorted once.
    repeated = [i != axis and stride == 0 for i, stride in enumerate(index.strides)]
    shape = tuple(1 if once else size for once, size in zip(repeated, index.shape, strict=True))
    targets, order = (recipe.temporary(index.dtype, shape) for _ in range(2))
    loops = nest(shape, [index.strides, targets.strides], lead=1)
    recipe.each(
        f"ResolveIndices<{loops.type}>", loops.count, loops.fields, rule, index.at, targets.at
    )
    sort(recipe, targets, order, axis)

    line = [0 if once else stride for once, stride in zip(repeated, targets.strides, strict=True)]
    moving = out.strides, values.strides, line
    still = [replaced(strides, axis, 0) for strides in moving]
    loops = nest(index.shape, [*still, counter(len(shape), axis)], lead=1)
    dtype = out.dtype if adds else raw(out.dtype)
    recipe.each(
        f"OrderedScatter<{loops.type}, {dtype}, {str(adds).lower()}>",
        loops.count,
        (loops.fields, shape[axis], [strides[axis] for strides in moving]),
        (out.at, values.at, targets.at, order.at),
    )
