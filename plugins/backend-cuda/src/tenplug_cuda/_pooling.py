"""Pooling: see kernels/pooling.cuh. Results are channels-last if the input is."""

from __future__ import annotations

from tenplug.plugin import DTYPES, Call, Prepared
from tenplug_cuda._nest import counter, divisor, lanes, nest
from tenplug_cuda._recipe import Field, Recipe, Shape, View, double


def _order(x: View) -> Shape | None:
    return (0, 2, 3, 1) if x.strides[1] == 1 and x.shape[1] > 1 else None


def _pool(recipe: Recipe, body: str, x: View, out: View, *fields: Field) -> None:
    """Add a kernel that reads windows of `x`. `body` has a place for its nest and its dtype."""
    strides = out.strides, (*x.strides[:2], 0, 0), counter(4, 2), counter(4, 3)
    loops = nest(out.shape, strides, lead=0)
    if not any(loops.steps[2:]):
        loops = loops._replace(lanes=lanes(x.dtype))
    attrs = recipe.call.attrs
    windows = zip(
        attrs["kernel"],
        map(divisor, attrs["stride"]),
        attrs["padding"],
        attrs.get("dilation", (1, 1)),
        x.shape[2:],
        x.strides[2:],
        strict=True,
    )
    recipe.each(body.format(loops.type, x.dtype), loops.count, loops.fields, list(windows), fields)


def max_pool(call: Call) -> Prepared:
    recipe = Recipe(call)
    x, out = recipe.views
    _pool(recipe, "MaxPool<{}, {}>", x, recipe.lay_out(out, _order(x)), x.at, out.at, None)
    return recipe.finish()


def max_pool_backward(call: Call) -> Prepared:
    recipe = Recipe(call)
    grad, x, out = recipe.views
    grad, out = (recipe.lay_out(view, _order(x)) for view in (grad, out))
    winners = recipe.temporary(DTYPES["int32"], grad.shape, _order(x))
    _pool(recipe, "MaxPool<{}, {}>", x, winners, x.at, None, winners.at)
    _pool(recipe, "SumPool<{}, {}, true>", grad, out, double(1), grad.at, out.at, winners.at)
    return recipe.finish()


def sum_pool(call: Call) -> Prepared:
    """Prepare it, or its backward op."""
    recipe = Recipe(call)
    x, out = recipe.views
    body = "SumPool<{}, {}, true>" if call.op.endswith("_backward") else "SumPool<{}, {}, false>"
    _pool(recipe, body, x, recipe.lay_out(out, _order(x)), recipe.scalars, x.at, out.at, None)
    return recipe.finish()
