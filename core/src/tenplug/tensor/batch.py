"""Handing a backend many in-place ops at once, where its HAL has `Batches`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, cast

from tenplug import loader
from tenplug.hal._context import current
from tenplug.hal._device import Device
from tenplug.plugin import Batches, Launch
from tenplug.tensor.memory import Storage, storage_of
from tenplug.tensor.op import Op
from tenplug.tensor.routes import Targets
from tenplug.tensor.tensor import Tensor


class Batch:
    """A scope whose `into` does what `Op.into` does, but may put off the launch until `flush`.

    Launches are sorted into waves: each joins the first wave that comes after all those whose
    memory it depends on. So the result is that of running them in turn, tied weights included.
    Flush before any other op that touches what they write, or writes what they read.

    Putting off a launch must cost less than making it, so `_defer` is one pass with few calls.

    Attributes:
        into: `into(op, targets, *args)`, whose targets are among its inputs. Where nothing could
            be put off, it is `Op.into` itself.
    """

    def __init__(self) -> None:
        context = current()
        seen = context.observer is not None or context.tracer is not None
        useful = not seen and any(backend.batches for backend in loader.loaded())
        self.into: Callable[..., None] = self._into if useful else Op.into
        self._waves: dict[tuple[int, Device], list[tuple[Launch, list[Any]]]] = {}
        # Under None is all that other libraries share, where two storages may be one memory.
        self._uses: dict[Storage | None, _Use] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        del self.into  # It may refer to this object.
        self.flush()  # After an error too, since the ops before it would have run.

    def _into(self, op: Op, targets: Targets, *args: Any) -> None:
        if args[0]._spec.device._backend.batches:
            if self._defer(op, targets, args):
                return
            self.flush()
        op.into(targets, *args)

    def _defer(self, op: Op, targets: Targets, args: tuple[Any, ...]) -> bool:
        plan = op._plan(args, targets, current())
        if plan.direct is None:
            return False
        operands, written = list(args[: len(args) - len(op.attrs)]), set(targets)
        uses, wave = self._uses, 0
        mine: dict[_Use, bool] = {}  # Whether this launch writes to each.
        for position, spec in enumerate(plan.inputs):
            if spec is None:
                continue
            x = operands[position]
            operands[position], storage = x._handle, x._storage or storage_of(x)
            use = uses.get(memory := None if storage.loans else storage)
            if use is None:
                use = uses[memory] = _Use(x)
            elif use in mine and _clashes(op, targets, args):
                return False
            elif x is use.only or memory is None or use.widen(x):
                wave = max(wave, use.writable if x in written else use.readable)
            mine[use] = x in written or (use in mine and mine[use])
        for position, convert in plan.numbers:
            operands[position] = convert(operands[position])
        for use, writes in mine.items():
            if use.writable <= wave:
                use.writable = wave + 1
            if writes and use.readable <= wave:
                use.readable = wave + 1
        for target in targets:
            if target is None:
                operands.append(None)
            else:
                operands.append(target._handle)
                storage_of(target).version += 1
        self._waves.setdefault((wave, plan.device), []).append((plan.direct, operands))
        return True

    def settle(self, x: Tensor) -> None:
        """Flush if that may be needed for another op to read `x`."""
        if self._waves:
            storage = storage_of(x)
            if (use := self._uses.get(None if storage.loans else storage)) and use.readable:
                self.flush()

    def flush(self) -> None:
        """Launch all that has been put off."""
        if self._uses:
            waves, self._waves, self._uses = self._waves, {}, {}
            for (_, device), work in sorted(waves.items(), key=lambda item: item[0][0]):
                cast(Batches, device._hal).launch_all(device._stream(), work)


class _Use:
    """What the launches that have been put off do with one storage.

    Attributes:
        readable: The first wave that follows all their writes.
        writable: The first that follows their reads too.
        only: The tensor that they all use, until there is a second.
        hull: From then on, the range of bytes that holds all of those.
    """

    __slots__ = ("hull", "only", "readable", "writable")

    hull: tuple[int, int]

    def __init__(self, x: Tensor) -> None:
        self.only: Tensor | None = x
        self.readable = self.writable = 0

    def widen(self, x: Tensor) -> bool:
        """Take in `x`, and return whether it may overlap. The next slice of a buffer does not."""
        low, high = self.hull if self.only is None else _bytes_of(self.only)
        start, stop = _bytes_of(x)
        self.only, self.hull = None, (min(low, start), max(high, stop))
        return start < high and low < stop


def _bytes_of(x: Tensor) -> tuple[int, int]:
    low, high = x._spec.span
    return x._offset + low, x._offset + high


def _clashes(op: Op, targets: Targets, args: tuple[Any, ...]) -> bool:
    """Return whether `Op.into` would have to copy an input first."""
    inputs = [(position, x) for position, x in enumerate(args) if isinstance(x, Tensor)]
    return any(op._clash(*each, out) for each in inputs for out in targets if out is not None)
