"""Two-dimensional pooling."""

from __future__ import annotations

import math
from typing import Any

from tenplug import ops
from tenplug.ops.windows import Windows
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, common_floating
from tenplug.tensor.tensor import Tensor


def _rule(x: Type, *attrs: Any) -> Typing:
    *geometry, ceil_mode = attrs
    windows = Windows(*geometry)
    if any(2 * pad > size for pad, size in zip(windows.padding, windows.kernel, strict=True)):
        raise ShapeError(
            f"the padding {windows.padding} is more than half the kernel {windows.kernel}."
        )
    shape = (*x.shape[:2], *windows.counts(x.shape, ceil_mode))
    return Typing([x], [Type(shape, common_floating(input=x))])


def _max_pool(
    x: Tensor, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, ceil_mode: bool
) -> Tensor:
    windows = Windows(kernel, stride, padding, dilation)
    return ops.reductions.max(windows.unfold(x, windows.counts(x.shape, ceil_mode), -math.inf), 2)


def _max_pool_backward(grad: Tensor, x: Tensor, *geometry: Shape) -> Tensor:
    windows, counts = Windows(*geometry), grad.shape[2:]
    values = windows.unfold(x.detach(), counts, -math.inf)
    inside = windows.unfold(ops.creation.ones_like(x[:1, :1]), counts) != 0
    best = ((values == ops.reductions.max(values, 2, keepdims=True)) | (values != values)) & inside
    positions = ops.creation.iota(values.shape[2], x.device)[:, None, None]
    chosen = positions == best.argmax(2, True)
    return windows.fold(ops.comparisons.where(chosen, grad[:, :, None], 0), x.shape)


_MAX_POOL_BACKWARD = Op(
    "max_pool2d_backward",
    lambda grad, x, *geometry: Typing([grad, x], [x]),
    None,
    _max_pool_backward,
)
MAX_POOL2D = Op(
    "max_pool2d",
    _rule,
    lambda grad, x, kernel, stride, padding, dilation: _MAX_POOL_BACKWARD(
        grad, x, kernel, stride, padding, dilation
    ),
    _max_pool,
)


def _sum_pool(
    x: Tensor, scale: float, kernel: Shape, stride: Shape, padding: Shape, ceil_mode: bool
) -> Tensor:
    windows = Windows(kernel, stride, padding)
    return windows.unfold(x, windows.counts(x.shape, ceil_mode)).sum(2) * scale


def _sum_pool_backward(
    grad: Tensor, scale: float, shape: Shape, kernel: Shape, stride: Shape, padding: Shape
) -> Tensor:
    shares = (grad * scale)[:, :, None].expand(-1, -1, math.prod(kernel), -1, -1)
    return Windows(kernel, stride, padding).fold(shares, shape)


_SUM_POOL_BACKWARD = Op(
    "sum_pool2d_backward",
    lambda grad, shape, *geometry: Typing([grad], [Type(shape, grad.dtype)]),
    None,
    _sum_pool_backward,
)
SUM_POOL2D = Op(
    "sum_pool2d",
    _rule,
    lambda grad, scale, shapes, kernel, stride, padding: _SUM_POOL_BACKWARD(
        grad, scale, shapes[0], kernel, stride, padding
    ),
    _sum_pool,
)
