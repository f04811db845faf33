"""Layer, RMS and batch normalisation: see kernels/layer_norm.cuh and batch_norm.cuh.

The dtypes of one op's tensors may differ, where a graph has fused casts with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from tenplug.plugin import DType
from tenplug_cuda._elementwise import apply, zeros_like
from tenplug_cuda._nest import counter, held_rows
from tenplug_cuda._recipe import Field, Recipe, View, widened
from tenplug_cuda._reductions import Reducer, reduce


def _addresses(views: Iterable[View | None]) -> Field:
    return [view and view.at for view in views]


def _dtype_of(vectors: Sequence[View | None], otherwise: View) -> DType:
    return next(filter(None, vectors), otherwise).dtype


def _make_contiguous(recipe: Recipe) -> None:
    for view in recipe.views:
        recipe.lay_out(view)


def layer_norm(recipe: Recipe) -> None:
    """Add it, or RMS normalisation."""
    _make_contiguous(recipe)
    inputs, outputs = recipe.inputs, recipe.outputs
    if recipe.call.op == "rms_norm":
        inputs, outputs = [*inputs, None], [outputs[0], None, outputs[1]]
    (x, *affine), out = inputs, outputs[0]
    assert x and out
    each = held_rows(recipe, x)
    body = f"LayerNorm<{each.type}, {_dtype_of(affine, x)}, {x.dtype}, {out.dtype}>"
    recipe.kernel(body, each.blocks, each.fields, recipe.scalars, _addresses([*inputs, *outputs]))


def layer_norm_backward(recipe: Recipe, others: View | None = None) -> None:
    """Add it, or the backward op of RMS normalisation.

    Args:
        others: An aligned and contiguous tensor of the op's dtype, to add to the input's gradient.
    """
    _make_contiguous(recipe)
    inputs, outputs = recipe.inputs, recipe.outputs
    if recipe.call.op == "rms_norm_backward":
        inputs, outputs = [*inputs[:3], None, inputs[3]], [*outputs, None]
    (grad, x, weight, mean, rstd), (grad_x, *affine) = inputs, outputs
    assert grad and x and rstd
    each, dtype = held_rows(recipe, x), _dtype_of([weight, others, *affine], grad_x or rstd)
    if grad_x:
        body = f"LayerNormBackward<{each.type}, {dtype}, {grad.dtype}, {x.dtype}, {grad_x.dtype}>"
        recipe.kernel(body, each.blocks, each.fields, _addresses([*inputs, others, grad_x]))
    if any(affine):
        shape = each.number, each.width
        rstd = rstd.over(shape, (1, 0))
        mean = mean.over(shape, (1, 0)) if mean else zeros_like(rstd)
        x, grad = (view.over(shape, (each.width, 1)) for view in (x, grad))
        sums = Reducer(f"AffineGradients<{dtype}>", 2 * rstd.dtype.itemsize, _addresses(affine))
        reduce(recipe, sums, [0], x, grad, mean, rstd)


class _Channels:
    """What both directions of batch normalisation share. Images keep their channels' place."""

    def __init__(self, recipe: Recipe, x: View) -> None:
        self.recipe, self.x = recipe, x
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


def batch_norm(recipe: Recipe, finish: Callable[..., None] = apply) -> None:
    """Add it. `finish` adds the last step, as `apply` does."""
    x = recipe.views[0]
    channels = _Channels(recipe, x)
    out, mean, variance = recipe.views[-3:]
    found = [mean, variance, *channels.coefficients(2)]
    fields = recipe.scalars, x.strides[1], _addresses([*recipe.inputs, *found])
    name = f"ChannelMoments<{x.dtype}, {_dtype_of(recipe.inputs[1:], x)}>"
    first = channels.spread(x.over(x.shape[1:2], x.strides[1:2]))
    reduce(recipe, Reducer(name, 3 * channels.wide.itemsize, fields), channels.others, x, first)
    out = recipe.lay_out(out, channels.order)
    finish(recipe, "BatchNorm", out, x, *map(channels.spread, (mean, *found[2:])))


def batch_norm_backward(recipe: Recipe, finish: Callable[..., None] = apply) -> None:
    """Add it. `finish` adds the last step, as `apply` does."""
    x = recipe.views[1]
    channels = _Channels(recipe, x)
    (grad, _, weight, mean, variance), (grad_x, *affine) = recipe.inputs, recipe.outputs
    assert grad and mean
    found = channels.coefficients(3)
    count = math.prod(x.shape) // x.shape[1]
    fields = recipe.scalars, count, _addresses([weight, variance, *affine, *found])
    name = f"ChannelGradients<{_dtype_of([weight, *affine], x)}>"
    sums = Reducer(name, 2 * channels.wide.itemsize, fields)
    reduce(recipe, sums, channels.others, x, grad, channels.spread(mean))
    if grad_x:
        grad_x = recipe.lay_out(grad_x, channels.order)
        spread = map(channels.spread, (mean, *found))
        finish(recipe, "BatchNormBackward", grad_x, x, grad, *spread)
