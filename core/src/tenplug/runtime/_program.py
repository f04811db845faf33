"""Replaying launches: in one call where the backend can, and in a Python loop where it cannot."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from tenplug.hal._device import Device
from tenplug.ops import Tensor
from tenplug.plugin import NativeStream, Place, Spec, Step
from tenplug.plugin._dtypes import uint8
from tenplug.runtime._memory_plan import in_arena, in_buffers
from tenplug.runtime._shadow import Block, Command, Spot, handle_at
from tenplug.tensor.memory import dense_spec, empty

Part = Callable[[NativeStream, list[Tensor]], object]

_handle = attrgetter("_handle")


class Program:
    """Commands with a memory plan. Each run has memory of its own, so runs may overlap.

    Args:
        given: The blocks for which a run is given tensors.
        results: The blocks that it returns as new tensors, with their specs.

    Attributes:
        planned: The bytes that a run needs besides those.
        unplanned: What it would need if no memory were used twice.
        native: Whether the backend replays its launches by itself.
    """

    def __init__(
        self,
        device: Device,
        commands: Sequence[Command],
        given: Sequence[Block],
        results: Mapping[Block, Spec],
    ) -> None:
        graphs = device._backend.graphs
        places = {block: Place(number, 0) for number, block in enumerate((*given, *results))}
        plan, first = (in_arena if graphs.arena else in_buffers)(commands, places), len(places)
        places.update((b, Place(first + p.buffer, p.offset)) for b, p in plan.places.items())
        self.commands = commands
        self.planned, self.unplanned = sum(plan.buffers), sum(b.nbytes for b in plan.places)
        self.native = False
        self._results = slice(len(given), first)
        self._fresh = [*results.values(), *(dense_spec((n,), uint8, device) for n in plan.buffers)]

        def placed(argument: Any) -> Any:
            if type(argument) is not Spot:
                return argument
            buffer, offset = places[argument.block]
            return Place(buffer, offset + argument.offset)

        self._parts: list[Part] = []
        for native, run in itertools.groupby(commands, lambda command: command.route == "native"):
            steps = [Step(each.launch, tuple(map(placed, each.arguments))) for each in run]
            if native and (replay := graphs.replay(device, steps)) is not None:
                self.native = True
                self._parts.append(_handing_over(replay))
            else:
                self._parts.append(_loop(steps, handle_at if native else lambda location: location))

    def run(self, stream: NativeStream, given: list[Tensor]) -> list[Tensor]:
        """Run or queue the commands, and return the results."""
        tensors = given + [empty(spec, stream) for spec in self._fresh]
        for part in self._parts:
            part(stream, tensors)
        return tensors[self._results]


def _handing_over(replay: Callable[..., object]) -> Part:
    return lambda stream, tensors: replay(stream, list(map(_handle, tensors)))


def _loop(steps: Sequence[Step], resolve: Callable[[tuple[Tensor, int]], Any]) -> Part:
    places = {each for step in steps for each in step.arguments if type(each) is Place}

    def run(stream: NativeStream, tensors: list[Tensor]) -> None:
        found = {place: resolve((tensors[place.buffer], place.offset)) for place in places}
        for launch, arguments in steps:
            launch(stream, *[found[each] if type(each) is Place else each for each in arguments])

    return run
