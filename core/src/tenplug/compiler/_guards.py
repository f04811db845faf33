"""Guards: the Python state that a trace depends on, and checking it quickly at every call."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tenplug.compiler._arguments import ATOMS
from tenplug.ops import Tensor


class Guard:
    """One thing that must stay as it was.

    Attributes:
        path: How the user would spell it.
        read: Returns its present state. It is a C callable where that is possible.
        restore: Puts an earlier state back, where that is possible.
        tolerates: Says whether the present state is as good, though it differs.
        tensor: The tensor whose state it is, if it is one's.
        member: Whether it is a Module's member or a tensor's memory, which seldom come back.
    """

    __slots__ = ("expected", "member", "path", "read", "restore", "tensor", "tolerates")

    def __init__(
        self,
        path: str,
        read: Callable[[], Any],
        restore: Callable[[Any], object] | None = None,
        tolerates: Callable[[], bool] | None = None,
        *,
        tensor: Tensor | None = None,
        member: bool = False,
    ) -> None:
        self.path, self.read, self.restore, self.tolerates = path, read, restore, tolerates
        self.tensor, self.member, self.expected = tensor, member, read()

    def holds(self) -> bool:
        if _same(self.expected, self.read()):
            return True
        return self.tolerates is not None and self.tolerates()


def _same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(_same, a, b)))
    if isinstance(a, bytes | str):
        return bool(a == b)
    return isinstance(a, ATOMS) and repr(a) == repr(b)


class Guards:
    """Checks many guards in one pass in C, and looks closely only at what is not identical."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self._guards = guards
        self._reads = [guard.read for guard in guards]
        self._expected = [guard.expected for guard in guards]

    def broken(self) -> Guard | None:
        """Return the first guard that no longer holds."""
        differing = map(operator.is_not, map(operator.call, self._reads), self._expected)
        for guard in itertools.compress(self._guards, differing):
            if not guard.holds():
                return guard
        return None

    def outdated(self) -> bool:
        """Return whether the trace holds on to weights that have been replaced."""
        return any(guard.member and not guard.holds() for guard in self._guards)
