"""Optimizer steps: see kernels/optimizers.cuh."""

from __future__ import annotations

from tenplug.plugin import Call, Prepared
from tenplug_cuda._elementwise import formula
from tenplug_cuda._nest import LARGE, lanes, nest
from tenplug_cuda._recipe import Recipe, ceil_div

_ITEMS_PER_THREAD = 4  # Each thread works out the step's constants for itself.


def step(call: Call) -> Prepared:
    recipe = Recipe(call)
    param, tensors = recipe.views[0], [*recipe.inputs[:-2], *recipe.outputs]
    views = [x or param for x in tensors]
    loops = nest(param.shape, [x.strides for x in views], lead=0)
    # Tensors that are laid out alike make one axis, and the smaller a nest, the more fit a batch.
    loops = loops._replace(lanes=lanes(param.dtype), usual_rank=1)
    if call.specs[0].size >= LARGE:
        loops = loops.specialised(recipe, views)
    (flag,) = call.attrs.values()
    recipe.each(
        f"{formula(call.op)}<{loops.type}, {param.dtype}>",
        ceil_div(loops.count, _ITEMS_PER_THREAD),
        loops.fields,
        [x and x.at for x in (*tensors, *recipe.inputs[-2:])],
        (recipe.scalars, int(flag)),
    )
    return recipe.finish()
