"""Tensors as a recipe sees them: where they will be at each launch, and how they are laid out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tenplug.plugin import DType, dense_strides

Shape = tuple[int, ...]


class View(NamedTuple):
    """A tensor in one of a launch's buffers. No method copies.

    Attributes:
        buffer: The position of an argument or, past those, of a temporary.
        offset: In elements, like the strides.
        image: Whether CANN is told that the format is NCHW instead of ND.
    """

    buffer: int
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0
    image: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    @property
    def backwards(self) -> list[int]:
        """The axes with a negative stride."""
        return [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis] < 0]

    def typed(self, dtype: DType) -> View:
        """Return the same bytes as another dtype. A narrower one has each element's low bits."""
        ratio = self.dtype.itemsize // dtype.itemsize
        strides = tuple(ratio * stride for stride in self.strides)
        return self._replace(dtype=dtype, strides=strides, offset=ratio * self.offset)

    def reshaped(self, *shape: int) -> View:
        """Return a contiguous tensor in another shape."""
        assert self.contiguous and math.prod(shape) == self.size
        return self._replace(shape=shape, strides=dense_strides(shape))

    def permuted(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(each[axis] for axis in axes) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def narrowed(self, axis: int, start: int, length: int) -> View:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return self._replace(shape=shape, offset=self.offset + start * self.strides[axis])

    def flipped(self, axes: Iterable[int]) -> View:
        strides, offset = list(self.strides), self.offset
        for axis in axes:
            offset += (self.shape[axis] - 1) * strides[axis]
            strides[axis] = -strides[axis]
        return self._replace(strides=tuple(strides), offset=offset)

    def expanded(self, shape: Shape) -> View:
        """Return the tensor broadcast to a shape of the same rank."""
        axes = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=shape, strides=tuple(s if n > 1 else 0 for n, s in axes))

    def unexpanded(self, axes: Iterable[int] | None = None) -> View:
        """Return the tensor with size 1 along those of `axes` that only repeat it."""
        shape = list(self.shape)
        for axis in range(self.rank) if axes is None else axes:
            if self.strides[axis] == 0:
                shape[axis] = 1
        return self._replace(shape=tuple(shape))

    def as_image(self) -> View:
        return self._replace(image=True)


def merged(views: Sequence[View]) -> list[View]:
    """Return tensors of one shape with as few axes as can be, in the memory order of the last."""
    shape, last = views[-1].shape, views[-1].strides
    sizes: list[int] = []
    steps: list[Shape] = []
    for axis in sorted(range(len(shape)), key=lambda axis: -abs(last[axis])):
        if shape[axis] == 1:
            continue
        step = tuple(view.strides[axis] for view in views)
        if steps and steps[-1] == tuple(shape[axis] * stride for stride in step):
            sizes[-1], steps[-1] = sizes[-1] * shape[axis], step
        else:
            sizes.append(shape[axis])
            steps.append(step)
    if not sizes:
        return [view._replace(shape=(1,), strides=(1,)) for view in views]
    return [
        view._replace(shape=tuple(sizes), strides=strides)
        for view, strides in zip(views, zip(*steps, strict=True), strict=True)
    ]
