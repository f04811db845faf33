"""Convolutions and their gradients through cuDNN."""

from __future__ import annotations

from tenplug.plugin import Call, Prepared
from tenplug_cuda import _elementwise
from tenplug_cuda._cudnn_plans import CUDNN, add_step, is_settled, problem_of
from tenplug_cuda._library_calls import LARGEST, copied, is_aligned, is_dense
from tenplug_cuda._recipe import Recipe, View

_CHANNELS_LAST = (0, 2, 3, 1)
_CHANNELS_FIRST = (0, 1, 2, 3)


def convolution(call: Call) -> Prepared | None:
    """Prepare any of the three ops. Each makes one of x, weight and out from the other two."""
    stride, padding, dilation = (call.attrs[name] for name in ("stride", "padding", "dilation"))
    largest = max(*(spec.size for spec in call.specs), *stride, *padding, *dilation)
    if largest > LARGEST or not CUDNN.load():
        return None
    recipe = Recipe(call)
    first, second, *bias, out = recipe.views
    # Tensor cores want channels last, but the fast kernels for float64 are channels-first.
    order = _CHANNELS_FIRST if out.dtype.itemsize == 8 else _CHANNELS_LAST
    if call.op == "conv2d_backward_weight":
        # It stays row-major like most weights, because an optimizer is fastest where the two agree.
        weight, images = out, (first.shape, second.shape)
    else:
        out = recipe.lay_out(out, order)
        weight, images = second, (first.shape, out.shape)

    def fits(view: View) -> bool:
        return is_dense(view, order) and is_aligned(recipe, view)

    # cuDNN tells a layout by all of its strides, those of axes of size 1 too.
    views = [x.dense(order) if fits(x) else copied(recipe, x, order) for x in (first, second)]
    result = out.dense(order) if fits(out) else recipe.temporary(out.dtype, out.shape, order)
    views.append(result)
    settled = is_settled(call, (weight.shape, stride, padding, dilation), images)
    problem = problem_of(call, views)._replace(
        may_compile=settled, stride=stride, padding=padding, dilation=dilation
    )
    if not add_step(recipe, problem, views):
        return None
    if bias:
        per_channel = bias[0].over(out.shape, (0, *bias[0].strides, 0, 0))
        _elementwise.apply(recipe, "Add", out, result, per_channel)
    elif not fits(out):
        _elementwise.copy(recipe, result, out)
    return recipe.finish()
