"""Work that follows each backward pass, such as averaging gradients between processes."""

from __future__ import annotations

import contextlib
import itertools
import weakref
from collections.abc import Iterator, Set
from contextvars import ContextVar

from tenplug.tensor.tape import Edge

living: dict[int, weakref.ref[Follower]] = {}
"""By their numbers, the oldest first."""

_numbers = itertools.count()
_paused = ContextVar("tenplug.paused", default=frozenset[int]())


class Follower:
    """Is told of every `backward`, in a trace too, for as long as it lives."""

    def __init__(self) -> None:
        self._number = number = next(_numbers)
        forget = living.pop  # The module's names may be gone by the time that this object is.
        living[number] = weakref.ref(self, lambda _: forget(number))

    def after_backward(self, reached: Set[Edge]) -> None:
        """Act on a pass that has added to the `grad` of the leaves among `reached`."""
        raise NotImplementedError

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Return a scope in which the passes of this thread or task go untold."""
        token = _paused.set(_paused.get() | {self._number})
        try:
            yield
        finally:
            _paused.reset(token)


def active() -> tuple[int, ...]:
    """Return the numbers of those that a pass would now tell. A trace holds only for the same."""
    return tuple([n for n in list(living) if n not in _paused.get()]) if living else ()


def tell(reached: Set[Edge]) -> None:
    """Tell the active followers of a pass."""
    for number in active():
        if (reference := living.get(number)) and (follower := reference()):
            follower.after_backward(reached)
