"""A graph made ready for one device and one set of input specs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from types import SimpleNamespace

from tenplug import ops
from tenplug.hal._context import current
from tenplug.hal._device import Device
from tenplug.hal._memory import format_bytes
from tenplug.ops import Tensor
from tenplug.plugin import Graph, NativeStream, Spec, Value
from tenplug.runtime._hoisting import Watched, hoist
from tenplug.runtime._lowering import lower
from tenplug.runtime._nodes import evaluate
from tenplug.runtime._program import Program
from tenplug.runtime._shadow import Command
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.memory import detach, storage_of


class Executable:
    """Call it with a tensor for each input that was given as a spec. It is re-entrant.

    The caller sees to it that those tensors have exactly those specs, and that an input which
    the graph updates overlaps no other.

    Args:
        inputs: For each input of the graph, the tensor that it always is, or else its spec.
        layouts: For each output, the dense strides that it must have; by default any.
        unpacked: Constants of which the backend is to keep no packed copy.
    """

    def __init__(
        self,
        graph: Graph,
        device: Device,
        inputs: Sequence[Tensor | Spec],
        layouts: Sequence[Spec | None] | None = None,
        unpacked: Iterable[Value] = (),
    ) -> None:
        specs = [each._spec if isinstance(each, Tensor) else each for each in inputs]
        offered = graph._replace(constants=graph.constants.difference(unpacked))
        lowered = lower(offered, device, specs, layouts or [None] * len(graph.outputs))
        blocks = dict(zip(graph.inputs, lowered.inputs, strict=True))
        pairs = list(zip(graph.inputs, inputs, strict=True))
        passed = [value for value, each in pairs if not isinstance(each, Tensor)]
        bound = {value: detach(each) for value, each in pairs if isinstance(each, Tensor)}
        constants = {blocks[value]: bound[value] for value in bound.keys() & graph.constants}
        changing = [*(b for b in lowered.inputs if b not in constants), *lowered.outputs]
        commands, preludes = hoist(device, lowered.commands, constants, changing)

        self._graph, self._order = graph, (*passed, *bound)
        self._outputs = list(lowered.outputs.values())
        given = [blocks[value] for value in self._order]
        given += [block for _, kept in preludes for block in kept]
        self._device = device
        self._program = Program(device, commands, given, lowered.outputs)
        self._preludes = [prelude for prelude, _ in preludes]
        self._watched = Watched(storage_of(x) for each in self._preludes for x in each.sources)
        self._bound = list(bound.values())
        self._held: tuple[NativeStream, list[Tensor]] = None, self._bound  # Ready for that stream.
        self._written = [i for i, value in enumerate(passed) if value in graph.updates]
        self._state = [storage_of(x) for value, x in bound.items() if value in graph.updates]

    def __call__(self, tensors: list[Tensor]) -> list[Tensor]:
        context = current()
        if context.tracer is not None:
            return self._inline(tensors)
        if context.observer is None:
            return self._run(tensors)
        op, specs = SimpleNamespace(name="graph"), [x._spec for x in tensors]
        plan = SimpleNamespace(op=op, device=self._device, kind="replayed", inputs=specs)
        plan.outputs = self._outputs
        results: list[Tensor] = context.observer._observe(plan, (), partial(self._run, tensors))
        return results

    def _inline(self, tensors: list[Tensor]) -> list[Tensor]:
        """Make the graph a part of the one that is being traced."""
        values = dict(zip(self._order, tensors + self._bound, strict=True))
        with no_grad():
            evaluate(self._graph.nodes, values, self._device)
            copies = [ops.copies.COPY(values[value]) for value in self._graph.needed]
            count = len(self._graph.outputs)
            for old, new in zip(self._graph.updates, copies[count:], strict=True):
                values[old].copy_(new)
        return copies[:count]

    def _run(self, tensors: list[Tensor]) -> list[Tensor]:
        stream = self._device._stream()
        marks = self._watched.changes() if self._preludes else None
        ready, held = self._held
        if marks is not None or stream is not ready:
            held = self._bound + [x for each in self._preludes for x in each.results(stream)]
            self._held = stream, held
            if marks is not None:
                self._watched.settle(marks)
        for storage in self._state:
            storage.version += 1
        for position in self._written:
            storage_of(tensors[position]).version += 1
        return self._program.run(stream, tensors + held)

    def describe(self) -> str:
        """Return the kernels, the planned memory and the fallbacks, for people to read."""
        program = self._program
        hoisted = [command for each in self._preludes for command in each.program.commands]
        on_host = [command for command in (*hoisted, *program.commands) if command.route == "host"]
        how = "by the backend" if program.native else "by a Python loop"
        lines = [f"Kernels on {self._device}: {len(program.commands)}, replayed {how}"]
        lines += [
            f"  {command.name}" + ("" if command.route == "native" else f" ({command.route})")
            for command in program.commands
        ]
        lines += [
            f"Run once, and again when a weight changes: {_tally(hoisted)}",
            f"Planned memory: {format_bytes(program.planned)} for intermediate results"
            f" ({format_bytes(program.unplanned)} without reuse), and"
            f" {format_bytes(sum(each.nbytes for each in self._preludes))} kept between calls",
            f"Host fallbacks: {_tally(on_host)}",
        ]
        return "\n".join(lines)


def _tally(commands: Iterable[Command]) -> str:
    counts = Counter(command.name for command in commands)
    return ", ".join(f"{name} ({count})" for name, count in counts.most_common()) or "none"
