"""Two-dimensional convolution."""

from __future__ import annotations

import math
from typing import Any

from tenplug.ops.windows import Windows
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, cast_to, common_floating
from tenplug.tensor.tensor import Tensor


def _rule(
    x: Type,
    weight: Type,
    bias: Type | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Typing:
    filters, channels = weight.shape[:2]
    if x.shape[1] != channels * groups:
        raise ShapeError(
            f"an input of shape {x.shape} has {x.shape[1]} channels, but a weight of shape"
            f" {weight.shape} with groups={groups} takes {channels * groups}."
        )
    if filters % groups or 0 in weight.shape:
        raise ShapeError(
            f"a weight of shape {weight.shape} does not make {groups} groups of filters."
        )
    if bias and bias.shape != (filters,):
        raise ShapeError(
            f"a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}."
        )
    dtype = common_floating(input=x, weight=weight, bias=bias)
    counts = Windows(weight.shape[2:], stride, padding, dilation).counts(x.shape)
    return Typing(cast_to(dtype, x, weight, bias), [Type((x.shape[0], filters, *counts), dtype)])


def _backward_rule(grad: Type, other: Type, shape: Shape, *geometry: Any) -> Typing:
    return Typing(cast_to(grad.dtype, grad, other), [Type(shape, grad.dtype)])


def _grouped(x: Tensor, groups: int) -> Tensor:
    """Return an image, or its windows, as one matrix per sample and group, a column per pixel."""
    return x.reshape(x.shape[0], groups, -1, math.prod(x.shape[-2:]))


def _filters(weight: Tensor, groups: int) -> Tensor:
    return weight.reshape(groups, weight.shape[0] // groups, -1)


def _conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    windows = Windows(weight.shape[2:], stride, padding, dilation)
    counts = windows.counts(x.shape)
    out = _filters(weight, groups) @ _grouped(windows.unfold(x, counts), groups)
    out = out.reshape(x.shape[0], -1, *counts)
    return out if bias is None else out + bias[:, None, None]


def _backward_input(
    grad: Tensor,
    weight: Tensor,
    shape: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    columns = _filters(weight, groups).mT @ _grouped(grad, groups)
    windows = Windows(weight.shape[2:], stride, padding, dilation)
    return windows.fold(columns.reshape(*shape[:2], -1, *grad.shape[2:]), shape)


def _backward_weight(
    grad: Tensor,
    x: Tensor,
    shape: Shape,
    stride: Shape,
    padding: Shape,
    dilation: Shape,
    groups: int,
) -> Tensor:
    columns = Windows(shape[2:], stride, padding, dilation).unfold(x, grad.shape[2:])
    return (_grouped(grad, groups) @ _grouped(columns, groups).mT).sum(0).reshape(shape)


_BACKWARD_INPUT = Op("conv2d_backward_input", _backward_rule, None, _backward_input)
_BACKWARD_WEIGHT = Op("conv2d_backward_weight", _backward_rule, None, _backward_weight)
CONV2D = Op(
    "conv2d",
    _rule,
    (
        lambda grad, weight, shapes, stride, padding, dilation, groups: _BACKWARD_INPUT(
            grad, weight, shapes[0], stride, padding, dilation, groups
        ),
        lambda grad, x, shapes, stride, padding, dilation, groups: _BACKWARD_WEIGHT(
            grad, x, shapes[1], stride, padding, dilation, groups
        ),
        lambda grad: grad.sum((0, 2, 3)),
    ),
    _conv2d,
)
