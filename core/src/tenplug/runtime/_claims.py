"""Gathering the nodes that a backend claims into as few regions as their order allows."""

from __future__ import annotations

import itertools

from tenplug.plugin import Graph, Graphs, Node, Value
from tenplug.runtime._nodes import CALL, fused


def partition(graph: Graph, graphs: Graphs) -> Graph:
    """Return the graph with each claimed region as one fused node."""
    if type(graphs).claims is Graphs.claims:
        return graph
    # Even phases are the core's and odd ones the backend's. A node runs in the first that can.
    phases: dict[Value, int] = {}
    placed: list[tuple[int, Node]] = []
    for whole in graph.nodes:
        parts = [(node, _claimed(graphs, node)) for node in whole.body or (whole,)]
        for node, claimed in parts if any(claimed for _, claimed in parts) else [(whole, False)]:
            phase = max([phases.get(value, 0) for value in node.reads], default=0)
            phase += phase % 2 != claimed
            phases.update(dict.fromkeys(node.results, phase))
            placed.append((phase, node))
    placed.sort(key=lambda entry: entry[0])

    leaving = set(graph.needed)
    leaving.update(v for phase, node in placed for v in node.reads if phases.get(v) != phase)
    nodes: list[Node] = []
    for phase, entries in itertools.groupby(placed, key=lambda entry: entry[0]):
        region = [node for _, node in entries]
        results = [value for node in region for value in node.results if value in leaving]
        nodes += [fused(region, results)] if phase % 2 else region
    return graph._replace(nodes=tuple(nodes))


def _claimed(graphs: Graphs, node: Node) -> bool:
    filled = all(0 not in value.shape for value in (*node.reads, *node.results))
    return filled and node.op != CALL and graphs.claims(node)
