"""From `Contents` to the JSON of a file. `_decoding` is the way back."""

from __future__ import annotations

import json
import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from tenplug.ops import Tensor
from tenplug.plugin import DType, Node, Span, Value
from tenplug.runtime._container import padding
from tenplug.runtime._contents import Contents
from tenplug.runtime._decoding import MAX_TEXT
from tenplug.runtime._formulas import Formula
from tenplug.tensor.memory import storage_of


def encode(contents: Contents) -> tuple[bytes, list[Tensor]]:
    """Return the graph part of a file, and the weights to follow it. Tied ones appear once."""
    encoder, graph = _Encoder(), contents.graph
    document: dict[str, Any] = {
        "example": dict(contents.example),
        "inputs": [{"name": n, **encoder.define(value)} for n, value in contents.inputs.items()],
        "weights": encoder.weights(contents.weights),
        "random": contents.random is not None,
    }
    for value in contents.random or ():
        encoder.define(value)
    numbers = encoder.numbers
    document |= {
        "nodes": list(map(encoder.node, graph.nodes)),
        "outputs": [
            {"name": name, "value": numbers[value]}
            for name, value in zip(contents.outputs, graph.outputs, strict=True)
        ],
        "returns": contents.returns,
        "updates": [{"old": numbers[a], "new": numbers[b]} for a, b in graph.updates.items()],
        "conditions": [
            {"holds": encoder.term(formula), "line": _printable(line)}
            for formula, line in contents.conditions
        ],
        "formulas": encoder.formulas,
    }
    return json.dumps(document, separators=(",", ":")).encode(), encoder.tensors


class _Encoder:
    """Numbers values and formulas as it meets them."""

    def __init__(self) -> None:
        self.numbers: dict[Value, int] = {}
        self.formulas: list[Any] = []
        self.tensors: list[Tensor] = []
        self._count = 0
        self._by_identity: dict[int, int] = {}
        self._by_text: dict[str, int] = {}

    def define(self, value: Value) -> dict[str, Any]:
        self.numbers[value] = self._count
        self._count += 1
        return {"dtype": value.dtype.name, "shape": self.term(value.shape)}

    def weights(self, weights: Mapping[Value, tuple[str, Tensor]]) -> list[Any]:
        entries, offset = [], 0
        stored: dict[Hashable, int] = {}
        for value, (name, x) in weights.items():
            if (x.shape, x.dtype) != (value.shape, value.dtype):
                raise ValueError(f"the weight {name} is not the {value} that the graph takes")
            if (key := (storage_of(x), x._offset, x._spec)) in stored:
                self.numbers[value] = stored[key]
                continue
            entries.append({"name": _printable(name), **self.define(value), "offset": offset})
            stored[key] = self.numbers[value]
            self.tensors.append(x)
            offset += x._spec.nbytes + padding(x._spec.nbytes)
        return entries

    def node(self, node: Node) -> dict[str, Any]:
        if node.body:
            return {"op": "fused", "body": list(map(self.node, node.body))}
        return {
            "op": node.op,
            "inputs": self.term(node.inputs),
            "scalars": self.term(node.scalars),
            "attrs": {name: self.term(each) for name, each in node.attrs.items()},
            "outputs": [value and self.define(value) for value in node.outputs],
        }

    def term(self, x: Any) -> Any:
        match x:
            case np.generic():
                return self.term(x.item())
            case float() if not math.isfinite(x):
                return {"float": "-" * (math.copysign(1, x) < 0) + str(abs(x))}
            case None | int() | float() | str():
                return x
            case complex():
                return {"complex": self.term((x.real, x.imag))}
            case Value():
                return {"value": self.numbers[x]}
            case Formula():
                return {"formula": self._formula(x)}
            case DType():
                return {"dtype": x.name}
            case Span():
                return {"span": self.term(tuple(x))}
            case tuple() | list():
                return list(map(self.term, x))
            case Mapping():
                return {"attrs": {name: self.term(each) for name, each in x.items()}}
        raise ValueError(f"a node has an argument of type {type(x).__name__}")

    def _formula(self, formula: Formula) -> int:
        if id(formula) not in self._by_identity:
            entry = [formula.op, *self.term(formula.operands)] if formula.operands else formula.op
            # Not by equality, for which 1 and 1.0 are the same.
            number = self._by_text.setdefault(repr(entry), len(self.formulas))
            if number == len(self.formulas):
                self.formulas.append(entry)
            self._by_identity[id(formula)] = number
        return self._by_identity[id(formula)]


def _printable(text: object) -> str:
    """Return text that is only ever shown, in a form that a file may hold."""
    return "".join(c if c == "\n" or c.isprintable() else " " for c in str(text)[:MAX_TEXT])
