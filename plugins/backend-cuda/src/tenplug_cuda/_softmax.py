"""Softmax and cross-entropy: see kernels/softmax.cuh."""

from __future__ import annotations

import math

from tenplug.plugin import Call, Prepared
from tenplug_cuda._elementwise import formula
from tenplug_cuda._indexing import index_rule
from tenplug_cuda._nest import Rows, lanes, rows
from tenplug_cuda._recipe import Recipe, View

_VECTORS_PER_THREAD = 4


def rows_of(x: View) -> Rows:
    """Return the rows along the last axis of a contiguous tensor."""
    return rows(math.prod(x.shape[:-1]), x.shape[-1], _VECTORS_PER_THREAD * lanes(x.dtype))


def softmax(call: Call) -> Prepared:
    """Prepare softmax or its logarithm, forward or backward."""
    recipe = Recipe(call)
    views = list(map(recipe.lay_out, recipe.views))
    name, logarithm = call.op.removeprefix("log_"), call.op.startswith("log_")
    body, each = f"{formula(name)}<{views[0].dtype}, {str(logarithm).lower()}>", rows_of(views[0])
    recipe.kernel(body, each.blocks, each, [view.at for view in views])
    return recipe.finish()


def cross_entropy(call: Call) -> Prepared:
    """Prepare it, or its backward op."""
    recipe = Recipe(call)
    *grad, logits, target, out = map(recipe.lay_out, recipe.views)
    each = rows_of(logits)
    targets = index_rule(each.width, "cross_entropy"), call.attrs["ignore_index"], target.at
    tensors = [view.at for view in (*grad, logits, out)]
    recipe.kernel(f"{formula(call.op)}<{logits.dtype}>", each.blocks, each, targets, tensors)
    return recipe.finish()
