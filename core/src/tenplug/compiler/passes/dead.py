"""Work whose result nobody needs."""

from __future__ import annotations

from tenplug.plugin import Graph


def remove_dead(graph: Graph) -> Graph:
    """Drop the nodes that no output or update depends on. The inputs all stay."""
    needed, nodes = set(graph.needed), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.reads)
            nodes.append(node)
    return graph._replace(nodes=tuple(reversed(nodes)))
