"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.nn._convolution import Pair, on_batch
from tenplug.nn._module import Module, shown
from tenplug.ops import Tensor, arguments


def _geometry(
    op: str, kernel_size: Pair, stride: Pair | None, padding: Pair
) -> tuple[tuple[int, int], ...]:
    kernel = arguments.pair(op, "kernel_size", kernel_size, 1)
    steps = kernel if stride is None else arguments.pair(op, "stride", stride, 1)
    return kernel, steps, arguments.pair(op, "padding", padding, 0)


def max_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """Return the largest element of each window. The stride defaults to the kernel size."""
    op = "max_pool2d"
    attrs = (
        *_geometry(op, kernel_size, stride, padding),
        arguments.pair(op, "dilation", dilation, 1),
    )
    return on_batch(op, input, lambda x: ops.pooling.MAX_POOL2D(x, *attrs, bool(ceil_mode)))


def avg_pool2d(
    input: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Return the mean of each window. The stride defaults to the kernel size."""
    kernel, steps, pads = _geometry("avg_pool2d", kernel_size, stride, padding)

    def pool(x: Tensor) -> Tensor:
        attrs = 1 / math.prod(kernel), kernel, steps, pads, bool(ceil_mode)
        out = arguments.speaking_as("avg_pool2d", ops.pooling.SUM_POOL2D, x, *attrs)
        if not ceil_mode and (count_include_pad or pads == (0, 0)):
            return out
        # Some windows count fewer elements than the kernel has.
        factors = []
        for size, count, width, step, pad in zip(
            x.shape[2:], out.shape[2:], kernel, steps, pads, strict=True
        ):
            low, high = (-pad, size + pad) if count_include_pad else (0, size)
            starts = range(-pad, count * step - pad, step)
            counted = [width / (min(start + width, high) - max(start, low)) for start in starts]
            factors.append(ops.creation.asarray(counted, dtype=x.dtype, device=x.device))
        return out * (factors[0][:, None] * factors[1])

    return on_batch("avg_pool2d", input, pool)


def adaptive_avg_pool2d(input: Tensor, output_size: int | Sequence[int | None]) -> Tensor:
    """Return the means of `output_size` windows that cover each image; None keeps a size."""
    op = "adaptive_avg_pool2d"

    def pool(x: Tensor) -> Tensor:
        wanted: Any = output_size
        if isinstance(wanted, Sequence) and len(wanted) == 2:
            wanted = [
                old if new is None else new for new, old in zip(wanted, x.shape[2:], strict=True)
            ]
        rows, columns = counts = arguments.pair(op, "output_size", wanted, 1)
        if counts == (1, 1):
            return x.mean((2, 3), True)
        if not (x.shape[2] % rows or x.shape[3] % columns):
            return avg_pool2d(x, (x.shape[2] // rows, x.shape[3] // columns))
        for axis, count in zip((2, 3), counts, strict=True):
            size = x.shape[axis]
            spans = [range(i * size // count, -(-(i + 1) * size // count)) for i in range(count)]
            x = ops.joining.stack(
                [ops.views.along(x, axis, span).mean(axis) for span in spans], axis
            )
        return x

    return on_batch(op, input, pool)


class MaxPool2d(Module):
    """See `functional.max_pool2d`."""

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return max_pool2d(
            input, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding", "dilation", "ceil_mode")


class AvgPool2d(Module):
    """See `functional.avg_pool2d`."""

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode, self.count_include_pad = padding, ceil_mode, count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        return avg_pool2d(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
        )

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding", "ceil_mode", "count_include_pad")


class AdaptiveAvgPool2d(Module):
    """See `functional.adaptive_avg_pool2d`."""

    def __init__(self, output_size: int | Sequence[int | None]) -> None:
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return adaptive_avg_pool2d(input, self.output_size)

    def extra_repr(self) -> str:
        return shown(self, "output_size")
