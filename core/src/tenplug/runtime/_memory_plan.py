"""Giving blocks their places, so that those which are never alive together share memory."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from tenplug.plugin import Place
from tenplug.runtime._shadow import Block, Command

ALIGNMENT = 64


class MemoryPlan(NamedTuple):
    """The size of each buffer, and the place of each block in them."""

    buffers: list[int]
    places: dict[Block, Place]


def _events(commands: Sequence[Command], skipped: Container[Block]) -> Iterator[tuple[Block, bool]]:
    """Yield each block with True before its first command, and with False after its last."""
    used = [[b for b in dict.fromkeys(c.reads + c.writes) if b not in skipped] for c in commands]
    last = {block: position for position, blocks in enumerate(used) for block in blocks}
    born: set[Block] = set()
    for position, blocks in enumerate(used):
        yield from [(block, True) for block in blocks if block not in born]
        born.update(blocks)
        yield from [(block, False) for block in blocks if last[block] == position]


def in_buffers(commands: Sequence[Command], skipped: Container[Block]) -> MemoryPlan:
    """Give each block a whole buffer, which a later one of the same size may have again."""
    plan, idle = MemoryPlan([], {}), defaultdict[int, list[Place]](list)
    for block, born in _events(commands, skipped):
        if not born:
            idle[block.nbytes].append(plan.places[block])
        elif idle[block.nbytes]:
            plan.places[block] = idle[block.nbytes].pop()
        else:
            plan.places[block] = Place(len(plan.buffers), 0)
            plan.buffers.append(block.nbytes)
    return plan


def in_arena(commands: Sequence[Command], skipped: Container[Block]) -> MemoryPlan:
    """Put all blocks in one buffer, each in the smallest gap that it fits."""
    arena, places = _Arena(), dict[Block, Place]()
    for block, born in _events(commands, skipped):
        size = -(-block.nbytes // ALIGNMENT) * ALIGNMENT
        if born:
            places[block] = Place(0, arena.take(size) if size else 0)
        elif size:
            arena.give(places[block].offset, size)
    return MemoryPlan([arena.size] if places else [], places)


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # (size, start), sorted.
        self.ends: dict[int, int] = {}  # Of each gap, by its start.
        self.starts: dict[int, int] = {}  # The reverse.

    def take(self, size: int) -> int:
        fit = bisect.bisect_left(self.gaps, (size, 0))
        # If none fits, the arena grows, from the gap at its end if there is one.
        start = self.gaps[fit][1] if fit < len(self.gaps) else self.starts.get(self.size, self.size)
        end = self._close(start) if start in self.ends else start
        if end > start + size:
            self._open(start + size, end)
        self.size = max(self.size, start + size)
        return start

    def give(self, start: int, size: int) -> None:
        end = self._close(start + size) if start + size in self.ends else start + size
        if start in self.starts:
            self._close(start := self.starts[start])
        self._open(start, end)

    def _open(self, start: int, end: int) -> None:
        bisect.insort(self.gaps, (end - start, start))
        self.ends[start], self.starts[end] = end, start

    def _close(self, start: int) -> int:
        end = self.ends.pop(start)
        del self.starts[end], self.gaps[bisect.bisect_left(self.gaps, (end - start, start))]
        return end
