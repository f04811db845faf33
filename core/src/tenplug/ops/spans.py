"""Runs of positions along an axis. They are ranges, unless a size is symbolic."""

from __future__ import annotations

from typing import Any

from tenplug.plugin import Span
from tenplug.tensor.numbers import Symbolic

Run = range | Span


def between(start: int, stop: int) -> Run:
    """Return `range(start, stop)`, where `start` is at most `stop`."""
    return range(start, stop) if type(start) is type(stop) is int else Span(start, stop - start)


def whole(size: int) -> Run:
    return range(size) if type(size) is int else Span(0, size)


def length(run: Run) -> int:
    return len(run) if isinstance(run, range) else run.length


def sliced(size: int, item: slice) -> Run:
    """Return `range(size)[item]`."""
    start, stop = item.start, item.stop
    if type(size) is int and not (isinstance(start, Symbolic) or isinstance(stop, Symbolic)):
        return range(size)[item]
    step = range(0)[:: item.step].step
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(end: Any, default: int) -> Any:
        return default if end is None else max(end + size, low) if end < 0 else min(end, high)

    start = clamped(start, low if step > 0 else high)
    stop = clamped(stop, high if step > 0 else low)
    distance = stop - start if step > 0 else start - stop
    return Span(start, (distance - 1) // abs(step) + 1, step) if distance >= 0 else range(0)


def diagonal_length(rows: int, columns: int) -> int:
    return min(rows, columns)
