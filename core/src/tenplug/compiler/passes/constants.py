"""What is known before the graph runs: filled tensors, and ops that change nothing.

Other work on constants is left in the graph. The runtime does it once, and again if they change.
"""

from __future__ import annotations

from typing import Any

from tenplug.compiler.passes.rewriting import Rewriter
from tenplug.plugin import Graph, Node, Value
from tenplug.runtime._nodes import is_elementwise
from tenplug.tensor.rules import broadcast

_NEUTRAL = {"multiply": (0, 1), "divide": (1,), "pow": (1,)}
"""The inputs that may be 1 without effect. Adding 0 is not here: it turns -0.0 into 0.0."""


def fold_constants(graph: Graph) -> Graph:
    """Hand filled tensors to elementwise ops as numbers, and drop copies and needless views."""
    rewriter = Rewriter(graph)
    for node in rewriter:
        node = _joined(rewriter, _with_numbers(rewriter, node))
        if (same := _unchanged(node)) is not None:
            rewriter.replace(node.out, same)
        else:
            rewriter.keep(node)
    return rewriter.finish()


def _with_numbers(rewriter: Rewriter, node: Node) -> Node:
    if not is_elementwise(node) or node.op in ("copy", "cast"):
        return node
    for position, x in enumerate(node.inputs):
        source = x
        while view := rewriter.made_by(source, "reshape", "broadcast", "permute", "select"):
            source = view.inputs[0]
        fill = rewriter.made_by(source, "fill")
        # A number reaches a kernel as float32, without the rounding to half precision.
        if fill is None or (x.dtype.floating and x.dtype.itemsize == 2):
            continue
        inputs = (*node.inputs[:position], fill.scalars[0], *node.inputs[position + 1 :])
        rest = [each for each in inputs if type(each) is Value]
        typed = any(each.dtype is x.dtype for each in rest)
        if typed and broadcast(*[each.shape for each in rest]) == node.out.shape:
            node = node._replace(inputs=inputs)
    return node


def _joined(rewriter: Rewriter, node: Node) -> Node:
    """Return a view of a view of the same kind as one view."""
    if node.op not in ("reshape", "broadcast", "permute"):
        return node
    first = rewriter.made_by(node.inputs[0], node.op)
    if first is None:
        return node
    if node.op == "permute":
        axes = tuple([first.attrs["axes"][axis] for axis in node.attrs["axes"]])
        node = node._replace(attrs={"axes": axes})
    return node._replace(inputs=first.inputs)


def _unchanged(node: Node) -> Any:
    """Return the input that is the node's result, if there is one."""
    if node.op == "copy" or (node.op == "cast" and node.inputs[0].dtype is node.out.dtype):
        return node.inputs[0]
    if node.op in ("reshape", "broadcast") and node.inputs[0].shape == node.out.shape:
        return node.inputs[0]
    if node.op == "permute" and node.attrs["axes"] == tuple(range(len(node.out.shape))):
        return node.inputs[0]
    for position in _NEUTRAL.get(node.op, ()):
        one, other = node.inputs[position], node.inputs[1 - position]
        if type(one) in (int, float) and one == 1 and other.dtype is node.out.dtype:
            return other
    return None
