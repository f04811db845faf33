"""Work that is done twice."""

from __future__ import annotations

from collections.abc import Hashable

from tenplug.compiler.passes.rewriting import Rewriter
from tenplug.plugin import Graph, Node, Value

FORGET = Node("forget", (), ())
"""Marks where work is repeated on purpose, to save memory. No pass but this one keeps it."""


def remove_repeats(graph: Graph) -> Graph:
    """Use the first of several nodes that apply one op to the same arguments."""
    rewriter, seen = Rewriter(graph), dict[Hashable, Node]()
    for node in rewriter:
        if node is FORGET:
            seen.clear()
            continue
        # Two uninitialised tensors are about to be written to, so sharing one would cost a copy.
        first = node if node.op == "empty" else seen.setdefault(_key(node), node)
        if first is node:
            rewriter.keep(node)
        for old, new in zip(node.results, first.results, strict=True):
            if old is not new:
                rewriter.replace(old, new)
    return rewriter.finish()


def _key(node: Node) -> Hashable:
    # As text, since 1, 1.0 and True are equal, and so are 0.0 and -0.0.
    arguments = [x if type(x) is Value else repr(x) for x in (*node.inputs, *node.scalars)]
    return node.op, *arguments, repr(node.attrs)
