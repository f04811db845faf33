"""`Spec`: all that a kernel may know about a tensor before it runs."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import Any

from tenplug.plugin._dtypes import DType

Shape = tuple[int, ...]

MAX_RANK = 32
"""The most axes that a tensor can have."""

VECTOR_ALIGNMENT = 16
"""What a fresh buffer is aligned to at the least, in bytes."""


class DeviceId:
    """One device of one backend."""

    __slots__ = ("index", "type")

    def __init__(self, type: str, index: int) -> None:
        self.type = type
        self.index = index


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Return the strides that lay `shape` out without gaps.

    `order` lists the axes from the slowest to the fastest; the default is row-major.
    Channels-last for an (N, C, H, W) tensor is `order=(0, 2, 3, 1)`.
    """
    strides = [0] * len(shape)
    step = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


class Spec:
    """The shape, strides, dtype, device and alignment of a tensor, without its data.

    Specs are immutable and interned, so they hash by identity and make cheap cache keys.

    Attributes:
        strides: In elements. Zero repeats an element and a negative stride walks backwards,
            from the position that the buffer handle points at. The stride of an axis of size
            1 means nothing.
        aligned: Whether the first element lies on a multiple of 16 bytes.
        number: Whether the launch gets a Python number here instead of a buffer. Only inputs of
            elementwise ops can be numbers; they have zero strides and are never `contiguous`.
        contiguous: Whether the elements lie in row-major order without gaps.
        size: The number of elements.
        nbytes: `size` times the size of an element.
    """

    __slots__ = (
        "__weakref__",
        "_fresh",
        "aligned",
        "contiguous",
        "device",
        "dtype",
        "nbytes",
        "number",
        "shape",
        "size",
        "strides",
    )

    shape: Shape
    strides: Shape
    dtype: DType
    device: DeviceId
    aligned: bool
    number: bool
    contiguous: bool
    size: int
    nbytes: int
    _fresh: bool  # Whether a new tensor of this shape would have this very spec.

    def __new__(
        cls,
        shape: Shape,
        strides: Shape,
        dtype: DType,
        device: DeviceId,
        aligned: bool = True,
        number: bool = False,
    ) -> Spec:
        key = (shape, strides, dtype, device, aligned, number)
        spec = _interned.get(key)
        if spec is None:
            spec = object.__new__(cls)
            spec.shape, spec.strides, spec.dtype, spec.device, spec.aligned, spec.number = key
            spec.size = math.prod(shape)
            spec.nbytes = spec.size * dtype.itemsize
            row_major = dense_strides(shape)
            spec.contiguous = not number and spec.has_strides(row_major)
            spec._fresh = spec.contiguous and aligned and strides == row_major
            _interned[key] = spec
        return spec

    def has_strides(self, strides: Shape) -> bool:
        """Return whether `strides` address the same elements as this spec's own."""
        if strides == self.strides or self.size == 0:
            return True
        return all(
            size == 1 or mine == theirs
            for size, mine, theirs in zip(self.shape, self.strides, strides, strict=True)
        )

    @property
    def order(self) -> Shape:
        """The axes from the slowest in memory to the fastest."""
        axes = range(len(self.shape))
        if self.contiguous:
            return tuple(axes)
        # An axis that does not move through memory has no place of its own, so it stays put.
        moving = [axis for axis in axes if self.shape[axis] > 1 and self.strides[axis]]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return tuple(next(ranked) if axis in moving else axis for axis in axes)

    @property
    def dense(self) -> bool:
        """Whether the elements fill one range of memory, in any order of the axes."""
        return self.contiguous or (
            not self.number and self.has_strides(dense_strides(self.shape, self.order))
        )

    @property
    def repeats(self) -> bool:
        """Whether broadcasting makes several elements share one place in memory."""
        return not self.contiguous and any(
            size > 1 and stride == 0 for size, stride in zip(self.shape, self.strides, strict=True)
        )

    @property
    def span(self) -> tuple[int, int]:
        """The half-open range of bytes that holds all elements, relative to the first one."""
        if self.contiguous:
            return 0, self.nbytes
        reach = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        low = sum(distance for distance in reach if distance < 0)
        high = sum(distance for distance in reach if distance > 0)
        return low * self.dtype.itemsize, (high + 1) * self.dtype.itemsize

    def __repr__(self) -> str:
        layout = "number" if self.number else f"strides={self.strides}"
        return f"Spec({self.shape}, {self.dtype}, {layout})"


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Spec] = weakref.WeakValueDictionary()
