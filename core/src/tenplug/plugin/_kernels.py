"""What the core and a backend say to each other about one op: prepare once, launch many."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tenplug.plugin._spec import DeviceId, Shape, Spec

Launch = Callable[..., object]
"""`launch(stream, *inputs, *scalars, *outputs)`: runs or queues the op, and may return at once.

Inputs and outputs are buffer handles, or None where an optional one is absent. A launch with
scratch memory gets its handle last. It is re-entrant, and keeps no buffer between calls.
Outputs hold garbage beforehand.
"""


class Modes(NamedTuple):
    """What the user has said about precision and repeatability. A launch keeps those it got.

    Attributes:
        tf32: Float32 matmul, linear, convolution and attention may round their inputs to TF32.
        deterministic: The same inputs must give the same bits on every run. A backend that
            cannot promise that for a call declines it.
        winograd: Float32 convolution may use Winograd's method, whose error follows the largest
            results nearby, and is a few times that of a direct sum.
    """

    tf32: bool = False
    deterministic: bool = False
    winograd: bool = True


class Call(NamedTuple):
    """One op on one combination of specs and attributes.

    The core has validated, promoted and broadcast the inputs, so a backend checks only what it
    can run. No tensor in a call is empty.
    """

    op: str
    device: DeviceId
    inputs: tuple[Spec | None, ...]
    outputs: tuple[Spec | None, ...]
    attrs: Mapping[str, Any]
    modes: Modes = Modes()

    @property
    def specs(self) -> list[Spec]:
        """The inputs and outputs that are present."""
        return [spec for spec in (*self.inputs, *self.outputs) if spec is not None]

    @property
    def contiguous(self) -> bool:
        """Whether every input and output is a contiguous tensor."""
        return all(spec.contiguous for spec in self.specs)


class Packing(NamedTuple):
    """How to rearrange a constant input once, so that every later launch is faster.

    Attributes:
        launch: `launch(stream, input, packed)`, which fills all `nbytes` of `packed`.
        layout: Names the arrangement. Equal inputs packed to equal layouts are stored once.
    """

    launch: Launch
    nbytes: int
    layout: Hashable


class Prepared(NamedTuple):
    """A launch that needs something from the core.

    Attributes:
        scratch: Bytes of working memory, supplied at each launch and ordered on its stream.
        input_strides: For each input, the dense strides to copy it into first, or None to take it
            as it is. An input that already has those strides is not copied.
        output_strides: For each output, the dense strides that the launch writes, or None for
            those in the call.
        packings: Only for a `Subgraph`. For each input, how to pack it, or None; the launch then
            gets the packed buffer in its place.
    """

    launch: Launch
    scratch: int = 0
    input_strides: Sequence[Shape | None] = ()
    output_strides: Sequence[Shape | None] = ()
    packings: Sequence[Packing | None] = ()


Prepare = Callable[[Call], Launch | Prepared | None]
"""Turns a call into a launch, or declines it by returning None.

It runs once for each new combination of specs, so it should be cheap and must not compile a
kernel per shape. After a refusal the core offers the call again with contiguous copies, then
with half precision widened to float32, then uses the op's decomposition, and last the host.
"""
