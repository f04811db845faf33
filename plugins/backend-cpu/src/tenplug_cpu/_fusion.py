"""One kernel for a chain of elementwise ops, or for a product and the chain that follows it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tenplug.plugin import (
    DTYPES,
    DType,
    Launch,
    Modes,
    Node,
    Packing,
    Prepared,
    Spec,
    Subgraph,
    Value,
)
from tenplug_cpu import _array_ops, _image_ops, _native, _nn_ops
from tenplug_cpu._launch import Layout, Shape, dense, is_half, number_dtype

_CHAINED = {"copy", "cast", *_array_ops.ELEMENTWISE, *_nn_ops.ACTIVATIONS}

_SMALLEST_EPILOGUE = 256
"""In a batch of smaller results, starting a chain on each costs more than another pass over all."""


def prepare(subgraph: Subgraph) -> Launch | Prepared | None:
    """Return one launch for the subgraph, or None where its parts do as well."""
    graph = subgraph.graph
    values = [value for node in graph.nodes for value in (*node.reads, *node.results)]
    if graph.outputs != (graph.nodes[-1].out,) or any(value.dtype.complex for value in values):
        return None
    # The output and the scratch are arguments too.
    if len(graph.inputs) + 2 > _native.MOST_ARGUMENTS:
        return None
    specs = dict(zip(graph.inputs, subgraph.inputs, strict=True))
    if graph.nodes[0].op in ("matmul", "linear", "conv2d"):
        return _product(subgraph, specs)
    if (chain := _chain(graph.nodes, graph.inputs)) is None:
        return None
    (out,) = subgraph.outputs
    operands = [_stretched(x, out.shape) for x in (*subgraph.inputs, out)]
    return _native.chained(chain, operands).launch("r" * len(specs) + "w")


def _stretched(x: Spec | Layout, shape: Shape) -> Layout:
    strides = [0 if size == 1 else step for size, step in zip(x.shape, x.strides, strict=True)]
    return Layout(x.dtype, shape, (0,) * (len(shape) - len(strides)) + tuple(strides))


def _chain(nodes: Sequence[Node], inputs: Sequence[Value]) -> _native.Chain | None:
    if len(inputs) >= _native.MOST_OPERANDS or any(node.op not in _CHAINED for node in nodes):
        return None
    nodes = list(map(_without_square, nodes))
    operands = [[_operand(node, i) for i in range(len(node.inputs))] for node in nodes]
    # Numbers go by their spelling, which unlike `==` tells 0.0 from -0.0.
    numbers = {repr(x): x for each in operands for x in each if not isinstance(x, Value)}
    names = {name: i for i, name in enumerate((*inputs, *numbers, *(node.out for node in nodes)))}
    terms = [
        (node.op, [names[x if isinstance(x, Value) else repr(x)] for x in each], node.out.dtype)
        for node, each in zip(nodes, operands, strict=True)
    ]
    return _native.Chain([value.dtype for value in inputs], list(numbers.values()), terms)


def _without_square(node: Node) -> Node:
    """Return `x ** 2` as `x * x`: the same bits, from a far cheaper loop."""
    x, exponent = node.inputs[0], node.inputs[-1]
    return (
        node._replace(op="multiply", inputs=(x, x)) if (node.op, exponent) == ("pow", 2) else node
    )


def _operand(node: Node, position: int) -> Value | tuple[DType, float]:
    """Return an input. A number comes with the dtype in which the node's loop reads it."""
    if isinstance(x := node.inputs[position], Value):
        return x
    if node.op == "where":
        dtype = node.out.dtype if position else DTYPES["bool"]
    else:
        dtype = (*node.reads, node.out)[0].dtype
    return number_dtype(dtype), float(x) if dtype.floating else int(x) % 2**64


def _product(subgraph: Subgraph, specs: Mapping[Value, Spec]) -> Prepared | None:
    graph = subgraph.graph
    head, *tail = graph.nodes
    x, weight, *bias = head.reads
    dtype = head.out.dtype
    # The product is computed where the output will be, so the two must be alike.
    if not dtype.floating or is_half(dtype) or graph.outputs[0].dtype is not dtype:
        return None
    if not all(specs[vector].contiguous for vector in bias):
        return None
    out = dense(subgraph.outputs[0], _image_ops.CHANNELS_LAST if head.op == "conv2d" else None)
    multiplication = _multiplication(head, specs[x], specs[weight], out, subgraph.modes)
    positions = {value: i for i, value in enumerate((*graph.inputs, head.out))}

    epilogue = None
    if tail:
        made = {node.out for node in tail}
        inputs = list(dict.fromkeys(v for node in tail for v in node.reads if v not in made))
        if not _takes_epilogue(head) or (chain := _chain(tail, inputs)) is None:
            return None
        operands = [*inputs, head.out]
        layouts = [_stretched(specs.get(value, out), out.shape) for value in operands]
        epilogue = _native.Epilogue(chain, layouts, [positions[value] for value in operands])

    packings: list[Packing | None] = [None] * len(specs)
    read_once = sum(node.reads.count(weight) for node in graph.nodes) == 1
    if weight in graph.constants and read_once and (packing := multiplication.packing()):
        pack, nbytes, multiplication = packing
        layout = (
            head.op,
            head.attrs.get("groups"),
            multiplication.in_panels,
            multiplication.algorithm,
        )
        packings[positions[weight]] = Packing(pack.launch("rw"), nbytes, layout)

    bias_at = positions[bias[0]] if bias else -1
    at = _native.Positions(positions[x], positions[weight], bias_at, positions[head.out])
    kernel = multiplication.kernel(at, epilogue)
    launch = kernel.launch("r" * len(specs) + ("ww" if kernel.scratch else "w"))
    return Prepared(launch, kernel.scratch, output_strides=[out.strides], packings=packings)


def _multiplication(
    node: Node, x: Spec, weight: Spec, out: Layout, modes: Modes
) -> _native.Multiplication:
    if node.op == "linear":
        return _native.linear(x, weight)
    if node.op == "conv2d":
        return _image_ops.convolution(x, weight, out, node.attrs, modes)
    a, b = (_stretched(each, (*out.shape[:-2], *each.shape[-2:])) for each in (x, weight))
    return _native.matmul(a, b, out)


def _takes_epilogue(node: Node) -> bool:
    shape = node.out.shape
    if node.op == "conv2d":
        return shape[1] > 1
    return shape[-1] > 1 and (len(shape) == 2 or math.prod(shape[-2:]) >= _SMALLEST_EPILOGUE)
