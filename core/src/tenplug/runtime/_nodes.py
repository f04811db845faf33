"""What the nodes of a graph mean, in terms of eager ops, and what can be said of a whole graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tenplug import ops
from tenplug.hal._device import Device
from tenplug.ops import Tensor
from tenplug.ops.views import STEPS
from tenplug.plugin import Graph, Node, Value
from tenplug.tensor.memory import dense_spec, empty, storage_of
from tenplug.tensor.op import ALL_OPS, Op
from tenplug.tensor.tape import ViewStep
from tenplug.tensor.tracing import call_with_values
from tenplug.tensor.writes import assign

OPS: dict[str, Op] = {op.name: op for op in reversed(ALL_OPS)}
"""Where two ops share a schema, they differ only in the layout of their results."""

PRODUCTS = ("matmul", "linear", "conv2d")
"""The ops that can take an epilogue. The second input of each is its weight."""

CALL = "call"
"""The op for `call_with_values`, which no backend or file sees. Its outputs are its inputs as
`function` leaves them, but the first of them only keeps such nodes in order."""

Path = Sequence[tuple[str, Mapping[str, Any]]]


def is_elementwise(node: Node) -> bool:
    """Return whether a node, fused or not, maps its inputs element by element."""
    if node.body:
        return all(map(is_elementwise, node.body))
    return node.op in OPS and OPS[node.op].schema.elementwise and bool(node.inputs)


def fused(body: Sequence[Node], outputs: Sequence[Value]) -> Node:
    """Return one node for several."""
    flat = [inner for node in body for inner in node.body or (node,)]
    made = {value for node in flat for value in node.results}
    inputs = dict.fromkeys(value for node in flat for value in node.reads if value not in made)
    return Node("fused", tuple(inputs), tuple(outputs), body=tuple(flat))


def readers(graph: Graph) -> defaultdict[Value, list[Node | None]]:
    """Return the nodes that read each value, once each, with None for the world outside."""
    found: defaultdict[Value, list[Node | None]] = defaultdict(list)
    for node in graph.nodes:
        for value in dict.fromkeys(node.reads):
            found[value].append(node)
    for value in graph.needed:
        found[value].append(None)
    return found


def steady(graph: Graph) -> set[Value]:
    """Return the values that depend on nothing but the graph's constants."""
    found = set(graph.constants)
    for node in graph.nodes:
        if found.issuperset(node.reads):
            found.update(node.results)
    return found


def view_step(op: str, attrs: Mapping[str, Any]) -> ViewStep:
    """Return the step that takes a view."""
    return STEPS[op](**attrs)


def arguments(node: Node, tensors: Mapping[Value, Tensor], device: Device) -> list[Any]:
    """Return the arguments of the node's `Op`."""
    inputs = [tensors[each] if type(each) is Value else each for each in node.inputs]
    attrs = [device if name == "device" else node.attrs[name] for name in OPS[node.op].attrs]
    return [*inputs, *node.scalars, *attrs]


def write(base: Tensor, value: Tensor, path: Path) -> None:
    """Put `value` into the region of `base` that `path` leads to."""
    views = [base]
    for step in path:
        views.append(view_step(*step).forward(views[-1]))
    assign("write", views[-1], value)
    # Which reshapes are views depends on the layout of `base`. A copy has to be carried back.
    for parent, view in reversed(list(zip(views, views[1:], strict=False))):  # noqa: RUF007
        if storage_of(view) is not storage_of(parent):
            assign("write", parent, view.reshape(parent.shape))


def evaluate(nodes: Iterable[Node], tensors: dict[Value, Tensor], device: Device) -> None:
    """Run nodes one by one under `no_grad`, and add their results to `tensors`."""
    for node in nodes:
        results: Sequence[Any]
        if node.body:
            evaluate(node.body, tensors, device)
            continue
        if node.op in STEPS:
            results = [view_step(node.op, node.attrs).forward(tensors[node.inputs[0]])]
        elif node.op == "empty":
            results = [empty(dense_spec(node.out.shape, node.out.dtype, device), device._stream())]
        elif node.op == CALL:
            results = [ops.copies.COPY(tensors[each]) for each in node.inputs]
            call_with_values(node.attrs["name"], node.attrs["function"], results[1:])
        elif node.op == "write":
            base, value = (tensors[each] for each in node.inputs)
            results = [ops.copies.COPY(base)]
            write(results[0], value, node.attrs["path"])
        else:
            results = OPS[node.op].run(arguments(node, tensors, device))
        tensors.update((v, x) for v, x in zip(node.outputs, results, strict=True) if v is not None)
