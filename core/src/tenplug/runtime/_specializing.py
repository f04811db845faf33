"""From the graph of a file to one for given sizes, in which every node has been checked."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

from tenplug.plugin import Graph, Node, Span, Value
from tenplug.plugin._errors import ShapeError, TenplugError
from tenplug.runtime._attribute_checks import is_shape, require
from tenplug.runtime._contents import Contents
from tenplug.runtime._formulas import Formula
from tenplug.runtime._node_checks import check_fused, checked
from tenplug.runtime._nodes import fused


def specialize(contents: Contents, sizes: Mapping[str, int]) -> Graph:
    """Return the graph without formulas, or raise `ShapeError` with why these sizes have none."""
    graph, sized = contents.graph, _Sizing(sizes)
    for condition, line in contents.conditions:
        if not sized.term(condition):
            raise ShapeError(f"the model needs {condition}, as assumed at {line}")
    inputs = tuple(map(sized.define, graph.inputs))
    nodes = tuple([sized.node(f"node {number}", node) for number, node in enumerate(graph.nodes)])
    updates = {sized.term(old): sized.term(new) for old, new in graph.updates.items()}
    for old, new in updates.items():
        require((old.shape, old.dtype) == (new.shape, new.dtype), f"{new} cannot replace {old}")
    constants = frozenset(map(sized.term, graph.constants))
    return Graph(inputs, nodes, sized.term(graph.outputs), constants, updates)


class _Sizing:
    def __init__(self, sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        self._known: dict[int, Any] = {}
        self._values: dict[Value, Value] = {}

    def term(self, x: Any) -> Any:
        match x:
            case Value():
                return self._values[x]
            case Formula():
                return x.value(self._sizes, self._known)
            case Span():
                return Span(*map(self.term, x))
            case tuple():
                return tuple(map(self.term, x))
            case dict():
                return {name: self.term(each) for name, each in x.items()}
        return x

    def define(self, value: Value) -> Value:
        if not is_shape(shape := self.term(value.shape)):
            raise ShapeError(f"no tensor can have the shape {reprlib.repr(shape)}")
        self._values[value] = Value(shape, value.dtype)
        return self._values[value]

    def node(self, label: str, node: Node) -> Node:
        body = [self.node(label, part) for part in node.body]
        try:
            if body:
                check_fused(whole := fused(body, body[-1].results))
                return whole
            inputs, scalars, attrs = self.term((node.inputs, node.scalars, node.attrs))
            outputs = tuple([value and self.define(value) for value in node.outputs])
            return _runnable(checked(Node(node.op, inputs, outputs, scalars, attrs)))
        except (TenplugError, IndexError, OverflowError) as error:
            raise ShapeError(f"{label} ({node.op}): {str(error).rstrip('.')}") from None


def _runnable(node: Node) -> Node:
    """Return a node with the same meaning that holds no surprise for the runtime."""
    if node.op == "empty":  # Or a file could hand out whatever the process had in that memory.
        return checked(node._replace(op="fill", scalars=(0,)))
    filled = tuple([x for x in node.reads if 0 not in x.shape])
    if not filled or len(filled) == len(node.reads):
        return node
    # An op with an empty input gives zeros, so the public functions go round these.
    if node.op == "concat":
        return node._replace(inputs=filled)
    if node.op.startswith("scatter"):
        return Node("copy", node.inputs[:1], node.outputs)
    if node.op == "linear" and node.inputs[2] in filled and 0 not in node.out.shape:
        return Node("broadcast", node.inputs[2:], node.outputs, attrs={"shape": node.out.shape})
    return node
