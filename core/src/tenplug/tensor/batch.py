"""Handing a backend many in-place ops at once, where its HAL has `Batches`."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, Self, cast

from tenplug.hal._context import current
from tenplug.hal._device import Device
from tenplug.plugin import Batches, Launch
from tenplug.tensor.memory import storage_of
from tenplug.tensor.op import Op
from tenplug.tensor.routes import Targets
from tenplug.tensor.tensor import Tensor

_Extent = tuple[Hashable, float, float]
"""Some memory, and a half-open range of its bytes."""

_FOREIGN: _Extent = None, -math.inf, math.inf
"""All that is shared with other libraries, where two storages may be the same memory."""


class Batch:
    """A scope whose `into` does what `Op.into` does, but may put off the launch until `flush`.

    Launches are sorted into waves: each joins the first wave that comes after all those whose
    memory it depends on. So the result is that of running them in turn, tied weights included.
    Flush before any other op that touches what they write, or writes what they read.
    """

    def __init__(self) -> None:
        context = current()
        self._allowed = context.observer is None and context.tracer is None
        self._waves: dict[tuple[int, Device], list[tuple[Launch, list[Any]]]] = {}
        self._reads, self._writes = _Uses(), _Uses()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.flush()  # After an error too, since the ops before it would have run.

    def into(self, op: Op, targets: Targets, *args: Any) -> None:
        """Write the outputs of `op` to `targets`, of which the first is also its first input."""
        if args[0]._spec.device._backend.batches and self._allowed:
            if self._defer(op, targets, args):
                return
            self.flush()
        op.into(targets, *args)

    def _defer(self, op: Op, targets: Targets, args: tuple[Any, ...]) -> bool:
        written = [target for target in targets if target is not None]
        storages = list(map(storage_of, written))
        operands, reads = list(args[: len(args) - len(op.attrs)]), []
        for position, x in enumerate(operands):
            if isinstance(x, Tensor):
                operands[position] = x._handle
                for target, storage in zip(written, storages, strict=True):
                    if x._storage is storage and op._clash(position, x, target):
                        return False
                if x._storage not in storages or all(x is not target for target in written):
                    reads.append(_extent(x))
        plan = op._plan(args, targets, current())
        if plan.direct is None:
            return False
        for position, convert in plan.numbers:
            operands[position] = convert(operands[position])
        operands += [None if target is None else target._handle for target in targets]
        writes = list(map(_extent, written))
        wave = max(self._writes.after(reads + writes), self._reads.after(writes))
        self._reads.add(reads, wave)
        self._writes.add(writes, wave)
        for storage in storages:
            storage.version += 1
        self._waves.setdefault((wave, plan.device), []).append((plan.direct, operands))
        return True

    def settle(self, x: Tensor) -> None:
        """Flush if that is needed for another op to read `x`."""
        if self._waves and self._writes.after([_extent(x)]):
            self.flush()

    def flush(self) -> None:
        """Launch all that has been put off."""
        if self._waves:
            waves, self._waves = self._waves, {}
            self._reads, self._writes = _Uses(), _Uses()
            for (_, device), work in sorted(waves.items(), key=lambda item: item[0][0]):
                cast(Batches, device._hal).launch_all(device._stream(), work)


def _extent(x: Tensor) -> _Extent:
    storage = storage_of(x)
    if storage.loans:
        return _FOREIGN
    low, high = x._spec.span
    return storage, x._offset + low, x._offset + high


class _Uses:
    """For each memory, the hull of the ranges in use and the last wave that uses any.

    A hull tells consecutive slices of one flat buffer apart, at a constant cost for each.
    """

    def __init__(self) -> None:
        self._hulls: dict[Hashable, tuple[float, float, int]] = {}

    def after(self, extents: list[_Extent]) -> int:
        """Return the first wave that follows all uses of `extents`."""
        wave = 0
        for memory, low, high in extents:
            if (hull := self._hulls.get(memory)) and low < hull[1] and hull[0] < high:
                wave = max(wave, hull[2] + 1)
        return wave

    def add(self, extents: list[_Extent], wave: int) -> None:
        for memory, low, high in extents:
            if hull := self._hulls.get(memory):
                self._hulls[memory] = min(low, hull[0]), max(high, hull[1]), max(wave, hull[2])
            else:
                self._hulls[memory] = low, high, wave
