"""Layer, RMS and batch normalisation: see kernels/layer_norm.cuh and batch_norm.cuh."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tenplug.plugin import Call, Prepared
from tenplug_cuda._elementwise import apply, zeros_like
from tenplug_cuda._nest import counter
from tenplug_cuda._recipe import Field, Recipe, View, widened
from tenplug_cuda._reductions import Reducer, reduce
from tenplug_cuda._softmax import rows_of


def _addresses(views: Iterable[View | None]) -> Field:
    return [view and view.at for view in views]


def _contiguous(call: Call) -> Recipe:
    recipe = Recipe(call)
    for view in recipe.views:
        recipe.lay_out(view)
    return recipe


def layer_norm(call: Call) -> Prepared:
    """Prepare it, or RMS normalisation."""
    recipe = _contiguous(call)
    inputs, outputs = recipe.inputs, recipe.outputs
    if call.op == "rms_norm":
        inputs, outputs = [*inputs, None], [outputs[0], None, outputs[1]]
    x = recipe.views[0]
    each, tensors = rows_of(x), _addresses([*inputs, *outputs])
    recipe.kernel(f"LayerNorm<{x.dtype}>", each.blocks, each, recipe.scalars, tensors)
    return recipe.finish()


def layer_norm_backward(call: Call) -> Prepared:
    """Prepare it, or the backward op of RMS normalisation."""
    recipe = _contiguous(call)
    inputs, outputs = recipe.inputs, recipe.outputs
    if call.op == "rms_norm_backward":
        inputs, outputs = [*inputs[:3], None, inputs[3]], [*outputs, None]
    (grad, x, _, mean, rstd), (grad_x, *affine) = inputs, outputs
    assert grad and x and rstd
    each = rows_of(x)
    if grad_x:
        tensors = _addresses([*inputs, grad_x])
        recipe.kernel(f"LayerNormBackward<{x.dtype}>", each.blocks, each, tensors)
    if any(affine):
        shape = each.number, each.width
        rstd = rstd.over(shape, (1, 0))
        mean = mean.over(shape, (1, 0)) if mean else zeros_like(rstd)
        grad, x = (view.over(shape, (each.width, 1)) for view in (grad, x))
        sums = Reducer(f"AffineGradients<{x.dtype}>", 2 * rstd.dtype.itemsize, _addresses(affine))
        reduce(recipe, sums, [0], grad, x, mean, rstd)
    return recipe.finish()


class _Channels:
    """What both directions of batch normalisation share. Images keep their channels' place."""

    def __init__(self, call: Call, image: int) -> None:
        self.recipe = recipe = Recipe(call)
        self.x = x = recipe.views[image]
        self.others = [axis for axis in range(len(x.shape)) if axis != 1]
        self.order = (*self.others, 1) if x.strides[1] == 1 else None
        self.wide = widened(x.dtype)
        for view in recipe.views:
            if len(view.shape) == 1:
                recipe.lay_out(view)

    def spread(self, vector: View) -> View:
        """Return a value for each channel, broadcast over the batch."""
        return vector.over(self.x.shape, counter(len(self.x.shape), 1, vector.strides[0]))

    def coefficients(self, count: int) -> list[View]:
        return [self.recipe.temporary(self.wide, self.x.shape[1:2]) for _ in range(count)]


def batch_norm(call: Call) -> Prepared:
    channels = _Channels(call, image=0)
    recipe, x = channels.recipe, channels.x
    out, mean, variance = recipe.views[-3:]
    found = [mean, variance, *channels.coefficients(2)]
    fields = recipe.scalars, x.strides[1], _addresses([*recipe.inputs, *found])
    moments = Reducer(f"ChannelMoments<{x.dtype}>", 3 * channels.wide.itemsize, fields)
    first = channels.spread(x.over(x.shape[1:2], x.strides[1:2]))
    reduce(recipe, moments, channels.others, x, first)
    out = recipe.lay_out(out, channels.order)
    apply(recipe, "BatchNorm", out, x, *map(channels.spread, (mean, *found[2:])))
    return recipe.finish()


def batch_norm_backward(call: Call) -> Prepared:
    channels = _Channels(call, image=1)
    recipe, x = channels.recipe, channels.x
    (grad, _, weight, mean, variance), (grad_x, *affine) = recipe.inputs, recipe.outputs
    assert grad and mean
    found = channels.coefficients(3)
    count = math.prod(x.shape) // x.shape[1]
    fields = recipe.scalars, count, _addresses([weight, variance, *affine, *found])
    sums = Reducer(f"ChannelGradients<{x.dtype}>", 2 * channels.wide.itemsize, fields)
    reduce(recipe, sums, channels.others, grad, x, channels.spread(mean))
    if grad_x:
        grad_x = recipe.lay_out(grad_x, channels.order)
        apply(recipe, "BatchNormBackward", grad_x, grad, x, *map(channels.spread, (mean, *found)))
    return recipe.finish()
