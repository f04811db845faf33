"""Pooling over windows of a given size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.nn._module import Module, shown
from tenplug.nn._spatial import PerAxis, along, on_batch, spatial_part, windows_of
from tenplug.ops import Tensor, arguments
from tenplug.ops.windows import Windows
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import integer, statistics_dtype


def _max_pool(
    rank: int,
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    op = f"max_pool{rank}d"
    windows = windows_of(op, rank, kernel_size, stride, padding, dilation)
    out = on_batch(op, input, rank, lambda x: ops.pooling.max_pool(op, x, windows, bool(ceil_mode)))
    if not return_indices:
        return out
    counts = out.shape[-rank:]
    return out, on_batch(op, input, rank, lambda x: ops.pooling.argmax_pool(x, windows, counts))


def max_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the largest element of each window of (N, C, L); see `max_pool2d`."""
    return _max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the largest element of each window. The stride defaults to the kernel size.

    With `ceil_mode`, a last window may hang over the edge. With `return_indices`, the result is
    the values and their positions in the flattened channel.
    """
    return _max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Return the largest element of each window of (N, C, D, H, W); see `max_pool2d`."""
    return _max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def _max_unpool(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    output_size: Sequence[int] | None,
) -> Tensor:
    op = f"max_unpool{rank}d"
    windows = windows_of(op, rank, kernel_size, stride, padding)
    index = ops.gathering.int64_indices(op, indices)

    def unpool(x: Tensor) -> Tensor:
        if index.shape != input.shape:
            raise ShapeError(f"{op}: the indices have shape {index.shape}, not {input.shape}.")
        if output_size is None:
            sizes = ops.convolution.transposed_sizes(x.shape[2:], windows)
        else:
            sizes = spatial_part(op, output_size, rank)
        out = ops.creation.zeros((*x.shape[:2], math.prod(sizes)), dtype=x.dtype, device=x.device)
        values = x.flatten(2)
        out = ops.gathering.SCATTER(out, index.reshape(values.shape), values, 2, False, op)
        return out.reshape(*x.shape[:2], *sizes)

    return on_batch(op, input, rank, unpool)


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Return zeros, with the results of `max_pool1d` back at the `indices` that they came from."""
    return _max_unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Return zeros, with the results of `max_pool2d` back at the `indices` that they came from."""
    return _max_unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Return zeros, with the results of `max_pool3d` back at the `indices` that they came from."""
    return _max_unpool(3, input, indices, kernel_size, stride, padding, output_size)


def _over_counted(out: Tensor, x: Tensor, windows: Windows, count_padding: bool) -> Tensor:
    """Turn means over the whole kernel into means over the elements that count."""
    wide, factor = statistics_dtype(out.dtype), None
    for axis, (width, step, pad) in enumerate(zip(*windows[:3], strict=True), 2):
        low, high = (-pad, x.shape[axis] + pad) if count_padding else (0, x.shape[axis])
        starts = ops.creation.iota(out.shape[axis], x.device) * step - pad
        counted = (starts + width).clamp(max=high) - starts.clamp(min=low)
        share = along(width / counted.to(wide), axis, x.ndim)
        factor = share if factor is None else factor * share
    assert factor is not None
    return (out * factor).to(out.dtype)


def _avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None = None,
) -> Tensor:
    op = f"avg_pool{rank}d"
    windows = windows_of(op, rank, kernel_size, stride, padding)
    if divisor is not None and not integer(op, "divisor_override", divisor):
        raise ValueError(f"{op}: divisor_override must not be zero.")

    def pool(x: Tensor) -> Tensor:
        out = ops.pooling.mean_pool(op, x, windows, bool(ceil_mode))
        if divisor is not None:
            return out * (math.prod(windows.kernel) / divisor)
        whole = not ceil_mode and (count_include_pad or not any(windows.padding))
        return out if whole else _over_counted(out, x, windows, count_include_pad)

    return on_batch(op, input, rank, pool)


def avg_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Return the mean of each window of (N, C, L); see `avg_pool2d`."""
    return _avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return the mean of each window. The stride defaults to the kernel size.

    The zeros of the padding count unless `count_include_pad` is False, and what hangs over them
    under `ceil_mode` never does. `divisor_override` takes the place of the count.
    """
    return _avg_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Return the mean of each window of (N, C, D, H, W); see `avg_pool2d`."""
    return _avg_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


class _Pool(Module):
    _rank: int

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0
    ) -> None:
        windows_of(type(self).__name__, self._rank, kernel_size, stride, padding)
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride

    def extra_repr(self) -> str:
        return shown(self, "kernel_size", "stride", "padding")


class _MaxPool(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        arguments.per_axis(type(self).__name__, "dilation", dilation, self._rank, 1)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        return _max_pool(self._rank, input, *geometry, self.ceil_mode, self.return_indices)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {shown(self, 'dilation', 'ceil_mode')}"


class _MaxUnpool(_Pool):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding
        return _max_unpool(self._rank, input, indices, *geometry, output_size)


class _AvgPool(_Pool):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.divisor_override = divisor_override

    def forward(self, input: Tensor) -> Tensor:
        geometry = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return _avg_pool(
            self._rank, input, *geometry, self.count_include_pad, self.divisor_override
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {shown(self, 'ceil_mode', 'count_include_pad')}"


class MaxPool1d(_MaxPool):
    """Max pooling of (N, C, L); see `functional.max_pool1d`."""

    _rank = 1


class MaxPool2d(_MaxPool):
    """Max pooling of (N, C, H, W); see `functional.max_pool2d`."""

    _rank = 2


class MaxPool3d(_MaxPool):
    """Max pooling of (N, C, D, H, W); see `functional.max_pool3d`."""

    _rank = 3


class MaxUnpool1d(_MaxUnpool):
    """Unpooling of (N, C, L); see `functional.max_unpool1d`."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Unpooling of (N, C, H, W); see `functional.max_unpool2d`."""

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Unpooling of (N, C, D, H, W); see `functional.max_unpool3d`."""

    _rank = 3


class AvgPool1d(_AvgPool):
    """Average pooling of (N, C, L); see `functional.avg_pool1d`."""

    _rank = 1


class AvgPool2d(_AvgPool):
    """Average pooling of (N, C, H, W); see `functional.avg_pool2d`."""

    _rank = 2


class AvgPool3d(_AvgPool):
    """Average pooling of (N, C, D, H, W); see `functional.avg_pool3d`."""

    _rank = 3
