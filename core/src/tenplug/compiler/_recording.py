"""Turning tensors that share memory and are written to into values that never change.

Each allocation is a `Cell` with a current value. A view is a path from its cell, taken anew from
the current value when it is read, and a write through it gives the cell a new value.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tenplug.ops import Tensor
from tenplug.plugin import Graph, Node, Spec, Value
from tenplug.plugin._spec import Shape
from tenplug.tensor.tracing import Traced


class Cell:
    """The memory of a traced tensor and its views.

    Attributes:
        position: For a tensor that differs from call to call, its place among those.
        tensor: For one that exists outside the trace, that tensor, or this call's.
    """

    __slots__ = ("owner", "position", "spec", "tensor")

    def __init__(
        self, owner: object, spec: Spec, tensor: Tensor | None = None, position: int | None = None
    ) -> None:
        self.owner, self.spec, self.tensor, self.position = owner, spec, tensor, position


class TracedHandle(Traced):
    """A cell, or a view of another handle, which starts `shift` elements into the cell."""

    __slots__ = ("cell", "parent", "shape", "shift", "step")

    def __init__(self, cell: Cell) -> None:
        self.cell, self.shape, self.shift = cell, cell.spec.shape, 0
        self.parent: TracedHandle | None = None
        self.step: tuple[str, Mapping[str, Any]] = ("", {})

    def view(self, op: str, attrs: Mapping[str, Any], shape: Shape, shift: int) -> TracedHandle:
        out = TracedHandle(self.cell)
        out.parent, out.step, out.shape, out.shift = self, (op, attrs), shape, self.shift + shift
        return out


class Recording:
    """The nodes so far. A cell that is read before it is written becomes an input.

    Attributes:
        first: The value that each such cell starts with.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.first: dict[Cell, Value] = {}
        self._current: dict[Cell, Value] = {}
        self._views: dict[TracedHandle, tuple[Value, Value]] = {}  # With the value they are of.

    def define(self, cell: Cell, value: Value) -> None:
        """Give a new cell its value."""
        self._current[cell] = value

    def value_of(self, cell: Cell) -> Value:
        if cell not in self._current:
            self._current[cell] = self.first[cell] = Value(cell.spec.shape, cell.spec.dtype)
        return self._current[cell]

    def read(self, handle: TracedHandle) -> Value:
        value = whole = self.value_of(handle.cell)
        stale = []
        while handle.parent is not None:
            if (known := self._views.get(handle)) and known[0] is whole:
                value = known[1]
                break
            stale.append(handle)
            handle = handle.parent
        for view in reversed(stale):
            (op, attrs), out = view.step, Value(view.shape, whole.dtype)
            self.nodes.append(Node(op, (value,), (out,), attrs=attrs))
            self._views[view] = whole, (value := out)
        return value

    def write(self, handle: TracedHandle, value: Value) -> None:
        cell, path = handle.cell, []
        base = self.value_of(cell)
        while handle.parent is not None:
            path.append(handle.step)
            handle = handle.parent
        if path:
            attrs, out = {"path": tuple(path[::-1])}, Value(base.shape, base.dtype)
            self.nodes.append(Node("write", (base, value), (out,), attrs=attrs))
        self._current[cell] = out if path else value

    def written(self, cell: Cell) -> bool:
        """Return whether a cell that is an input has been given another value."""
        return self._current[cell] is not self.first[cell]

    def graph(self, outputs: Sequence[Value], constants: Collection[Cell]) -> Graph:
        """Return the graph, whose inputs are those of `first`."""
        written = {
            old: self._current[cell] for cell, old in self.first.items() if self.written(cell)
        }
        steady = frozenset([self.first[cell] for cell in constants]) - written.keys()
        inputs = tuple(self.first.values())
        return Graph(inputs, tuple(self.nodes), tuple(outputs), frozenset(steady), written)
