"""Chains of elementwise ops, which need only one trip through memory."""

from __future__ import annotations

from tenplug.plugin import Graph, Node, Value
from tenplug.runtime._nodes import fused, is_elementwise, readers, steady

MAX_INPUTS, MAX_NODES = 12, 48
"""A fused kernel keeps its operands in registers or in the nearest cache, so there must be few."""


class _Chain:
    def __init__(self, end: Node) -> None:
        self.end, self.nodes, self.inputs = end, [end], set(end.reads)

    def take(self, node: Node) -> bool:
        inputs = self.inputs - {node.out} | set(node.reads)
        if node.out.shape != self.end.out.shape:  # It would be computed again for each repeat.
            return False
        if len(inputs) > MAX_INPUTS or len(self.nodes) == MAX_NODES:
            return False
        self.nodes.append(node)
        self.inputs = inputs
        return True


def fuse_chains(graph: Graph) -> Graph:
    """Fuse each elementwise node into the chain that alone reads its result."""
    read_by, constant = readers(graph), steady(graph)
    chains: dict[Value | None, _Chain] = {}
    for node in reversed(graph.nodes):
        if is_elementwise(node) and node.out not in constant:
            chain, *others = {chains.get(user and user.out) for user in read_by[node.out]} or {None}
            joins = chain is not None and not others and chain.take(node)
            chains[node.out] = chain if chain and joins else _Chain(node)
    nodes = []
    for node in graph.nodes:
        chain = chains.get(node.out)
        if chain is None or len(chain.nodes) == 1:
            nodes.append(node)
        elif node is chain.end:
            nodes.append(fused(chain.nodes[::-1], [node.out]))
    return graph._replace(nodes=tuple(nodes))
