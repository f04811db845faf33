"""What an exported file holds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tenplug.ops import Tensor
from tenplug.plugin import Graph, Value
from tenplug.runtime._formulas import Formula


class Contents(NamedTuple):
    """A graph in which any size, and any number among a node's arguments, may be a `Formula`.

    Attributes:
        graph: Each of its inputs is in `inputs`, `weights` or `random`. It updates no weight.
        inputs: By name, in the order of the call. A size is a number or the name of one.
        outputs: A name for each output of the graph.
        returns: How a call hands them back: "tensor", "tuple" or "dict".
        weights: The name and the elements of each.
        random: If it draws numbers, the inputs for the default generator's seed and counter.
        conditions: What must hold of the sizes, each with the line of the model that assumed it.
        example: The number that each named size had when the graph was traced. Loading checks the
            whole graph with these.
    """

    graph: Graph
    inputs: Mapping[str, Value]
    outputs: Sequence[str]
    returns: str
    weights: Mapping[Value, tuple[str, Tensor]]
    random: tuple[Value, Value] | None
    conditions: Sequence[tuple[Formula, str]]
    example: Mapping[str, int]
