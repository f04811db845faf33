"""From the JSON of a file to `Contents`, trusting none of it.

This sees to the structure: every field has its type, and every value is defined once, before it is
read. Whether a node makes sense depends on the sizes, and is for `_specializing` to say.
"""

from __future__ import annotations

import math
import reprlib
from typing import Any, NamedTuple

from tenplug.checkpoint._header import json_object
from tenplug.plugin import DTYPES, MAX_RANK, DType, Graph, Node, Span, Value
from tenplug.plugin._dtypes import int64
from tenplug.runtime._container import padding
from tenplug.runtime._contents import Contents
from tenplug.runtime._formulas import MAX_BITS, OPERATORS, Formula
from tenplug.runtime._nodes import fused

MAX_NODES = 200_000
MAX_TEXT = 4096
MAX_NESTING = 12
"""Of the lists and objects in one argument. The deepest, a formula in a write's path, takes 7."""

MAX_FORMULA_DEPTH, MAX_FORMULA_TERMS = 128, 4096
"""Formulas share their parts, so one of 60 entries could have 2**60 terms when written out."""

_KINDS = {
    bool: "true or false",
    dict: "an object",
    int: "an integer",
    list: "a list",
    str: "a string",
}


class Stored(NamedTuple):
    """A weight, and its range of bytes among those of all weights."""

    name: str
    start: int
    end: int


class Decoded(NamedTuple):
    """Contents that lack their weights, where each of those is, and the bytes that all take."""

    contents: Contents
    weights: dict[Value, Stored]
    weights_length: int


def decode(text: bytes) -> Decoded:
    """Return what the graph part of a file holds, or raise ValueError with what is wrong."""
    example, formulas, inputs, weights, random, nodes, outputs, returns, updates, conditions = (
        _fields(
            json_object(text, "its graph"),
            "its graph",
            example=dict,
            formulas=list,
            inputs=list,
            weights=list,
            random=bool,
            nodes=list,
            outputs=list,
            returns=str,
            updates=list,
            conditions=list,
        )
    )
    decoder = _Decoder(example, formulas)
    named = decoder.inputs(inputs)
    stored, length = decoder.weights(weights)
    state = (decoder.add(Value((), int64)), decoder.add(Value((), int64))) if random else None
    given = tuple(decoder.visible.values())
    steps = tuple(map(decoder.node, nodes))
    results = decoder.outputs(outputs)
    if returns not in ("tuple", "dict") and (returns, len(results)) != ("tensor", 1):
        raise ValueError(f"{len(results)} outputs cannot be returned as {reprlib.repr(returns)}")
    written = decoder.updates(updates, {*named.values(), *(state or ())})
    graph = Graph(given, steps, tuple(results.values()), frozenset(stored), written)
    assumed = list(map(decoder.condition, conditions))
    contents = Contents(graph, named, tuple(results), returns, {}, state, assumed, example)
    return Decoded(contents, stored, length)


def _fields(entry: Any, what: str, **kinds: type) -> list[Any]:
    """Return the fields of an object, which must be just these and of these types."""
    if type(entry) is not dict or entry.keys() != kinds.keys():
        raise ValueError(f"{what} must have the fields {', '.join(kinds)} and no others")
    for name, kind in kinds.items():
        if type(entry[name]) is not kind:
            raise ValueError(f"the field {name!r} of {what} must be {_KINDS[kind]}")
    return [entry[name] for name in kinds]


def _text(text: str) -> str:
    # It is shown in messages, where a control character would be a command to the terminal.
    if len(text) > MAX_TEXT or not text.replace("\n", "").isprintable():
        raise ValueError(f"{reprlib.repr(text)} is not up to {MAX_TEXT} printable characters")
    return text


def _name(text: str, taken: Any) -> str:
    if not _text(text) or "\n" in text or text in taken:
        raise ValueError(f"the name {text!r} is empty, spans lines, or is used twice")
    return text


def _dtype(name: str) -> DType:
    if name not in DTYPES:
        raise ValueError(f"it uses the dtype {reprlib.repr(name)}, which tenplug does not have")
    return DTYPES[name]


class _Decoder:
    """Numbers values as they are defined.

    Attributes:
        visible: Those that can be read now, by number. The inner ones of a fused node are not.
    """

    def __init__(self, example: dict[str, Any], formulas: list[Any]) -> None:
        for name, size in example.items():
            if type(size) is not int or not 0 <= size < 2**60:
                raise ValueError(f"the example of the size {_text(name)!r} is no size")
        self.visible: dict[int, Value] = {}
        self._count = self._nodes = 0
        self._sizes = {_name(name, ()) for name in example}
        self._formulas: list[Formula] = []
        self._extents: dict[int, tuple[int, int]] = {}  # The depth and the terms, by `id`.
        for entry in formulas:
            self._formulas.append(self._formula(entry))

    def _formula(self, entry: Any) -> Formula:
        match entry:
            case str(name) if name in self._sizes:
                return Formula(name)
            case [str(op), a, b] if op in OPERATORS:
                formula = Formula(op, (self._number(a), self._number(b)))
            case _:
                raise ValueError(f"{reprlib.repr(entry)} is no named size and no formula")
        parts = [self._extents.get(id(each), (0, 1)) for each in formula.operands]
        depth, terms = 1 + max(depth for depth, _ in parts), sum(terms for _, terms in parts)
        if depth > MAX_FORMULA_DEPTH or terms > MAX_FORMULA_TERMS:
            raise ValueError(
                f"a formula is over the limit of {MAX_FORMULA_DEPTH} levels or"
                f" {MAX_FORMULA_TERMS} terms"
            )
        self._extents[id(formula)] = depth, terms
        return formula

    def _number(self, entry: Any) -> Any:
        if not isinstance(found := self.term(entry), int | float | Formula):
            raise ValueError(f"{reprlib.repr(entry)} is no real number and no formula")
        return found

    def term(self, entry: Any, depth: int = 0) -> Any:
        """Return an argument of a node."""
        if depth > MAX_NESTING:
            raise ValueError(f"an argument is nested more than {MAX_NESTING} deep")
        match entry:
            case int() if entry.bit_length() > MAX_BITS:
                raise ValueError(f"an integer has more than {MAX_BITS} bits")
            case str():
                return _text(entry)
            case list():
                return tuple([self.term(each, depth + 1) for each in entry])
            case dict():
                return self._tagged(entry, depth + 1)
        return entry

    def _tagged(self, entry: dict[str, Any], depth: int) -> Any:
        match list(entry.items()):
            case [("formula", n)] if type(n) is int and 0 <= n < len(self._formulas):
                return self._formulas[n]
            case [("float", "inf" | "-inf" | "nan" | "-nan" as name)]:
                return float(name)
            case [("dtype", str(name))]:
                return _dtype(name)
            case [("span", [_, _, _] as numbers)]:
                return Span(*[self.term(each, depth) for each in numbers])
            case [("attrs", dict(attrs))]:
                return self._attrs(attrs, depth)
            case [("complex", [_, _] as numbers)]:
                parts = [self.term(each, depth) for each in numbers]
                if all(type(part) is float for part in parts):
                    return complex(*parts)
        raise ValueError(f"{reprlib.repr(entry)} is no argument that a node can have there")

    def _attrs(self, attrs: dict[str, Any], depth: int = 0) -> dict[str, Any]:
        return {_text(name): self.term(each, depth) for name, each in attrs.items()}

    def add(self, value: Value) -> Value:
        self.visible[self._count] = value
        self._count += 1
        return value

    def _define(self, dtype: str, shape: list[Any]) -> Value:
        if len(shape) > MAX_RANK:
            raise ValueError(f"a tensor has {len(shape)} axes, and the limit is {MAX_RANK}")
        sizes = self.term(shape)
        if not all(type(n) is Formula or (type(n) is int and 0 <= n < 2**60) for n in sizes):
            raise ValueError(f"{reprlib.repr(shape)} is no shape")
        return self.add(Value(sizes, _dtype(dtype)))

    def _read(self, number: Any) -> Value:
        if type(number) is not int or number not in self.visible:
            raise ValueError(f"value {reprlib.repr(number)} is read where it is not defined")
        return self.visible[number]

    def inputs(self, entries: list[Any]) -> dict[str, Value]:
        named: dict[str, Value] = {}
        for entry in entries:
            name, dtype, shape = _fields(entry, "an input", name=str, dtype=str, shape=list)
            named[_name(name, named)] = self._define(dtype, shape)
        formulas = [n for value in named.values() for n in value.shape if isinstance(n, Formula)]
        if any(each.operands for each in formulas):
            raise ValueError("a size of an input is neither a number nor a name")
        if unknown := self._sizes - {each.op for each in formulas}:
            raise ValueError(f"no input has the size {min(unknown)!r}")
        return named

    def weights(self, entries: list[Any]) -> tuple[dict[Value, Stored], int]:
        stored, position = {}, 0
        for entry in entries:
            name, dtype, shape, offset = _fields(
                entry, "a weight", name=str, dtype=str, shape=list, offset=int
            )
            value, name = self._define(dtype, shape), _text(name)
            if any(type(size) is not int for size in value.shape):
                raise ValueError(f"the shape of the weight {name} is not fixed")
            if offset != position:
                raise ValueError(f"the weight {name} overlaps another or leaves a gap")
            end = offset + math.prod(value.shape) * value.dtype.itemsize
            stored[value], position = Stored(name, offset, end), end + padding(end)
        return stored, position

    def node(self, entry: Any) -> Node:
        if type(entry) is not dict or entry.get("op") != "fused":
            return self._plain(entry)
        first = self._count
        body = list(map(self._plain, _fields(entry, "a fused node", op=str, body=list)[1]))
        if not body or any(len(part.outputs) != 1 for part in body):
            raise ValueError("a fused node needs a body of nodes with one output each")
        for number in range(first, self._count - 1):
            del self.visible[number]
        return fused(body, body[-1].results)

    def _plain(self, entry: Any) -> Node:
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise ValueError(f"its graph has more than the limit of {MAX_NODES} nodes")
        op, inputs, scalars, attrs, outputs = _fields(
            entry, "a node", op=str, inputs=list, scalars=list, attrs=dict, outputs=list
        )
        operands = tuple(map(self._operand, inputs))
        results = tuple(map(self._result, outputs))
        if not any(results):
            raise ValueError(f"a node with the op {_text(op)!r} has no output")
        return Node(_text(op), operands, results, self.term(scalars), self._attrs(attrs))

    def _operand(self, entry: Any) -> Any:
        is_value = type(entry) is dict and entry.keys() == {"value"}
        return self._read(entry["value"]) if is_value else self.term(entry)

    def _result(self, entry: Any) -> Value | None:
        if entry is None:
            return None
        return self._define(*_fields(entry, "the output of a node", dtype=str, shape=list))

    def outputs(self, entries: list[Any]) -> dict[str, Value]:
        named: dict[str, Value] = {}
        for entry in entries:
            name, number = _fields(entry, "an output", name=str, value=int)
            named[_name(name, named)] = self._read(number)
        return named

    def updates(self, entries: list[Any], writable: set[Value]) -> dict[Value, Value]:
        written: dict[Value, Value] = {}
        for entry in entries:
            old, new = map(self._read, _fields(entry, "an update", old=int, new=int))
            if old not in writable or old in written:
                raise ValueError("it updates a value that is no input, or one input twice")
            written[old] = new
        return written

    def condition(self, entry: Any) -> tuple[Formula, str]:
        holds, line = _fields(entry, "a condition", holds=dict, line=str)
        if not isinstance(formula := self.term(holds), Formula):
            raise ValueError("a condition is no formula")
        return formula, _text(line)
