"""Strided tensors in frameworks that have no strides.

Elements that fill a range of their cell, in any order of the axes, are reached by reshaping and
transposing. Any others are gathered and scattered, by positions that the device works out.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from tenplug.plugin import DType, Spec, dense_strides
from tenplug_frameworks._array import Array, arange
from tenplug_frameworks._dtypes import carrier
from tenplug_frameworks._framework import MAX_RANK, Framework, Shape
from tenplug_frameworks._memory import Handle

_MOST_KEPT_POSITIONS = 1 << 14
"""A layout lives as long as the core caches its launch, so it may hold only so much memory."""


def merged(shape: Shape, *strides: Shape) -> list[Shape]:
    """Return a shape, and the strides of tensors that have it, in as few axes as walk alike."""
    axes: list[Shape] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if axes and list(axes[-1][1:]) == [size * step for step in steps]:
            size *= axes.pop()[0]
        axes.append((size, *steps))
    return list(zip(*(axes or [(1,) * (1 + len(strides))]), strict=True))


def permuted(values: Shape, order: Iterable[int]) -> Shape:
    return tuple(values[axis] for axis in order)


def unbroadcast(sizes: Shape, strides: Shape) -> Shape:
    """Return `sizes` with a 1 wherever an axis only repeats."""
    return tuple(size if stride else 1 for size, stride in zip(sizes, strides, strict=True))


class Layout:
    """Reads and writes the bits of a strided tensor, as an array of `shape` in row-major order."""

    def __init__(self, dtype: DType, sizes: Shape, strides: Shape, shape: Shape) -> None:
        self.dtype = dtype
        self.shape = shape
        self._carrier = carrier(dtype)
        self._sizes, self._strides = merged(sizes, strides)
        self._kept_positions: Array | None = None

        distinct = unbroadcast(self._sizes, self._strides)
        reach = [(size - 1) * step for size, step in zip(distinct, self._strides, strict=True)]
        self._lowest = sum(distance for distance in reach if distance < 0)
        self._span = sum(map(abs, reach)) + 1

        axes = range(len(distinct))
        self._order = sorted(axes, key=lambda axis: -self._strides[axis])
        self._inverse = [self._order.index(axis) for axis in axes]
        self._stored = permuted(distinct, self._order)
        packed = dense_strides(distinct, self._order)
        self._dense = len(axes) <= MAX_RANK and all(
            stride in (0, step) for stride, step in zip(self._strides, packed, strict=True)
        )
        self._contiguous = self._strides == (1,)

    @classmethod
    def of(cls, spec: Spec, *groups: Iterable[int]) -> Layout:
        """Return the layout that has one axis for each group of the axes of `spec`."""
        axes = [tuple(group) for group in groups or [range(len(spec.shape))]]
        order = sum(axes, ())
        shape = tuple(math.prod(permuted(spec.shape, group)) for group in axes)
        return cls(spec.dtype, permuted(spec.shape, order), permuted(spec.strides, order), shape)

    @classmethod
    def around(cls, spec: Spec, axes: Sequence[int]) -> Layout:
        """Return a layout of three axes, with the ascending `axes` as the middle one."""
        others = [axis for axis in range(len(spec.shape)) if axis not in axes]
        before = [axis for axis in others if axis < axes[-1]]
        return cls.of(spec, before, axes, others[len(before) :])

    def read(self, handle: Handle) -> Array:
        span = handle.cell.read(self._start(handle), self._span, self._carrier)
        if self._contiguous:
            return span.reshape(*self.shape)
        if self._dense:
            array = span.reshape(*self._stored).transpose(*self._inverse).broadcast(*self._sizes)
        else:
            array = span.reshape(-1).take(self._positions(span.framework))
        return array.reshape(*self.shape)

    def write(self, handle: Handle, array: Array) -> None:
        """Write `array`, which may have any shape of the right size, or broadcast to `shape`."""
        cell, start = handle.cell, self._start(handle)
        array = array.to(self._carrier)
        if array.size != math.prod(self.shape):
            array = array.broadcast(*self.shape)
        if self._contiguous:
            cell.write(start, array)
        elif self._dense:
            cell.write(start, array.reshape(*self._sizes).transpose(*self._order))
        else:
            span = cell.read(start, self._span, self._carrier).reshape(-1, 1)
            cell.write(start, span.put(self._positions(array.framework), array))

    def _start(self, handle: Handle) -> int:
        return handle.offset + self._lowest * self.dtype.itemsize

    def _positions(self, framework: Framework) -> Array:
        """Return where each element is, counted from the lowest."""
        if self._kept_positions is not None:
            return self._kept_positions
        positions = grid(framework, self._sizes, self._strides, -self._lowest)
        if positions.size <= _MOST_KEPT_POSITIONS:
            self._kept_positions = positions
        return positions


def grid(framework: Framework, sizes: Shape, strides: Shape, first: int = 0) -> Array:
    """Return `first` plus the offset of each element of a strided tensor, as a vector."""
    offsets = arange(framework, sizes[0]) * strides[0] + first
    for size, stride in zip(sizes[1:], strides[1:], strict=True):
        offsets = offsets.reshape(-1, 1) + arange(framework, size) * stride
    return offsets.reshape(-1)
