"""Pooling. Backends see the two-dimensional kind alone; the others are arranged as that."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tenplug import ops
from tenplug.ops.windows import Windows, checked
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


def _winners(x: Tensor, windows: Windows, counts: Shape) -> Tensor:
    """Return which kernel position holds the first maximum of each window, padding excluded."""
    values = windows.unfold(x.detach(), counts, -math.inf)
    inside = windows.unfold(ops.creation.ones_like(x[:1, :1]), counts) != 0
    best = ((values == ops.reductions.max(values, 2, keepdims=True)) | (values != values)) & inside
    return best.argmax(2, True)


def _max_pool_backward(grad: Tensor, x: Tensor, *geometry: Shape) -> Tensor:
    windows = Windows(*geometry)
    positions = ops.creation.iota(math.prod(windows.kernel), x.device)[:, None, None]
    chosen = positions == _winners(x, windows, grad.shape[2:])
    return windows.fold(ops.comparisons.where(chosen, grad[:, :, None], 0), x.shape)


_MAX_POOL_BACKWARD = Op(
    "max_pool2d_backward",
    lambda grad, x, *geometry: Typing([grad, x], [x]),
    None,
    _max_pool_backward,
)
_MAX_POOL = Op(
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
_SUM_POOL = Op(
    "sum_pool2d",
    _rule,
    lambda grad, scale, shapes, kernel, stride, padding: _SUM_POOL_BACKWARD(
        grad, scale, shapes[0], kernel, stride, padding
    ),
    _sum_pool,
)


def _by_planes(
    op: str, x: Tensor, windows: Windows, ceil_mode: bool, pool: Callable[[Tensor, Windows], Tensor]
) -> Tensor:
    """Pool one, two or three spatial axes with a function that pools two."""
    if x.ndim == 4:
        return pool(x, windows)
    shape = checked(op, _rule, Type(x.shape, x.dtype), *windows, ceil_mode).outputs[0].shape
    if x.ndim == 3:
        return pool(x.unsqueeze(2), windows.plane()).squeeze(2)
    # With the depth last, the first of several maxima is still the first in row-major order.
    planes = pool(x.flatten(1, 2), windows.plane())
    columns = planes.reshape(*x.shape[:3], shape[3] * shape[4])
    return pool(columns, windows.depth(2)).reshape(shape)


def max_pool(op: str, x: Tensor, windows: Windows, ceil_mode: bool) -> Tensor:
    """Return the largest element of each window of a batch."""
    return _by_planes(op, x, windows, ceil_mode, lambda x, part: _MAX_POOL(x, *part, ceil_mode))


def argmax_pool(x: Tensor, windows: Windows, counts: Shape) -> Tensor:
    """Return where, in its flattened channel, the largest element of each window is."""
    places = ops.creation.iota(math.prod(x.shape[2:]), x.device).reshape(1, 1, *x.shape[2:])
    candidates, winners = windows.unfold(places, counts), _winners(x, windows, counts)
    return ops.gathering.take_along_axis(candidates, winners, axis=2).squeeze(2)


def mean_pool(op: str, x: Tensor, windows: Windows, ceil_mode: bool) -> Tensor:
    """Return the sum of each window of a batch, over the size of the kernel."""

    def pool(x: Tensor, part: Windows) -> Tensor:
        return _SUM_POOL(x, 1 / math.prod(part.kernel), *part[:3], ceil_mode)

    return _by_planes(op, x, windows, ceil_mode, pool)
