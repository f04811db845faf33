"""A chain of elementwise ops as the formula of one map: see kernels/chain.cuh."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from tenplug.plugin import DTYPES, DType, Node, Value
from tenplug_cuda._elementwise import apply, formula
from tenplug_cuda._recipe import Recipe, View, widened
from tenplug_cuda._tables import ACTIVATIONS, ELEMENTWISE

Views = dict[Value, View]

Start = tuple[Value, str, Sequence[View]]
"""A value that a chain computes first, with the name of its formula and that formula's inputs."""

_FORMULAS = {
    **{op: formula(op) for op in (*ELEMENTWISE, *ACTIVATIONS)},
    **dict.fromkeys(("copy", "cast"), "Identity"),
}


def has_formulas(nodes: Sequence[Node]) -> bool:
    return all(node.op in _FORMULAS for node in nodes)


def add(recipe: Recipe, nodes: Sequence[Node], views: Views, start: Start | None = None) -> None:
    """Add the map. `views` has all that the nodes read from memory, and the last one's result."""
    out = views[nodes[-1].out]
    first, name, operands = start or (None, "", ())
    made = {first, *(node.out for node in nodes)}
    read = dict.fromkeys(x for node in nodes for x in node.reads if x not in made)
    # The first input sets how many elements a thread takes, so it should be a whole one.
    inputs = sorted(read, key=lambda value: value.shape != out.shape)
    operands = [*operands, *(views[value].stretched(out.shape) for value in inputs)]
    numbers = {value: i for i, value in enumerate(inputs, len(operands) - len(inputs))}
    terms = []

    def define(term: str) -> int:
        terms.append(term)
        return len(operands) + len(terms) - 1

    def compute(value: Value, name: str, arguments: Sequence[int]) -> None:
        numbers[value] = define(f"Term<{', '.join(map(str, (name, value.dtype, *arguments)))}>")

    if first:
        compute(first, name, range(len(operands) - len(inputs)))
    for node in nodes:
        arguments = [
            numbers[x] if isinstance(x, Value) else define(_constant(_dtype_at(node, position), x))
            for position, x in enumerate(node.inputs)
        ]
        compute(node.out, _FORMULAS[node.op], arguments)
    apply(recipe, f"Chain<{', '.join(terms)}>", out, *operands)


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
