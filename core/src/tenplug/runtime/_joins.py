"""Joining norms and losses with their neighbours, for a backend that names them in `Graphs.joins`.

Under autocast such an op stands between casts, which cost more memory traffic than it does itself.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from tenplug.plugin import Graph, Node, Value
from tenplug.plugin._dtypes import bfloat16, float16, float32
from tenplug.runtime._nodes import fused, is_elementwise, readers


def join(graph: Graph, ops: Collection[str]) -> Graph:
    """Return the graph with each of `ops` fused with the casts before it and the chain after it."""
    if not any(node.op in ops for node in graph.nodes):
        return graph
    nodes = list(_Joiner(graph._replace(nodes=tuple(_casts_apart(graph.nodes)))).nodes(ops))
    ordered = _in_order(nodes)
    if len(ordered) < len(nodes):  # A chain needs the statistics of the op that it has joined.
        return graph
    return graph._replace(nodes=tuple(_without_spare_casts(ordered, graph.needed)))


def parted(node: Node, ops: Collection[str]) -> list[Node]:
    """Return what runs in place of a fused node that the backend declines.

    One of `ops` keeps the casts before it, and the chain after it stays a chain.
    """
    cut = next((i for i, part in enumerate(node.body[:-1], 1) if part.op in ops), None)
    if cut is None:
        return list(node.body)
    first, rest = node.body[:cut], node.body[cut:]
    crossing = {*node.results, *first[-1].results, *(x for part in rest for x in part.reads)}
    return [_as_one(first, crossing), _as_one(rest, node.results)]


def _as_one(nodes: Sequence[Node], wanted: Collection[Value]) -> Node:
    outputs = [value for node in nodes for value in node.results if value in wanted]
    return fused(nodes, outputs) if len(nodes) > 1 else nodes[0]


def _widens(node: Node) -> bool:
    narrow = node.op == "cast" and node.inputs[0].dtype in (float16, bfloat16)
    return narrow and node.out.dtype is float32


def _casts_apart(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the nodes, but a product and its widening cast one by one."""
    for node in nodes:
        apart = len(node.body) == 2 and _widens(node.body[1]) and not is_elementwise(node)
        yield from node.body if apart else [node]


def _reshape(x: Value, out: Value) -> Node:
    return Node("reshape", (x,), (out,), attrs={"shape": out.shape})


class _Joiner:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._read_by = graph, readers(graph)
        self._makers = {value: node for node in graph.nodes for value in node.results}
        self._taken: set[Value] = set()  # The results of chains that have joined an earlier op.

    def nodes(self, ops: Collection[str]) -> Iterator[Node]:
        """Yield the new nodes. Some are not needed, and some come before what they read."""
        for node in self._graph.nodes:
            if node.op in ops:
                yield from self._joined(node)
            elif self._taken.isdisjoint(node.results):
                yield node

    def _joined(self, head: Node) -> Iterator[Node]:
        body, inputs, outputs = [], list(head.inputs), head.results
        # A weight must keep the dtype of its bias and its gradient, so no vector is narrowed.
        largest = max(2, *(len(x.shape) for x in head.reads))
        for i, x in enumerate(inputs):
            if x and len(x.shape) == largest and (narrow := self._before_widening(x)):
                if narrow.shape != x.shape:
                    yield _reshape(narrow, narrow := Value(x.shape, narrow.dtype))
                # The forward and the backward op share a cast, so each gets a new one.
                inputs[i] = Value(x.shape, x.dtype)
                body.append(Node("cast", (narrow,), (inputs[i],), attrs={"dtype": x.dtype}))
        body.append(head._replace(inputs=tuple(inputs)))

        after = []
        if tail := self._tail(head):
            self._taken.add(tail.out)
            if head.out not in tail.reads:  # It is a cast, behind reshapes.
                early = Value(head.out.shape, tail.out.dtype)
                after.append(_reshape(early, tail.out))
                tail = tail._replace(inputs=(head.out,), outputs=(early,))
            body.append(tail)
            outputs = [tail.out, *outputs[1:]]
        yield fused(body, outputs) if len(body) > 1 else head
        yield from after

    def _before_widening(self, x: Value) -> Value | None:
        maker = self._makers.get(x)
        while maker and maker.op == "reshape":
            maker = self._makers.get(maker.inputs[0])
        return maker.inputs[0] if maker and _widens(maker) else None

    def _only_reader(self, value: Value) -> Node | None:
        return self._read_by[value][0] if len(self._read_by[value]) == 1 else None

    def _tail(self, head: Node) -> Node | None:
        """Return the elementwise node or chain that can run together with `head`."""
        tail = direct = head.outputs[0] and self._only_reader(head.out)
        while tail and tail.op == "reshape":
            tail = self._only_reader(tail.out)
        if not tail or not is_elementwise(tail) or tail.out in self._taken:
            return None
        if _widens(tail):  # The next op may read through it, and then needs the narrow result.
            return None
        fits = tail.out.shape == head.out.shape if tail is direct else tail.op == "cast"
        return tail if fits else None


def _in_order(nodes: Iterable[Node]) -> list[Node]:
    """Return the nodes with each put off until what it reads is made, which may be never."""
    given = list(nodes)
    unmade = {value for node in given for value in node.results}
    waiting: dict[Value, list[Node]] = {}
    ordered = []
    for first in given:
        for node in (ready := [first]):
            if missing := next((x for x in node.reads if x in unmade), None):
                waiting.setdefault(missing, []).append(node)
                continue
            ordered.append(node)
            unmade.difference_update(node.results)
            ready += [each for value in node.results for each in waiting.pop(value, ())]
    return ordered


def _without_spare_casts(nodes: list[Node], outputs: Iterable[Value]) -> list[Node]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if node.op not in ("cast", "reshape") or node.out in needed:
            needed.update(node.reads)
            kept.append(node)
    return kept[::-1]
