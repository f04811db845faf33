"""Graphs: pure logical ops, with no strides, buffers or devices.

A node's `op` names a schema of `ARRAY_OPS` or `NN_OPS`, or is one of these:

| op | inputs | attrs | output |
|---|---|---|---|
| `reshape` | x | `shape` | the same elements in row-major order |
| `permute` | x | `axes` | axis i is axis `axes[i]` of x |
| `broadcast` | x | `shape` | x repeated as NumPy does |
| `select` | x | `picks` | for each leading axis a position or a `Span`; None adds an axis |
| `diagonal` | x | | the main diagonal of the last two axes |
| `write` | base, value | `path` | base, with value in the region that the views of `path` show |
| `empty` | | `shape`, `dtype` | any values |

The first five are the views, and a `path` is a tuple of `(view, attrs)` pairs.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from tenplug.plugin._dtypes import DType
from tenplug.plugin._spec import Shape


class Value:
    """A tensor in a graph. It is defined once and never changes; values hash by identity."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape = shape
        self.dtype = dtype

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Span(NamedTuple):
    """`length` positions of an axis, from `start` on, `step` apart."""

    start: int
    length: int
    step: int = 1


class Node(NamedTuple):
    """One op of a graph, with its arguments in the order of its schema.

    Inputs already have the dtypes that the op works in, but broadcasting is implied. An input of
    an elementwise op may be a Python number, and an optional input or output may be None.

    Attributes:
        attrs: The schema's attributes, and the output's `shape` and `dtype` where the inputs do
            not give them.
        body: For a node whose op is `fused`, the nodes that it stands for. A backend is shown
            these, never the `fused` node.
    """

    op: str
    inputs: tuple[Any, ...]
    outputs: tuple[Value | None, ...]
    scalars: tuple[Any, ...] = ()
    attrs: Mapping[str, Any] = MappingProxyType({})
    body: tuple[Node, ...] = ()

    @property
    def reads(self) -> list[Value]:
        """The inputs that are values."""
        return [each for each in self.inputs if type(each) is Value]

    @property
    def results(self) -> list[Value]:
        """The outputs that are present."""
        return [each for each in self.outputs if each is not None]

    @property
    def out(self) -> Value:
        """The first output that is present."""
        return self.outputs[0] or self.results[0]


class Graph(NamedTuple):
    """Nodes, each after those whose results it reads.

    Attributes:
        constants: The inputs that seldom change, such as weights in inference.
        updates: For each input that the graph overwrites, its new value.
    """

    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Value, ...]
    constants: frozenset[Value] = frozenset()
    updates: Mapping[Value, Value] = MappingProxyType({})

    @property
    def needed(self) -> Iterator[Value]:
        """The values that outlive the graph: its outputs and updates."""
        yield from self.outputs
        yield from self.updates.values()
