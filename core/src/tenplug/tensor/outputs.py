"""Gradients for ops with several differentiable outputs, such as the factors of a matrix.

A node has one output. A gradient is a sum of one term per output, so each gets a node of its own,
and an output that nobody uses costs nothing.
"""

from __future__ import annotations

from typing import Any

from tenplug.hal._context import current
from tenplug.plugin import Schema
from tenplug.tensor.gradient import Gradient, GradientFunction
from tenplug.tensor.memory import detach
from tenplug.tensor.op import Op
from tenplug.tensor.routes import Outputs
from tenplug.tensor.tape import Node, edge_of
from tenplug.tensor.tensor import Tensor


class _Term(Gradient):
    """The part of the input's gradient that comes through one output."""

    def __init__(self, schema: Schema, function: GradientFunction, terms: dict[str, _Term]) -> None:
        super().__init__(schema, schema.attrs, function)
        self.keeps = [(0, name, self.position[name]) for name in schema.outputs]
        self.terms = terms

    def _value(self, node: Node, name: str) -> Any:
        value = super()._value(node, name)
        if current().grad and (term := self.terms.get(name)):
            # Another output gets a new node, since nodes that kept each other would form a cycle.
            value._node = node if term is self else Node(term, node.inputs, node.edges, node.saved)
        return value


class Factorization:
    """An op of one input, with a gradient function for each output. Each may ask for any."""

    def __init__(self, op: Op, **gradients: GradientFunction) -> None:
        self.op = op
        self.terms: dict[str, _Term] = {}
        for name in op.schema.outputs:
            self.terms[name] = _Term(op.schema, gradients[name], self.terms)

    def __call__(self, x: Tensor, *attrs: Any) -> Outputs:
        """Return all outputs, each recorded for autograd."""
        outputs = self.op.apply(detach(x), *attrs)
        if current().grad and (edge := edge_of(x)):
            for out, term in zip(outputs, self.terms.values(), strict=True):
                out._node = term.record((x._spec,), (edge,), (x, *attrs), outputs)
        return outputs
