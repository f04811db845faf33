"""Layers that only move elements about."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenplug.nn._module import Module, shown
from tenplug.nn._spatial import PerAxis, on_batch, windows_of
from tenplug.ops import Tensor, arguments
from tenplug.ops.windows import checked
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import integers


def unfold(
    input: Tensor,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """Return the windows of (N, C, H, W) as the columns of (N, C * kernel positions, windows)."""
    windows = windows_of("unfold", 2, kernel_size, stride, padding, dilation)

    def columns(x: Tensor) -> Tensor:
        counts = checked("unfold", windows.counts, x.shape)
        return windows.unfold(x, counts).flatten(3).flatten(1, 2)

    return on_batch("unfold", input, 2, columns)


def fold(
    input: Tensor,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """Return the images of `output_size` that are the sums of the windows `unfold` lists."""
    windows = windows_of("fold", 2, kernel_size, stride, padding, dilation)
    sizes = arguments.per_axis("fold", "output_size", output_size, 2, 1)
    taps = math.prod(windows.kernel)

    def images(x: Tensor) -> Tensor:
        shape = (x.shape[0], x.shape[1] // taps, *sizes)
        counts = checked("fold", windows.counts, shape)
        if x.shape[1] % taps or x.shape[2] != math.prod(counts):
            raise ShapeError(
                f"fold: an image of size {sizes} has {math.prod(counts)} windows of {taps}"
                f" elements per channel, which an input of shape {input.shape} does not hold."
            )
        return windows.fold(x.reshape(*shape[:2], taps, *counts), shape).contiguous()

    return on_batch("fold", input, 1, images)


def _factor(op: str, input: Tensor, name: str, factor: int) -> int:
    if arguments.tensor(op, input, "the input").ndim < 3:
        raise ShapeError(f"{op}: expected an input of (..., C, H, W), not {input.shape}.")
    return arguments.count(op, name, factor, 1)


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Return (..., C * r * r, H, W) as (..., C, H * r, W * r), for a factor r."""
    r = _factor("pixel_shuffle", input, "upscale_factor", upscale_factor)
    *batch, channels, height, width = input.shape
    if channels % (r * r):
        raise ShapeError(f"pixel_shuffle: {r * r} does not divide the channels of {input.shape}.")
    blocks = input.reshape(math.prod(batch) * channels // (r * r), r, r, height, width)
    shape = (*batch, channels // (r * r), height * r, width * r)
    return blocks.permute(0, 3, 1, 4, 2).reshape(shape)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Return (..., C, H * r, W * r) as (..., C * r * r, H, W): the inverse of `pixel_shuffle`."""
    r = _factor("pixel_unshuffle", input, "downscale_factor", downscale_factor)
    *batch, channels, height, width = input.shape
    if height % r or width % r:
        raise ShapeError(f"pixel_unshuffle: {r} does not divide the sides of {input.shape}.")
    blocks = input.reshape(math.prod(batch) * channels, height // r, r, width // r, r)
    shape = (*batch, channels * r * r, height // r, width // r)
    return blocks.permute(0, 2, 4, 1, 3).reshape(shape)


class Identity(Module):
    """A placeholder that returns its input, and ignores its own arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Module):
    """Merges a range of axes, by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return arguments.tensor("Flatten", input, "the input").flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return shown(self, "start_dim", "end_dim")


class Unflatten(Module):
    """Splits one axis into several, of which one size may be -1."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        self.dim, self.unflattened_size = dim, integers("Unflatten", "a size", unflattened_size)

    def forward(self, input: Tensor) -> Tensor:
        return arguments.tensor("Unflatten", input).unflatten(self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return shown(self, "dim", "unflattened_size")


class Unfold(Module):
    """See `functional.unfold`."""

    def __init__(
        self, kernel_size: PerAxis, dilation: PerAxis = 1, padding: PerAxis = 0, stride: PerAxis = 1
    ) -> None:
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "dilation", "padding", "stride")


class Fold(Module):
    """See `functional.fold`."""

    def __init__(
        self,
        output_size: PerAxis,
        kernel_size: PerAxis,
        dilation: PerAxis = 1,
        padding: PerAxis = 0,
        stride: PerAxis = 1,
    ) -> None:
        self.output_size, self.kernel_size, self.dilation = output_size, kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.kernel_size, self.dilation, self.padding, self.stride
        return fold(input, self.output_size, *geometry)

    def extra_repr(self) -> str:
        return shown(self, "output_size", "kernel_size", "dilation", "padding", "stride")


class PixelShuffle(Module):
    """See `functional.pixel_shuffle`."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return shown(self, "upscale_factor")


class PixelUnshuffle(Module):
    """See `functional.pixel_unshuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return shown(self, "downscale_factor")
