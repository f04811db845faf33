"""Convolution. Backends see the two-dimensional kind alone; the others are arranged as that."""

from __future__ import annotations

import math
from typing import Any

from tenplug import ops
from tenplug.ops.windows import Windows, checked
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
    dtype = common_floating(input=grad, weight=other)
    return Typing(cast_to(dtype, grad, other), [Type(shape, dtype)])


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


# The three ops are the three ways to leave one factor out of a trilinear form, so the gradient of
# each is the other two.
_BACKWARD_INPUT: Op = Op(
    "conv2d_backward_input",
    _backward_rule,
    (
        lambda outer, weight, stride, padding, dilation, groups: CONV2D(
            outer, weight, None, stride, padding, dilation, groups
        ),
        lambda outer, grad, shapes, stride, padding, dilation, groups: _BACKWARD_WEIGHT(
            grad, outer, shapes[1], stride, padding, dilation, groups
        ),
    ),
    _backward_input,
)
_BACKWARD_WEIGHT: Op = Op(
    "conv2d_backward_weight",
    _backward_rule,
    (
        lambda outer, x, stride, padding, dilation, groups: CONV2D(
            x, outer, None, stride, padding, dilation, groups
        ),
        lambda outer, grad, shapes, stride, padding, dilation, groups: _BACKWARD_INPUT(
            grad, outer, shapes[1], stride, padding, dilation, groups
        ),
    ),
    _backward_weight,
)
CONV2D: Op = Op(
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


def convolve(
    op: str, x: Tensor, weight: Tensor, bias: Tensor | None, windows: Windows, groups: int
) -> Tensor:
    """Return the convolution of a batch with one, two or three spatial axes."""
    attrs = (*windows.plane()[1:], groups)
    if x.ndim == 4:
        return CONV2D(x, weight, bias, *attrs)
    # The op would complain of shapes that the caller has never seen.
    types = [None if each is None else Type(each.shape, each.dtype) for each in (x, weight, bias)]
    batch, filters, *counts = checked(op, _rule, *types, *windows[1:], groups).outputs[0].shape
    if x.ndim == 3:
        return CONV2D(x.unsqueeze(2), weight.unsqueeze(2), bias, *attrs).squeeze(2)
    # Each slice of the result is a sample, and the slices that it reads are further channels.
    slabs = windows.depth(3).unfold(x, (counts[0], *x.shape[3:]))
    planes = slabs.permute(0, 3, 1, 2, 4, 5).flatten(2, 3).flatten(0, 1)
    out = CONV2D(planes, weight.flatten(1, 2), bias, *attrs)
    return out.reshape(batch, counts[0], filters, *counts[1:]).transpose(1, 2)


def transposed_sizes(sizes: Shape, windows: Windows) -> Shape:
    """Return the smallest image in which `sizes` windows fit."""
    return tuple(
        (count - 1) * stride - 2 * padding + dilation * (kernel - 1) + 1
        for count, kernel, stride, padding, dilation in zip(sizes, *windows, strict=True)
    )


def convolve_transposed(
    op: str, x: Tensor, weight: Tensor, windows: Windows, extra: Shape, groups: int
) -> Tensor:
    """Return the transpose of `convolve`, with `extra` elements at the end of each spatial axis."""
    if x.shape[1] != weight.shape[0] or weight.shape[0] % groups or 0 in weight.shape:
        raise ShapeError(
            f"{op}: an input of shape {x.shape} does not fit a weight of shape {weight.shape},"
            f" which is (in_channels, out_channels / groups, ...), with groups={groups}."
        )
    least = transposed_sizes(x.shape[2:], windows)
    sizes = tuple(size + more for size, more in zip(least, extra, strict=True))
    if any(size < 1 for size in (*sizes, *x.shape[2:])):
        raise ShapeError(
            f"{op}: an input of shape {x.shape} with padding {windows.padding} would give an"
            f" output of size {sizes}."
        )
    for axis, (more, stride) in enumerate(zip(extra, windows.stride, strict=True), 2):
        if more >= stride:  # There is room for further windows, which kernels expect to be given.
            shape = (*x.shape[:axis], more // stride, *x.shape[axis + 1 :])
            blank = ops.creation.zeros(shape, dtype=x.dtype, device=x.device)
            x = ops.joining.concat([x, blank], axis)
    attrs = (*windows.plane()[1:], groups)
    batch, channels = x.shape[0], weight.shape[1] * groups
    if x.ndim == 4:
        return _BACKWARD_INPUT(x, weight, (batch, channels, *sizes), *attrs)
    if x.ndim == 3:
        shape = (batch, channels, 1, *sizes)
        return _BACKWARD_INPUT(x.unsqueeze(2), weight.unsqueeze(2), shape, *attrs).squeeze(2)
    slices, taps = x.shape[2], weight.shape[2]
    shape = (batch * slices, channels * taps, *sizes[1:])
    planes = _BACKWARD_INPUT(x.transpose(1, 2).flatten(0, 1), weight.flatten(1, 2), shape, *attrs)
    slabs = planes.reshape(batch, slices, channels, taps, *sizes[1:]).permute(0, 2, 3, 1, 4, 5)
    return windows.depth(3).fold(slabs, (batch, channels, *sizes)).contiguous()
