"""Batch norms in inference, which only scale and shift each channel."""

from __future__ import annotations

from typing import Any

from tenplug.compiler.passes.rewriting import Rewriter
from tenplug.plugin import Graph, Node, Value
from tenplug.runtime._nodes import readers, steady

_SHIFTS, _SCALES = ("add", "subtract"), ("multiply",)
"""Not "divide": where the divisor is zero, infinite weights would give NaN."""


def fold_batch_norms(graph: Graph) -> Graph:
    """Move constant per-channel arithmetic after a convolution or linear layer into its weights."""
    rewriter, constant = Rewriter(graph), steady(graph)
    alone = {value for value, nodes in readers(graph).items() if len(nodes) == 1}
    for node in rewriter:
        layer = _layer_before(rewriter, node, alone)
        if layer is None or not constant.issuperset([node.inputs[1], *layer.reads[1:]]):
            rewriter.keep(node)
            continue
        x, weight, bias = layer.inputs
        channels = weight.shape[:1]
        amount = rewriter.reshaped(node.inputs[1], channels)
        if node.op in _SCALES:
            column = rewriter.reshaped(amount, (*channels, *[1] * (len(weight.shape) - 1)))
            weight = rewriter.add(node.op, (weight, column), weight.shape, weight.dtype)
        if bias is not None or node.op in _SHIFTS:
            before: Any = 0.0 if bias is None else bias
            bias = rewriter.add(node.op, (before, amount), channels, weight.dtype)
        constant.update([weight] if bias is None else [weight, bias])
        rewriter.keep(layer._replace(inputs=(x, weight, bias), outputs=node.outputs))
    return rewriter.finish()


def _layer_before(rewriter: Rewriter, node: Node, alone: set[Value]) -> Node | None:
    """Return the layer whose channels alone `node` shifts or scales, if it does."""
    if node.op not in (*_SHIFTS, *_SCALES) or len(node.reads) < 2:
        return None
    x, amount = node.inputs
    # In half precision, rounding the scaled weights would cost more than the scaling does.
    if x not in alone or x.dtype.itemsize < 4 or x.shape != node.out.shape:
        return None
    per_channel = (1, *x.shape[1:2], *[1] * (len(x.shape) - 2))
    if (1,) * (len(x.shape) - len(amount.shape)) + amount.shape != per_channel:
        return None
    return rewriter.made_by(x, "conv2d", "linear")
