"""How kernels walk over tensors: the fields of the structs in kernels/nest.cuh and rows.cuh."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tenplug.plugin import MAX_RANK, DType
from tenplug_cuda._recipe import THREADS, Field, Recipe, Shape, View, ceil_div

_USUAL_RANK = 5
"""Nests of more axes are rare, and get kernels of their own, whose launches are slower."""

LARGE = 2**16
"""From this many elements on, a kernel is worth compiling for how its tensors lie."""

_TURNS = 4, 8
"""How many vectors of a row each thread may keep in registers."""

_NARROWEST_HELD_ROW = 128


class Axis(NamedTuple):
    size: int
    strides: Shape


class Nest(NamedTuple):
    """Loops over several tensors, the fastest first. An item is `lanes` elements of that one."""

    axes: list[Axis]
    lanes: int = 1
    usual_rank: int = _USUAL_RANK
    whole: int = 0
    repeated: int = 0

    def specialised(self, recipe: Recipe, views: Sequence[View], *outer: Axis) -> Nest:
        """Return these loops with all that a kernel can be told about its first tensors.

        `outer` are further axes, along which the loops are repeated.
        """
        fastest, *others = self.axes
        whole = repeated = 0
        for k, view in enumerate(views):
            repeated |= (fastest.strides[k] == 0) << k
            starts = fastest.size, *(axis.strides[k] for axis in (*others, *outer))
            vectors = fastest.strides[k] == 1 and math.gcd(*starts) % self.lanes == 0
            whole |= (vectors and self.lanes > 1 and recipe.is_aligned(view)) << k
        rank = len(self.axes) if len(self.axes) <= 2 else self.usual_rank
        return self._replace(usual_rank=rank, whole=whole, repeated=repeated)

    @property
    def type(self) -> str:
        known = f", {self.whole:#b}, {self.repeated:#b}" if self.whole or self.repeated else ""
        return f"Nest<{len(self.steps)}, {self.lanes}, {self._capacity}{known}>"

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of items."""
        return math.prod(self._sizes)

    @property
    def steps(self) -> Shape:
        """Each tensor's stride along the fastest axis."""
        return self.axes[0].strides

    @property
    def fields(self) -> list[int]:
        words = [self.count, self.axes[0].size, len(self.axes)]
        for size, axis in zip(self._sizes, self.axes, strict=True):
            words += *divisor(size), *axis.strides
        return words + [0] * (self._capacity - len(self.axes)) * (2 + len(self.steps))

    @property
    def _sizes(self) -> list[int]:
        return [ceil_div(self.axes[0].size, self.lanes), *(axis.size for axis in self.axes[1:])]

    @property
    def _capacity(self) -> int:
        return self.usual_rank if len(self.axes) <= self.usual_rank else MAX_RANK


def nest(shape: Sequence[int], strides: Sequence[Sequence[int]], lead: int) -> Nest:
    """Return the fewest loops that walk tensors of one shape in the memory order of `lead`."""
    axes = [
        Axis(size, each)
        for size, each in zip(shape, zip(*strides, strict=True), strict=True)
        if size > 1
    ]
    axes.reverse()  # Of axes that tie, such as broadcast ones, the last counts as the fastest.
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: abs(axis.strides[lead]) or math.inf):
        if merged and axis.strides == tuple(merged[-1].size * s for s in merged[-1].strides):
            merged[-1] = merged[-1]._replace(size=merged[-1].size * axis.size)
        else:
            merged.append(axis)
    return Nest(merged or [Axis(1, (0,) * len(strides))])


def lanes(*dtypes: DType) -> int:
    """Return how many elements a thread moves at once: `kLanesOf` in kernels/lanes.cuh."""
    return min(8, *(16 // dtype.itemsize for dtype in dtypes))


def divisor(value: int) -> tuple[int, int]:
    return value, (2**64 - 1) // value


def counter(rank: int, axis: int, step: int = 1) -> Shape:
    """Return the strides of a tensor whose offsets count the positions along one axis."""
    return replaced((0,) * rank, axis, step)


def replaced(values: Sequence[int], axis: int, value: int) -> Shape:
    changed = list(values)
    changed[axis] = value
    return tuple(changed)


def lines(shape: Shape, axis: int) -> Field:
    return shape[axis], divisor(math.prod(shape[axis + 1 :]))


def inputs(views: Sequence[View]) -> Field:
    """Return the fields of `Inputs` in kernels/inputs.cuh."""
    return sum(view.number << k for k, view in enumerate(views)), [view.at for view in views]


def power_of_two(least: int, most: int = THREADS) -> int:
    """Return the smallest power of two from `least` up, or `most` if that is less."""
    return min(1 << (least - 1).bit_length(), most)


class Rows(NamedTuple):
    """Contiguous rows, each shared by a team of threads."""

    number: int
    width: int
    team: int
    lanes: int = 1
    turns: int = 0

    @property
    def type(self) -> str:
        return f"Rows<{self.lanes}, {self.turns}>"

    @property
    def fields(self) -> Field:
        return self.number, self.width, self.team

    @property
    def blocks(self) -> int:
        return ceil_div(self.number, THREADS // self.team)


def rows(x: View) -> Rows:
    """Return the rows along the last axis of `x`."""
    *leading, width = x.shape
    vector = lanes(x.dtype)
    return Rows(
        math.prod(leading), width, power_of_two(ceil_div(width, _TURNS[0] * vector)), vector
    )


def held_rows(recipe: Recipe, x: View) -> Rows:
    """Return `rows(x)`, to be kept in registers if they fit and all the op's tensors allow it."""
    each = rows(x)
    vectors, rest = divmod(each.width, each.lanes)
    if rest or each.width < _NARROWEST_HELD_ROW or not all(map(recipe.is_aligned, recipe.views)):
        return each
    return each._replace(turns=next((n for n in _TURNS if vectors <= n * each.team), 0))
