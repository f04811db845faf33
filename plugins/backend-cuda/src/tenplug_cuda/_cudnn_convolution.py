"""Convolutions and their gradients through cuDNN."""

from __future__ import annotations

import math
from typing import NamedTuple

from tenplug.plugin import Call, Prepared
from tenplug_cuda import _elementwise
from tenplug_cuda._cudnn_plans import CUDNN, add_step, is_settled, problem_of
from tenplug_cuda._library_calls import LARGEST, copied, is_dense
from tenplug_cuda._recipe import ALIGNMENT, Recipe, View

_CHANNELS_LAST = (0, 2, 3, 1)
_CHANNELS_FIRST = (0, 1, 2, 3)


class Fused(NamedTuple):
    """What a graph knows of a forward convolution. cuDNN may then add the bias too.

    Attributes:
        residual: A tensor to add to the result.
        rearranged: Whether the graph should supply the weight as cuDNN reads it. That is for one
            that seldom changes, and is no other operand too.
    """

    residual: View | None
    rearranged: bool


def convolution(call: Call) -> Prepared | None:
    """Prepare any of the three ops. Each makes one of x, weight and out from the other two."""
    return recipe.finish() if convolve(recipe := Recipe(call)) else None


def convolve(recipe: Recipe, fused: Fused | None = None) -> bool:
    """Add the steps, or return False if cuDNN cannot run them."""
    call, (first, second, *bias, out) = recipe.call, recipe.views
    stride, padding, dilation = (call.attrs[name] for name in ("stride", "padding", "dilation"))
    largest = max(*(math.prod(x.shape) for x in recipe.views), *stride, *padding, *dilation)
    if largest > LARGEST or not CUDNN.load():
        return False
    # Tensor cores want channels last, but the fast kernels for float64 are channels-first.
    order = _CHANNELS_FIRST if out.dtype.itemsize == 8 else _CHANNELS_LAST
    if call.op == "conv2d_backward_weight":
        # It stays row-major like most weights, because an optimizer is fastest where the two agree.
        weight, images = out, (first.shape, second.shape)
    else:
        out = recipe.lay_out(out, order)
        weight, images = second, (first.shape, out.shape)
    # cuDNN has no epilogue without a bias, and only slow ones for groups or ragged channels.
    whole = math.gcd(*weight.shape[:2]) * out.dtype.itemsize % ALIGNMENT == 0
    adds = fused and bias and whole and call.attrs["groups"] == 1
    if fused and fused.residual and not adds:
        return False

    def fits(view: View) -> bool:
        return is_dense(view, order) and recipe.is_aligned(view)

    def readable(view: View) -> View:
        # cuDNN tells a layout by all of its strides, those of axes of size 1 too.
        return view.dense(order) if fits(view) else copied(recipe, view, order)

    if fused and fused.rearranged:
        second = recipe.lay_out(second, order)
    result = out.dense(order) if fits(out) else recipe.temporary(out.dtype, out.shape, order)
    bias = [x.over((1, *x.shape, 1, 1), (0, *x.strides, 0, 0)) for x in bias]
    addends = [*filter(None, [fused.residual]), *bias] if fused and adds else []
    views = [readable(first), readable(second), result, *map(readable, addends)]
    # A network has too many layers to compile an epilogue for each.
    settled = is_settled(call, (weight.shape, stride, padding, dilation), images)
    problem = problem_of(call, views)._replace(
        may_compile=settled and not addends,
        stride=stride,
        padding=padding,
        dilation=dilation,
    )
    if not add_step(recipe, problem, views):
        return False
    if bias and not adds:
        _elementwise.apply(recipe, "Add", out, result, bias[0].stretched(out.shape))
    elif not fits(out):
        _elementwise.copy(recipe, result, out)
    return True
