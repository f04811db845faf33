"""One kernel for a chain of elementwise ops, or for a product and what cuBLASLt can do after it."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence

from tenplug.plugin import DTYPES, Call, DType, Node, Prepared, Subgraph, Value
from tenplug_cuda import _cublas
from tenplug_cuda._elementwise import apply, formula
from tenplug_cuda._recipe import MOST_ARGUMENTS, Recipe, Shape, View, is_half, widened
from tenplug_cuda._tables import ACTIVATIONS, ELEMENTWISE

_FORMULAS = {
    **{op: formula(op) for op in (*ELEMENTWISE, *ACTIVATIONS)},
    **dict.fromkeys(("copy", "cast"), "Identity"),
}


def prepare(subgraph: Subgraph) -> Prepared | None:
    """Return one launch for the subgraph, or None to have it run in parts."""
    graph = subgraph.graph
    values = [value for node in graph.nodes for value in (*node.reads, *node.results)]
    if graph.outputs != (graph.nodes[-1].out,) or any(value.dtype.complex for value in values):
        return None
    if not 0 < len(graph.inputs) <= MOST_ARGUMENTS - 2:  # The output and the scratch count too.
        return None
    # Like a copy, the launch takes only its inputs and its output.
    call = Call("copy", subgraph.device, subgraph.inputs, subgraph.outputs, {}, subgraph.modes)
    recipe = Recipe(call)
    *inputs, out = recipe.views
    add = _product if graph.nodes[0].op in ("matmul", "linear") else _chain
    done = add(recipe, graph.nodes, dict(zip(graph.inputs, inputs, strict=True)), out)
    return recipe.finish() if done else None


def _stretched(x: View, shape: Shape) -> View:
    strides = [0 if size == 1 else step for size, step in zip(x.shape, x.strides, strict=True)]
    return x.over(shape, [0] * (len(shape) - len(strides)) + strides)


def _chain(recipe: Recipe, nodes: Sequence[Node], views: Mapping[Value, View], out: View) -> bool:
    """Add a map whose formula is all of `nodes`: see kernels/chain.cuh."""
    if any(node.op not in _FORMULAS for node in nodes):
        return False
    # The first input sets how many elements a thread takes, so it should be a whole one.
    inputs = sorted(views, key=lambda value: value.shape != out.shape)
    numbers, terms = {value: i for i, value in enumerate(inputs)}, []

    def define(term: str) -> int:
        terms.append(term)
        return len(inputs) + len(terms) - 1

    for node in nodes:
        operands = [
            numbers[x] if isinstance(x, Value) else define(_constant(_dtype_at(node, position), x))
            for position, x in enumerate(node.inputs)
        ]
        arguments = ", ".join(map(str, (_FORMULAS[node.op], node.out.dtype, *operands)))
        numbers[node.out] = define(f"Term<{arguments}>")
    stretched = (_stretched(views[value], out.shape) for value in inputs)
    apply(recipe, f"Chain<{', '.join(terms)}>", out, *stretched)
    return True


def _dtype_at(node: Node, position: int) -> DType:
    """Return the dtype in which a node reads a number."""
    if node.op == "where":
        return widened(node.out.dtype) if position else DTYPES["bool"]
    return widened((*node.reads, node.out)[0].dtype)


def _constant(dtype: DType, number: float) -> str:
    if dtype.floating:
        real = (ctypes.c_double if dtype.itemsize == 8 else ctypes.c_float)(number)
        bits = int.from_bytes(bytes(real), "little")
    else:
        bits = int(number) % 2**64
    return f"Constant<{dtype}, {bits:#x}>"


def _product(recipe: Recipe, nodes: Sequence[Node], views: Mapping[Value, View], out: View) -> bool:
    """Add a product with a bias, a GELU or both.

    The library's ReLU may lose a NaN, and its GELU is only as accurate as half precision needs.
    """
    head, *tail = nodes
    a, b, *bias = (views[value] for value in head.reads)
    if tail and tail[0].op == "add" and not bias:
        bias = [views[x] for x in tail[0].reads if x in views and x.shape == out.shape[-1:]]
        if not bias:
            return False
        del tail[0]
    gelu = [node.op for node in tail] == ["gelu_tanh"] and is_half(out.dtype)
    if len(nodes) == 1 or (tail and not gelu):
        return False
    if head.op == "linear":
        b = b.transposed()
    a, b = (_stretched(x, (*out.shape[:-2], *x.shape[-2:])) for x in (a, b))
    out, vector = recipe.lay_out(out), bias[0] if bias else None
    return _cublas.multiply(recipe, a, b, out, vector, "gelu_tanh" if gelu else None)
