"""What a backend can add to compiled functions and exported models, through `tenplug_graph`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tenplug.plugin._graph import Graph, Node
from tenplug.plugin._kernels import Launch, Modes, Prepared
from tenplug.plugin._spec import DeviceId, Spec


class Subgraph(NamedTuple):
    """Part of a graph to run as one launch: `launch(stream, *inputs, *outputs)`, then any scratch.

    The graph has no updates and no empty tensor. Outputs are dense and overlap nothing, except
    that where every node is elementwise, an only output may be the very same elements as an input.

    Attributes:
        inputs: How each input of the graph is laid out. They are not broadcast.
        outputs: The same for its outputs; `Prepared.output_strides` can change that.
    """

    graph: Graph
    device: DeviceId
    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    modes: Modes = Modes()


class Place(NamedTuple):
    """A position in one of the buffers that a replay is given: its number, and bytes into it."""

    buffer: int
    offset: int


class Step(NamedTuple):
    """One launch of the backend's own, with a `Place` wherever it takes a buffer."""

    launch: Launch
    arguments: tuple[Any, ...]


class Graphs:
    """A backend's ways to run several ops at once. Each method is optional."""

    arena: bool = False
    """Whether all intermediate results may share one buffer, at multiples of 64 bytes.

    That takes the least memory, but suits only buffers whose parts can be written on their own.
    """

    joins: frozenset[str] = frozenset()
    """The ops, such as norms and losses, that `prepare` is offered together with their neighbours.

    Such a subgraph has any casts of the op's largest inputs from half precision to float32, then
    the op, then any chain that alone reads its first output. Its outputs are that chain's, and the
    op's further ones.
    """

    def claims(self, node: Node) -> bool:
        """Return whether to take this node together with its claimed neighbours.

        This is for a vendor's graph compiler. It is asked before any op is decomposed, about views
        too, and each region of claimed nodes then goes to `prepare` whole.
        """
        return False

    def prepare(self, subgraph: Subgraph) -> Launch | Prepared | None:
        """Return one launch for a subgraph, or None to have it run in smaller parts.

        Besides claimed regions and `joins`, it is offered these, each with one output:

        - a chain of elementwise nodes whose outputs all have one shape;
        - `matmul`, `linear` or `conv2d`, followed by such a chain;
        - one of those three alone, if its weight is in `Graph.constants`, so that it can be packed.
        """
        return None

    def replay(self, device: DeviceId, steps: Sequence[Step]) -> Launch | None:
        """Return `launch(stream, buffers)`, which runs `steps` in order, or None for a Python loop.

        `buffers` is a sequence of handles, new at each call, that the places refer to. Like any
        launch, it is re-entrant and keeps no buffer between calls.
        """
        return None
