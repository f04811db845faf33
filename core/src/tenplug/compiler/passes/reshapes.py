"""Reshapes that stand between a product and its epilogue.

A layer multiplies the rows of a batch as one matrix, and then gives them back their shape.
"""

from __future__ import annotations

from typing import Any

from tenplug.compiler.passes.rewriting import Rewriter
from tenplug.plugin import Graph, Node, Value
from tenplug.plugin._spec import Shape
from tenplug.runtime._nodes import is_elementwise


def sink_reshapes(graph: Graph) -> Graph:
    """Do elementwise work on a reshaped product in the product's own shape, and reshape after."""
    rewriter, rows = Rewriter(graph), set[Value]()
    for node in rewriter:
        if node.op in ("matmul", "linear"):
            rows.add(node.out)
        shape = _shape_of_product(rewriter, node, rows)
        if shape is None:
            rewriter.keep(node)
            continue
        inputs = [rewriter.reshaped(x, shape) if _whole(x, node) else x for x in node.inputs]
        rows.add(out := Value(shape, node.out.dtype))
        rewriter.keep(node._replace(inputs=tuple(inputs), outputs=(out,)))
        rewriter.replace(node.out, rewriter.reshaped(out, node.out.shape))
    return rewriter.finish()


def _whole(x: Any, node: Node) -> bool:
    return type(x) is Value and x.shape == node.out.shape


def _shape_of_product(rewriter: Rewriter, node: Node, rows: set[Value]) -> Shape | None:
    if not is_elementwise(node) or len(node.out.shape) < 2:
        return None
    # The reshape of a broadcast would be a copy, but a vector fits the rows in either shape.
    if any(len(x.shape) > 1 and not _whole(x, node) for x in node.reads):
        return None
    if any(rewriter.made_by(x, "broadcast", "permute") for x in node.reads):
        return None
    for x in node.reads:
        if (view := rewriter.made_by(x, "reshape")) and _whole(x, node):
            source: Value = view.inputs[0]
            if source in rows and source.shape[-1] == x.shape[-1]:
                return source.shape
    return None
