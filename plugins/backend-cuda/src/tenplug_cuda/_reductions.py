"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tenplug.plugin import Call, Prepared, dense_strides
from tenplug_cuda._nest import (
    LARGE,
    Nest,
    Rows,
    divisor,
    inputs,
    lanes,
    lines,
    nest,
    power_of_two,
    replaced,
)
from tenplug_cuda._recipe import THREADS, Field, Recipe, View, ceil_div, widened

_FORMULAS = {"sum": "Add", "prod": "Multiply", "max": "Maximum", "min": "Minimum"}

_WARP = 32
_FEWEST_ITEMS = 8  # For one thread. With fewer, combining the threads costs more than they save.
_MOST_ITEMS = 128  # For one thread. Rounding errors grow with what is added up in sequence.
_CHUNK = 32  # Of a scan.
_CHUNK_OF_FACTORS = 2**16  # The product of a chunk may overflow where the running one does not.


class Reducer(NamedTuple):
    """A reducer of kernels/reduce.cuh: its type, the size of its state, and its fields."""

    type: str
    state_bytes: int
    fields: Field


def reduce(recipe: Recipe, reducer: Reducer, axes: Sequence[int], *views: View) -> None:
    """Add a reduction of views of one shape, in the memory order of the first."""
    shape, strides = views[0].shape, [view.strides for view in views]
    kept_shape = [1 if axis in axes else size for axis, size in enumerate(shape)]
    kept = nest(kept_shape, [*strides, dense_strides(kept_shape)], lead=0)
    reduced = nest([size if axis in axes else 1 for axis, size in enumerate(shape)], strides, 0)
    kept, reduced = _with_lanes(recipe, kept, reduced, views)

    team, spacing = _teams(kept, reduced)
    tiles = ceil_div(kept.count, THREADS // team)
    share = ceil_div(reduced.count, team)
    # Half as many blocks as could be resident are as many as these kernels have registers for.
    wave = max(recipe.resident_blocks // 2 // tiles, 1)
    waves = ceil_div(share, wave * _MOST_ITEMS)
    splits = max(min(wave * waves, share // _FEWEST_ITEMS), 1)
    outputs = math.prod(kept_shape)
    partial = recipe.scratch(outputs * splits * reducer.state_bytes) if splits > 1 else None

    dtypes = ", ".join(view.dtype.name for view in views)
    recipe.kernel(
        f"Reduce<{reducer.type}, {kept.type}, {reduced.type}, {dtypes}>",
        tiles * splits,
        (kept.fields, reduced.fields, team, spacing, divisor(splits), partial),
        (inputs(views), reducer.fields),
    )
    if partial:
        merged = Rows(outputs, splits, power_of_two(ceil_div(splits, 2)))
        fields = merged.fields, partial, reducer.fields
        recipe.kernel(f"Merge<{reducer.type}>", merged.blocks, fields)


def _with_lanes(
    recipe: Recipe, kept: Nest, reduced: Nest, views: Sequence[View]
) -> tuple[Nest, Nest]:
    """Return the two nests, with lanes along the one that is faster."""
    vector = lanes(views[0].dtype)
    if math.prod(views[0].shape) < LARGE:
        return kept, reduced._replace(lanes=vector)
    columns = kept._replace(lanes=vector).specialised(recipe, views, *reduced.axes)
    if columns.whole & 1:
        return columns, reduced.specialised(recipe, views)
    return kept, reduced._replace(lanes=vector).specialised(recipe, views, *kept.axes)


def _teams(kept: Nest, reduced: Nest) -> tuple[int, int]:
    """Return how many threads of a block share an output, and how far apart they are."""
    wanted = ceil_div(reduced.count, _FEWEST_ITEMS)
    if not 0 < abs(kept.steps[0]) < abs(reduced.steps[0]):
        return power_of_two(max(wanted, min(reduced.count, _WARP))), 1
    team = power_of_two(wanted, THREADS // power_of_two(kept.count, _WARP))
    return team, THREADS // team


def fold(call: Call) -> Prepared:
    recipe = Recipe(call)
    x, out = recipe.views
    at = recipe.lay_out(out).at
    if call.op == "prod" and out.dtype.floating:
        reducer = Reducer(f"Product<{out.dtype}>", 16, at)
    else:
        name = f"Fold<{_FORMULAS[call.op]}, {out.dtype}>"
        reducer = Reducer(name, widened(out.dtype).itemsize, at)
    reduce(recipe, reducer, call.attrs["axes"], x)
    return recipe.finish()


def locate(call: Call) -> Prepared:
    recipe = Recipe(call)
    x, out = recipe.views
    name = f"Locate<{_FORMULAS[call.op.removeprefix('arg')]}, {widened(x.dtype)}>"
    reduce(recipe, Reducer(name, 16, recipe.lay_out(out).at), [call.attrs["axis"]], x)
    return recipe.finish()


def cumulative(call: Call) -> Prepared:
    recipe = Recipe(call)
    x, out = map(recipe.lay_out, recipe.views)
    _scan(recipe, _FORMULAS[call.op.removeprefix("cumulative_")], x, out, call.attrs["axis"])
    return recipe.finish()


def _scan(recipe: Recipe, formula: str, x: View, out: View, axis: int) -> None:
    chunk = _CHUNK_OF_FACTORS if formula == "Multiply" and x.dtype.floating else _CHUNK
    chunks = ceil_div(x.shape[axis], chunk)
    shape = replaced(x.shape, axis, chunks)
    body, count = f"Scan<{formula}, {x.dtype}>", math.prod(shape)
    fields = count, lines(x.shape, axis), chunk, divisor(chunks), x.at
    if chunks == 1:
        recipe.each(body, count, fields, None, out.at)
        return
    totals = recipe.temporary(widened(x.dtype), shape)
    recipe.each(body, count, fields, totals.at, None)
    _scan(recipe, formula, totals, totals, axis)
    recipe.each(body, count, fields, totals.at, out.at)
