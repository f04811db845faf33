"""Sliding windows, gathered from an image that has one row for each pixel."""

from __future__ import annotations

import functools
import math

from tenplug.plugin import Spec
from tenplug_frameworks._array import Array, concat, where
from tenplug_frameworks._framework import Framework, Shape
from tenplug_frameworks._layout import Layout, grid


def by_pixel(image: Spec) -> Layout:
    """Return the layout (H * W, N * C), in which a window is made by copying whole rows."""
    return Layout.of(image, (2, 3), (0, 1))


class Windows:
    """`counts` windows over an image of `sizes`. Each argument is a (height, width) pair.

    Attributes:
        taps: The number of elements in a window.
        pixels: The number of pixels in the image, and so the row that stands for its padding.
    """

    def __init__(
        self,
        framework: Framework,
        sizes: Shape,
        counts: Shape,
        kernel: Shape,
        stride: Shape,
        padding: Shape,
        dilation: Shape = (1, 1),
    ) -> None:
        self.taps = math.prod(kernel)
        self.pixels = math.prod(sizes)
        self._framework = framework
        self._sizes = sizes
        self._axes = list(zip(kernel, counts, dilation, stride, padding, strict=True))

    @functools.cached_property
    def rows(self) -> Array:
        """The row that each tap of each window reads, as a vector with the taps outermost."""
        y, x = (
            grid(self._framework, (taps, count), (gap, step), -pad).reshape(taps, count)
            for taps, count, gap, step, pad in self._axes
        )
        y, x = y.reshape(y.shape[0], 1, -1, 1), x.reshape(1, x.shape[0], 1, -1)
        height, width = self._sizes
        inside = (y >= 0) & (y < height) & ((x >= 0) & (x < width))
        return where(inside, y * width + x, self.pixels).reshape(-1)

    def unfold(self, image: Array, padding: float = 0) -> Array:
        """Return (1, taps, windows * N * C), from an image in the layout `by_pixel`."""
        padded = concat([image, image.like(padding).broadcast(1, image.shape[1])])
        return padded.take(self.rows).reshape(1, self.taps, -1)

    def fold(self, shares: Array) -> Array:
        """Return the image that is the sum of the windows: the transpose of `unfold`."""
        blank = shares.like(0).broadcast(self.pixels + 1, shares.size // self.rows.size)
        return blank.add_at(self.rows, shares).rows(0, self.pixels)
