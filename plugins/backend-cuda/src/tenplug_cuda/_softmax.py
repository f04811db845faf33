"""Softmax and cross-entropy: see kernels/softmax.cuh."""

from __future__ import annotations

from tenplug_cuda._elementwise import formula
from tenplug_cuda._indexing import index_rule
from tenplug_cuda._nest import held_rows
from tenplug_cuda._recipe import Recipe


def softmax(recipe: Recipe) -> None:
    """Add softmax or its logarithm, forward or backward."""
    op, views = recipe.call.op, list(map(recipe.lay_out, recipe.views))
    name, logarithm = formula(op.removeprefix("log_")), str(op.startswith("log_")).lower()
    each = held_rows(recipe, views[0])
    body = f"{name}<{each.type}, {views[0].dtype}, {logarithm}>"
    recipe.kernel(body, each.blocks, each.fields, [view.at for view in views])


def cross_entropy(recipe: Recipe) -> None:
    """Add it, or its backward op."""
    *grad, logits, target, out = map(recipe.lay_out, recipe.views)
    each, tensors = held_rows(recipe, logits), (*grad, logits, out)
    targets = index_rule(each.width, "cross_entropy"), recipe.call.attrs["ignore_index"], target.at
    body = f"{formula(recipe.call.op)}<{each.type}, {', '.join(x.dtype.name for x in tensors)}>"
    recipe.kernel(body, each.blocks, each.fields, targets, [view.at for view in tensors])
