"""Doing once the work that depends on constants alone, and again when one of them changes.

That is folded batch norms, packed weights, and any cast or copy that a kernel wants of a weight.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from tenplug.hal._device import Device
from tenplug.hal._streams import streams_of
from tenplug.ops import Tensor
from tenplug.plugin import NativeEvent, NativeStream
from tenplug.plugin._dtypes import uint8
from tenplug.runtime._mapped import MappedStorage
from tenplug.runtime._program import Program
from tenplug.runtime._shadow import Block, Command, Spot
from tenplug.tensor.memory import Storage, dense_spec, storage_of

MAX_GROWTH, SMALL = 32, 2**20
"""A result may be kept if it is at most so many times what it is made of, or so many bytes."""

_marks = attrgetter("version", "lent")


class Watched:
    """Tells whether any of some storages may have been written to since `settle`."""

    def __init__(self, storages: Iterable[Storage]) -> None:
        self._storages = list(dict.fromkeys(storages))
        self._seen: list[Any] | None = None

    def changes(self) -> list[Any] | None:
        """Return None if none has, and else what to hand to `settle` once that is dealt with."""
        marks = list(map(_marks, self._storages))
        if marks == self._seen:
            return None
        # What NumPy can still write to may change at any time, so it never settles.
        return [None] if any(storage.loans for storage in self._storages) else marks

    def settle(self, marks: list[Any]) -> None:
        self._seen = marks


class Prelude:
    """Connected commands on constants. Graphs that have the same ones share their results."""

    def __init__(
        self,
        device: Device,
        commands: Sequence[Command],
        sources: Mapping[Block, Tensor],
        kept: Sequence[Block],
    ) -> None:
        specs = {block: dense_spec((block.nbytes,), uint8, device) for block in kept}
        self.program = Program(device, commands, list(sources), specs)
        self.sources, self.nbytes = list(sources.values()), sum(block.nbytes for block in kept)
        self._streams, self._watched = streams_of(device), Watched(map(storage_of, self.sources))
        self._latest: tuple[list[Tensor], NativeStream, NativeEvent] = [], None, None

    def results(self, stream: NativeStream) -> list[Tensor]:
        """Return the kept blocks, up to date for `stream`. A replay may go on with older ones."""
        if (marks := self._watched.changes()) is not None:
            results = self.program.run(stream, self.sources)
            self._latest = results, stream, self._streams.record_event(stream, False, False)
            self._watched.settle(marks)
            for storage in map(storage_of, self.sources):
                if isinstance(storage, MappedStorage):  # Most are needed no more.
                    storage.evict()
        results, maker, done = self._latest
        if stream is not maker:
            self._streams.wait_event(stream, done)
        return results


_preludes: weakref.WeakValueDictionary[Hashable, Prelude] = weakref.WeakValueDictionary()


def hoist(
    device: Device,
    commands: Sequence[Command],
    constants: Mapping[Block, Tensor],
    changing: Collection[Block],
) -> tuple[list[Command], list[tuple[Prelude, list[Block]]]]:
    """Return the commands that every call needs, and the others as preludes with their results.

    Args:
        changing: The blocks that are new or different at each call.
    """
    live = _live(commands, changing)
    remaining = [command for position, command in enumerate(commands) if position in live]
    wanted = {block for command in remaining for block in command.reads}
    hoisted = [command for position, command in enumerate(commands) if position not in live]
    preludes = []
    for group in _connected(hoisted, constants):
        blocks = dict.fromkeys(block for each in group for block in each.reads + each.writes)
        sources = {block: constants[block] for block in blocks if block in constants}
        kept = [block for block in blocks if block in wanted and block not in constants]
        if kept:
            key = _signature(device, group, list(blocks), sources, kept)
            prelude = _preludes.get(key) or Prelude(device, group, sources, kept)
            preludes.append((_preludes.setdefault(key, prelude), kept))
    # A prelude needs its sources and its results at once, which costs least while little is kept.
    return remaining, sorted(preludes, key=lambda pair: -pair[0].nbytes)


def _live(commands: Sequence[Command], changing: Collection[Block]) -> set[int]:
    """Return the positions of the commands that cannot be hoisted."""
    users: defaultdict[Block, list[int]] = defaultdict(list)
    last_write: dict[Block, int] = {}
    for position, command in enumerate(commands):
        for block in command.reads + command.writes:
            users[block].append(position)
        last_write.update(dict.fromkeys(command.writes, position))
    live: set[int] = set()
    pending = [*changing, *(b for each in filter(_expands, commands) for b in each.writes)]
    while pending:
        for position in users.pop(pending.pop(), ()):
            if position not in live:
                live.add(position)
                command = commands[position]
                # A prelude keeps only the last contents of a block.
                pending += [b for b in command.reads if last_write.get(b, -1) > position]
                pending += command.writes
    return live


def _expands(command: Command) -> bool:
    """Return whether keeping its result would cost much memory, as a broadcast bias would."""
    read, written = (
        sum(block.nbytes for block in each) for each in (command.reads, command.writes)
    )
    return command.route != "upload" and written > max(MAX_GROWTH * read, SMALL)


def _connected(commands: Sequence[Command], constants: Collection[Block]) -> list[list[Command]]:
    """Return the commands in groups that share no block but constants."""
    parents: dict[Block, Block] = {}

    def root(block: Block) -> Block:
        while (parent := parents.get(block, block)) is not block:
            parents[block] = block = parents.get(parent, parent)
        return block

    for command in commands:
        for block in command.reads + command.writes:
            if block not in constants:
                parents[root(command.writes[0])] = root(block)
    groups: defaultdict[Block, list[Command]] = defaultdict(list)
    for command in commands:
        groups[root(command.writes[0])].append(command)
    return list(groups.values())


def _signature(
    device: Device,
    commands: Sequence[Command],
    blocks: Sequence[Block],
    sources: Mapping[Block, Tensor],
    kept: Sequence[Block],
) -> Hashable:
    numbers = {block: number for number, block in enumerate(blocks)}

    def described(argument: Any) -> Hashable:
        return (
            (numbers[argument.block], argument.offset) if type(argument) is Spot else repr(argument)
        )

    return (
        device,
        tuple([(each.key, *map(described, each.arguments)) for each in commands]),
        tuple([(numbers[block], storage_of(x), x._offset) for block, x in sources.items()]),
        tuple([numbers[block] for block in kept]),
    )
