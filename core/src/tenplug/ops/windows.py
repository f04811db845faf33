"""Sliding windows over an (N, C, ...) image: what convolution and pooling decompose into."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tenplug import ops
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.tensor import Tensor

_POINT = (1, 1, 0, 1)
"""The kernel, stride, padding and dilation that leave an axis as it is."""


class Windows(NamedTuple):
    """The geometry of the windows; each field has one number for each spatial axis."""

    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape = (1, 1)

    def counts(self, image: Shape, ceil_mode: bool = False) -> Shape:
        """Return how many windows fit along each spatial axis of an image."""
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

    def plane(self) -> Windows:
        """Return the geometry along the last two axes. A line becomes a plane of height 1."""
        return Windows(*[(unit, *each)[-2:] for unit, each in zip(_POINT, self, strict=True)])

    def depth(self, rank: int) -> Windows:
        """Return the geometry along the first axis, for an image with `rank` spatial axes."""
        rest = rank - 1
        return Windows(
            *[(each[0], *[unit] * rest) for unit, each in zip(_POINT, self, strict=True)]
        )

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
        inside = [slice(pad, pad + size) for pad, size in zip(self.padding, image[2:], strict=True)]
        return canvas, canvas[..., *inside]

    def _taps(self, canvas: Tensor, counts: Shape) -> Iterator[Tensor]:
        """Yield, for each position in the kernel, the view of that element of every window."""
        axes = [
            [
                slice(k * dilation, k * dilation + (count - 1) * stride + 1, stride)
                for k in range(kernel)
            ]
            for count, kernel, stride, _, dilation in zip(counts, *self, strict=True)
        ]
        return (canvas[..., *tap] for tap in itertools.product(*axes))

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


def checked(op: str, rule: Callable[..., Any], *args: Any) -> Any:
    """Call a shape rule outside an `Op`, and put the name of `op` before its errors as one does."""
    try:
        return rule(*args)
    except (ShapeError, DTypeError) as error:
        raise type(error)(f"{op}: {error}") from None
