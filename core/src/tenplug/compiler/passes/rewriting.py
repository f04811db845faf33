"""Building a graph from another, node by node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tenplug.plugin import DType, Graph, Node, Value
from tenplug.plugin._spec import Shape


class Rewriter:
    """Iterate over it for the old nodes, with their inputs replaced; `keep` or `replace` each.

    Attributes:
        producers: The new node that makes each value.
    """

    def __init__(self, graph: Graph) -> None:
        self.producers: dict[Value, Node] = {}
        self._graph = graph
        self._nodes: list[Node] = []
        self._replaced: dict[Value, Value] = {}

    def __iter__(self) -> Iterator[Node]:
        replaced = self._replaced
        for node in self._graph.nodes:
            if not replaced.keys().isdisjoint(node.reads):
                inputs = [replaced.get(x, x) if type(x) is Value else x for x in node.inputs]
                node = node._replace(inputs=tuple(inputs))
            yield node

    def keep(self, node: Node) -> None:
        self._nodes.append(node)
        self.producers.update(dict.fromkeys(node.results, node))

    def replace(self, old: Value, new: Value) -> None:
        self._replaced[old] = new

    def add(
        self, op: str, inputs: tuple[Any, ...], shape: Shape, dtype: DType, **attrs: Any
    ) -> Value:
        """Return the output of a new node."""
        out = Value(shape, dtype)
        self.keep(Node(op, inputs, (out,), attrs=attrs))
        return out

    def reshaped(self, x: Value, shape: Shape) -> Value:
        if x.shape == shape:
            return x
        out = Value(shape, x.dtype)
        self.keep(Node("reshape", (x,), (out,), attrs={"shape": shape}))
        return out

    def made_by(self, value: Any, *ops: str) -> Node | None:
        """Return the node that makes `value`, if it is one of `ops`."""
        node = self.producers.get(value) if type(value) is Value else None
        return node if node is not None and node.op in ops else None

    def finish(self) -> Graph:
        graph, replaced = self._graph, self._replaced
        updates = {old: replaced.get(new, new) for old, new in graph.updates.items()}
        return graph._replace(
            nodes=tuple(self._nodes),
            outputs=tuple([replaced.get(value, value) for value in graph.outputs]),
            updates=updates,
        )
