"""Sliding windows over the last two axes: what convolution and pooling decompose into."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from tenplug import ops
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.tensor import Tensor


class Windows(NamedTuple):
    """The geometry of the windows; each field is (height, width)."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape = (1, 1)

    def counts(self, image: Shape, ceil_mode: bool = False) -> Shape:
        """Return how many windows fit along each axis of an (N, C, H, W) image."""
        counts = []
        for size, kernel, stride, padding, dilation in zip(image[2:], *self, strict=True):
            room = size + 2 * padding - dilation * (kernel - 1) - 1
            count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
            if ceil_mode and (count - 1) * stride >= size + padding:
                count -= 1  # A window must start before the far padding.
            if count < 1 or size < 1:
                raise ShapeError(
                    f"a {self.kernel} kernel with dilation {self.dilation} does not fit an input"
                    f" of shape {image} with padding {self.padding}."
                )
            counts.append(count)
        return tuple(counts)

    def _canvas(
        self, like: Tensor, image: Shape, counts: Shape, fill: float
    ) -> tuple[Tensor, Tensor]:
        """Return a padded image that holds every window, and the view of it without the padding."""
        sizes = [
            max(padding + size, (count - 1) * stride + dilation * (kernel - 1) + 1)
            for size, count, kernel, stride, padding, dilation in zip(
                image[2:], counts, *self, strict=True
            )
        ]
        canvas = ops.creation.full((*image[:2], *sizes), fill, dtype=like.dtype, device=like.device)
        top, left = self.padding
        return canvas, canvas[..., top : top + image[2], left : left + image[3]]

    def _taps(self, canvas: Tensor, counts: Shape) -> Iterator[Tensor]:
        """Yield, for each position in the kernel, the view of that element of every window."""
        axes = [
            [
                slice(k * dilation, k * dilation + (count - 1) * stride + 1, stride)
                for k in range(kernel)
            ]
            for count, kernel, stride, _, dilation in zip(counts, *self, strict=True)
        ]
        return (canvas[..., rows, columns] for rows, columns in itertools.product(*axes))

    def unfold(self, x: Tensor, counts: Shape, fill: float = 0) -> Tensor:
        """Return the windows of `x` as (N, C, kernel positions, *counts)."""
        canvas, inside = self._canvas(x, x.shape, counts, fill)
        inside.copy_(x)
        return ops.joining.stack(list(self._taps(canvas, counts)), axis=2)

    def fold(self, windows: Tensor, image: Shape) -> Tensor:
        """Return the image that is the sum of the windows: the transpose of `unfold`."""
        counts = windows.shape[3:]
        canvas, inside = self._canvas(windows, image, counts, 0)
        for tap, values in zip(self._taps(canvas, counts), windows.unbind(2), strict=True):
            tap += values
        return inside
