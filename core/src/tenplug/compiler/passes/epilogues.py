"""The bias, activation and residual after a product, done while its result is still in cache."""

from __future__ import annotations

from tenplug.plugin import Graph, Node, Value
from tenplug.runtime._nodes import PRODUCTS, fused, is_elementwise, readers, steady


def fuse_epilogues(graph: Graph) -> Graph:
    """Fuse a product or convolution with the elementwise node or chain that alone reads it."""
    read_by, constant = readers(graph), steady(graph)
    heads: dict[Value, Node] = {}  # By the output of the epilogue. Of several, the last is taken.
    for node in graph.nodes:
        if node.op in PRODUCTS and node.out not in constant and len(read_by[node.out]) == 1:
            (tail,) = read_by[node.out]
            if tail and is_elementwise(tail) and tail.out.shape == node.out.shape:
                heads[tail.out] = node
    moved = {head.out for head in heads.values()}
    nodes = [
        fused([heads[node.out], node], [node.out]) if node.out in heads else node
        for node in graph.nodes
        if node.out not in moved
    ]
    return graph._replace(nodes=tuple(nodes))
