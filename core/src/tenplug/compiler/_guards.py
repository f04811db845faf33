"""Guards: the Python state that a trace depends on, and checking it quickly at every call."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Sequence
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
        parts: Live views of a container, if its state is their items, one after another.
        entry: The arguments for which `dict.get` returns the state, if there are such.
    """

    __slots__ = (
        *("entry", "expected", "member", "parts", "path", "read", "restore", "tensor", "tolerates"),
    )

    def __init__(
        self,
        path: str,
        read: Callable[[], Any],
        restore: Callable[[Any], object] | None = None,
        tolerates: Callable[[], bool] | None = None,
        *,
        tensor: Tensor | None = None,
        member: bool = False,
        parts: Sequence[Collection[Any]] = (),
        entry: tuple[dict[str, Any], str, Any] | None = None,
    ) -> None:
        self.path, self.read, self.restore, self.tolerates = path, read, restore, tolerates
        self.tensor, self.member, self.parts, self.entry = tensor, member, parts, entry
        self.expected = read()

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
    """Guards that hold now. Each kind is checked by identity at once, and closely if that fails."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self._guards = guards
        self._of_tensors = [guard for guard in guards if guard.tensor is not None]
        tensors = dict.fromkeys(guard.tensor for guard in guards if guard.tensor is not None)
        self._tensors = [(x, x._handle, x._spec, x._node) for x in tensors]

        self._of_containers = [guard for guard in guards if guard.parts]
        self._parts = [part for guard in guards for part in guard.parts]
        self._lengths = list(map(len, self._parts))
        self._items = list(itertools.chain.from_iterable(self._parts))

        # A large model has thousands, and leaves them out of the cache. Columns take fewest lines.
        self._of_entries = [guard for guard in guards if guard.entry]
        self._entries = list(zip(*(guard.entry for guard in guards if guard.entry), strict=True))
        self._values = [guard.expected for guard in self._of_entries]

        others = (each for each in guards if each.tensor is None and not (each.parts or each.entry))
        self._others = [(guard.read, guard.expected, guard) for guard in others]

    def broken(self) -> Guard | None:
        """Return a guard that no longer holds."""
        if self._entries and any(map(operator.is_not, map(dict.get, *self._entries), self._values)):
            for guard, value in zip(self._of_entries, self._values, strict=True):
                if guard.read() is not value and not guard.holds():
                    return guard
        for read, expected, guard in self._others:
            if read() is not expected and not guard.holds():
                return guard
        items = itertools.chain.from_iterable(self._parts)
        resized = list(map(len, self._parts)) != self._lengths
        if resized or not all(map(operator.is_, items, self._items)):
            for guard in self._of_containers:
                if not guard.holds():
                    return guard
        for x, handle, spec, node in self._tensors:
            if x._handle is not handle or x._spec is not spec or x._node is not node:
                return next((guard for guard in self._of_tensors if not guard.holds()), None)
        return None

    def outdated(self) -> bool:
        """Return whether the trace holds on to weights that have been replaced."""
        return any(guard.member and not guard.holds() for guard in self._guards)
