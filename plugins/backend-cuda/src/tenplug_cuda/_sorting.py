"""Sorting, top-k and searching: see kernels/sort.cuh."""

from __future__ import annotations

import math

from tenplug.plugin import Call, Prepared
from tenplug_cuda._nest import divisor, lines, power_of_two
from tenplug_cuda._recipe import Field, Recipe, View, ceil_div

_TILE = 1024  # `SortRuns::kTile`.


def sort(recipe: Recipe, x: View, out: View, axis: int, descending: bool = False) -> None:
    """Add the first positions of an argsort, as many as `out` holds. Both are contiguous."""
    length, k = x.shape[axis], out.shape[axis]
    count = math.prod(x.shape) // length
    bits = 64 if x.dtype.itemsize == 8 or length >= 2**32 else 32
    spans = [power_of_two(length, _TILE)]
    while spans[-1] < length:
        spans.append(2 * spans[-1])

    def places(span: int) -> int:
        return count * ceil_div(length, span) * min(k, span)

    # Each pass reads one of two buffers and writes the other, but for the last, which writes `out`.
    nbytes = max(map(places, spans[:-1]), default=0) * bits // 4
    buffers = [recipe.scratch(nbytes) for _ in spans[:-1][:2]]

    def runs(level: int) -> Field:
        span = spans[level]
        entries = buffers[level % 2] if span < length else None
        return span, divisor(ceil_div(length, span)), divisor(min(k, span)), entries

    def destination(level: int) -> Field:
        return runs(level), lines(out.shape, axis), None if spans[level] < length else out.at

    total = count * ceil_div(length, spans[0])
    recipe.kernel(
        f"SortRuns<{x.dtype}, uint{bits}>",
        ceil_div(total * spans[0], _TILE),
        (total, lines(x.shape, axis), int(descending), x.at, destination(0)),
    )
    for level, span in enumerate(spans[:-1]):
        fields = places(span), length, runs(level), destination(level + 1)
        recipe.each(f"MergeRuns<uint{bits}>", places(span), fields)


def argsort(call: Call) -> Prepared:
    recipe = Recipe(call)
    x, out = map(recipe.lay_out, recipe.views)
    sort(recipe, x, out, call.attrs["axis"], call.attrs["descending"])
    return recipe.finish()


def searchsorted(call: Call) -> Prepared:
    recipe = Recipe(call)
    table, values, out = map(recipe.lay_out, recipe.views)
    count = math.prod(out.shape)
    fields = count, table.shape, int(call.attrs["right"]), table.at, values.at, out.at
    recipe.each(f"SearchSorted<{table.dtype}>", count, fields)
    return recipe.finish()
