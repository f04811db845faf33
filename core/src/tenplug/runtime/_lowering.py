"""From a graph to launches: layouts, kernels, and which results go straight to their homes.

A graph never overwrites a value, but its launches should: a step of Adam must not copy the
weights, nor a step of decoding its cache. Memory is reused once nothing later reads what it holds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tenplug import ops
from tenplug.hal._device import Device
from tenplug.ops import Tensor
from tenplug.plugin import Graph, Node, Prepared, Spec, Subgraph, Value
from tenplug.plugin._dtypes import uint8
from tenplug.plugin._errors import ShapeError
from tenplug.runtime import _nodes
from tenplug.runtime._claims import partition
from tenplug.runtime._joins import join, parted
from tenplug.runtime._nodes import CALL, OPS, PRODUCTS, fused, is_elementwise
from tenplug.runtime._shadow import (
    Block,
    Command,
    called,
    on,
    recorded,
    recording,
    shadow_of,
    stand_in,
)
from tenplug.tensor.memory import (
    Storage,
    dense_spec,
    empty,
    may_overlap,
    same_elements,
    storage_of,
)
from tenplug.tensor.modes import numeric_modes
from tenplug.tensor.plan import restrided
from tenplug.tensor.routes import Targets, launching

_NEVER = -2
"""A position before that of every node, and before the -1 of a value that none reads."""


class Lowered(NamedTuple):
    """The launches of a graph, a block for each input, and a block and a spec for each output."""

    commands: list[Command]
    inputs: list[Block]
    outputs: dict[Block, Spec]


def lower(
    graph: Graph, device: Device, inputs: Sequence[Spec], layouts: Sequence[Spec | None]
) -> Lowered:
    """Return the launches for inputs with the given specs. Each output gets memory of its own.

    Args:
        layouts: For each output, the dense strides that it must have, or None for any.
    """
    graphs = device._backend.graphs
    with recording() as commands:
        lowering = _Lowering(partition(join(graph, graphs.joins), graphs), device, inputs)
        blocks = [lowering.tensors[value]._handle.block for value in graph.inputs]
        lowering.run()
        outputs = lowering.deliver(layouts)
        lowering.update()
    return Lowered(commands, blocks, {x._handle.block: on(device, x._spec) for x in outputs})


class _Lowering:
    """Runs a graph once on the shadow of a device.

    Attributes:
        last: The position of the last node that reads each value.
        busy: The same for whatever each storage holds now.
    """

    def __init__(self, graph: Graph, device: Device, inputs: Sequence[Spec]) -> None:
        self.graph, self.device, self.shadow = graph, device, shadow_of(device)
        self.graphs, self.stream = device._backend.graphs, self.shadow._open()
        self.steady = _nodes.steady(graph)
        self.homes = {new: old for old, new in graph.updates.items()}
        self.last: dict[Value, float] = {}
        for position, node in enumerate(graph.nodes):
            self.last.update(dict.fromkeys(node.reads, position))
        self.last.update(dict.fromkeys(graph.needed, math.inf))
        self.last.update((value, math.inf) for value in graph.inputs if value not in graph.updates)
        self.tensors = dict(zip(graph.inputs, map(stand_in, inputs), strict=True))
        self.busy: dict[Storage, float] = {}
        self.position = 0
        self._hold(graph.inputs)

    def run(self) -> None:
        for position, node in enumerate(self.graph.nodes):
            self.position = position
            self._node(node)

    def _hold(self, values: Sequence[Value]) -> None:
        for value in values:
            storage = storage_of(self.tensors[value])
            self.busy[storage] = max(self.busy.get(storage, -1), self.last.get(value, -1))

    def _free(self, value: Value, position: int) -> bool:
        """Return whether the node at `position` is the last to need the memory of `value`."""
        x = self.tensors.get(value)
        return x is not None and self.busy[storage_of(x)] <= position and not x._spec.repeats

    def _node(self, node: Node) -> None:
        packable = node.op in PRODUCTS and node.inputs[1] in self.steady
        if node.body:
            self._fused(node)
        elif node.op == "write":
            self._write(node)
        elif node.op == CALL:
            self._call(node)
        elif not (packable and self._offer(fused([node], node.results))):
            self._op(node)
        self._hold(node.results)

    def _fused(self, node: Node) -> None:
        if self._offer(node):
            return
        head, *rest = node.body
        if head.op in PRODUCTS and len(rest) > 1 and len(node.outputs) == 1:
            parts = [head, fused(rest, node.results)]
        else:
            parts = parted(node, self.graphs.joins)
        # These share one position, so until the last of them none may take another's memory.
        for part in parts:
            if part is parts[-1]:
                self._node(part)
            else:
                position, self.position = self.position, _NEVER
                self._node(part)
                self.position = position

    def _op(self, node: Node) -> None:
        op = OPS.get(node.op)
        if op is None or not op.schema.in_place:
            _nodes.evaluate([node], self.tensors, self.shadow)
            return
        targets = [None if value is None else self._home(node, value) for value in node.outputs]
        if targets[0] is None and node.op.startswith("scatter"):
            targets[0] = (
                self.tensors[node.inputs[0]] if self._free(node.inputs[0], self.position) else None
            )
        if all(target is None for target in targets):
            _nodes.evaluate([node], self.tensors, self.shadow)
            return
        for position, value in enumerate(node.outputs):
            if value is not None:
                target = targets[position]
                targets[position] = self.tensors[value] = (
                    self._new(value) if target is None else target
                )
        op.into(tuple(targets), *_nodes.arguments(node, self.tensors, self.shadow))

    def _new(self, value: Value, order: tuple[int, ...] | None = None) -> Tensor:
        return empty(dense_spec(value.shape, value.dtype, self.shadow, order), self.stream)

    def _home(self, node: Node, value: Value) -> Tensor | None:
        """Return where `value` is going to be copied, if it can be computed there at once."""
        if (old := self.homes.get(value)) is not None and self._free(old, self.position):
            return self.tensors[old]
        if not 0 <= self.position < len(self.graph.nodes) - 1:
            return None
        write = self.graph.nodes[self.position + 1]
        if write.op != "write" or write.inputs[1] is not value or len(node.outputs) > 1:
            return None
        if not self._free(write.inputs[0], self.position + 1):
            return None
        region = self.tensors[write.inputs[0]]
        try:
            for op, attrs in write.attrs["path"]:
                if op == "reshape":
                    region = ops.views.reshape(region, attrs["shape"], copy=False)
                else:
                    region = _nodes.view_step(op, attrs).forward(region)
        except ShapeError:
            return None
        return region if region.shape == value.shape else None

    def _write(self, node: Node) -> None:
        base, value = (self.tensors[each] for each in node.inputs)
        if not self._free(node.inputs[0], self.position):
            base = self._copy(base, self._new(node.out, base._spec.order))
        _nodes.write(base, value, node.attrs["path"])
        self.tensors[node.out] = base

    def _call(self, node: Node) -> None:
        operands: dict[Storage, Tensor] = {}
        for value in node.inputs:
            x = self.tensors[value]
            if not self._free(value, self.position) or storage_of(x) in operands:
                x = self._copy(x, self._new(value))
            operands[storage_of(x)] = x
        called(node.attrs["name"], node.attrs["function"], list(operands.values()), self.device)
        self.tensors.update(zip(node.results, operands.values(), strict=True))

    def _copy(self, source: Tensor, target: Tensor) -> Tensor:
        """Copy outside the graph. A backend with no kernel for that may still claim the node."""
        x, out = Value(source.shape, source.dtype), Value(source.shape, source.dtype)
        node, self.tensors[x] = Node("copy", (x,), (out,)), source
        claimed = "copy" not in self.device._backend.kernels and self.graphs.claims(node)
        if claimed and self._offer(fused([node], [out]), target):
            source = self.tensors[out]
        if source is not target:
            ops.copies.COPY.into((target,), source)
        return target

    def _offer(self, node: Node, target: Tensor | None = None) -> bool:
        """Have the backend run a fused node as one launch. Return whether it does."""
        inputs = [self.tensors[value] for value in node.inputs]
        if any(0 in value.shape for part in node.body for value in (*part.reads, *part.results)):
            return False
        order = None
        if is_elementwise(node) and len(node.outputs) == 1:
            whole = (x._spec for x in inputs if x.shape == node.out.shape and not x._spec.repeats)
            order = next((spec.order for spec in whole), None)
            target = self._home(node, node.out) if target is None else target
        wanted = [dense_spec(out.shape, out.dtype, self.shadow, order) for out in node.results]
        targets: Targets = ()
        if target is not None and target._spec.dense and not any(_clash(x, target) for x in inputs):
            wanted, targets = [target._spec], (target,)
        constants = frozenset(self.steady.intersection(node.inputs))
        prepared = self.graphs.prepare(
            Subgraph(
                Graph(node.inputs, node.body, tuple(node.results), constants),
                self.device,
                tuple([on(self.device, x._spec) for x in inputs]),
                tuple([on(self.device, spec) for spec in wanted]),
                numeric_modes(),
            )
        )
        if prepared is None:
            return False
        prepared = prepared if isinstance(prepared, Prepared) else Prepared(prepared)
        inputs = self._staged(inputs, prepared)
        name = "+".join(part.op for part in node.body)
        launch = recorded(name, prepared.launch, len(inputs))
        specs = restrided(wanted, prepared.output_strides)
        route = launching(self.shadow, prepared._replace(launch=launch), len(inputs), [], specs)
        results = route(inputs, targets if specs == wanted else (), self.stream)
        self.tensors.update(zip(node.results, results, strict=True))
        return True

    def _staged(self, inputs: list[Tensor], prepared: Prepared) -> list[Tensor]:
        """Return the inputs in the layouts that the launch wants, packed where it says."""
        staged = list(inputs)
        specs = restrided([x._spec for x in inputs], prepared.input_strides)
        for position, spec in enumerate(specs):
            if spec is not None and spec is not inputs[position]._spec:
                staged[position] = self._copy(inputs[position], empty(spec, self.stream))
        for position, packing in enumerate(prepared.packings):
            if packing is not None:
                source = staged[position]
                staged[position] = packed = self._new(Value((packing.nbytes,), uint8))
                pack = recorded("pack", packing.launch, 1, (packing.layout, source._spec))
                pack(self.stream, source._handle, packed._handle)
        return staged

    def deliver(self, layouts: Sequence[Spec | None]) -> list[Tensor]:
        """Return the outputs, each filling a block that is no input's and no other's."""
        taken = {storage_of(self.tensors[value]) for value in self.graph.inputs}
        outputs = []
        for value, layout in zip(self.graph.outputs, layouts, strict=True):
            x = self.tensors[value]
            spec, storage = x._spec, storage_of(x)
            whole = spec.dense and spec.nbytes == storage.nbytes and storage not in taken
            if not whole or (layout and not spec.has_strides(layout.strides)):
                x = self._copy(x, self._new(value, (layout or spec).order))
            taken.add(storage_of(x))
            outputs.append(x)
        return outputs

    def update(self) -> None:
        """Copy the new values that are not yet in the inputs that they replace."""
        pairs = [(self.tensors[old], self.tensors[new]) for old, new in self.graph.updates.items()]
        pairs = [(target, x) for target, x in pairs if not same_elements(target, x)]
        changing = {storage_of(target) for target, _ in pairs}
        sources: list[Any] = [
            self._copy(x, self._new(Value(x.shape, x.dtype))) if storage_of(x) in changing else x
            for _, x in pairs
        ]
        for (target, _), x in zip(pairs, sources, strict=True):
            self._copy(x, target)


def _clash(x: Tensor, target: Tensor) -> bool:
    return may_overlap(x, target) and not same_elements(x, target)
