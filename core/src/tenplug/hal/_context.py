"""The state that scopes change, in one `ContextVar`, so that an op reads all of it at once.

A context is immutable. Each thread starts from the defaults, and each asyncio task from the
context in which it was created.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tenplug.hal._device import Device
    from tenplug.hal._streams import Stream
    from tenplug.tensor.tracing import Tracer


class Context:
    """The current gradient mode, default device, streams, observer and workspace.

    Attributes:
        autocast: What casts the inputs of ops, inside `tp.autocast`.
        streams: The current stream of each device on which it is not the default one.
        observer: What is told about every op, such as a profiler.
        tracer: What records ops instead of running them, inside `tp.compile`.
        plain: Whether ops can go straight to the default stream, unobserved and untraced.
        outer: The context before the latest `enter`, unless something else has changed since.
        undo: For each open scope, the field that it changed and the value to go back to.
    """

    __slots__ = (
        "autocast",
        "device",
        "grad",
        "observer",
        "outer",
        "plain",
        "streams",
        "tracer",
        "undo",
        "workspace",
    )

    def __init__(self) -> None:
        self.grad = True
        self.autocast: Any = None
        self.device: Device | None = None
        self.streams: Mapping[Device, Stream] = {}
        self.observer: Any = None
        self.tracer: Tracer | None = None
        self.workspace: Any = None
        self.undo: tuple[tuple[str, Any], ...] = ()
        self.outer: Context | None = None
        self.plain = True

    def replace(self, field: str, value: Any, undo: tuple[tuple[str, Any], ...]) -> Context:
        """Return a copy with one field changed."""
        new = object.__new__(Context)
        new.grad, new.device, new.streams = self.grad, self.device, self.streams
        new.observer, new.workspace, new.undo = self.observer, self.workspace, undo
        new.autocast, new.tracer, new.outer = self.autocast, self.tracer, None
        setattr(new, field, value)
        new.plain = not new.streams and new.observer is None and new.tracer is None
        return new


_current = ContextVar("tenplug", default=Context())  # noqa: B039 (a Context is immutable)

current = _current.get
"""Return the context of this thread or task."""


def assign(field: str, value: Any) -> None:
    """Change a field until further notice."""
    context = current()
    _current.set(context.replace(field, value, context.undo))


def enter(field: str, value: Any) -> None:
    """Change a field until the matching `leave`.

    The old value is kept in the context, not by the caller, so one scope object can be open in
    several threads at once.
    """
    context = current()
    inner = context.replace(field, value, (*context.undo, (field, getattr(context, field))))
    inner.outer = context
    _current.set(inner)


def leave(field: str) -> None:
    """Undo the latest `enter` of a field."""
    context = current()
    undo = context.undo
    if context.outer is not None and undo[-1][0] == field:
        _current.set(context.outer)
        return
    for position in reversed(range(len(undo))):
        if undo[position][0] == field:
            rest = undo[:position] + undo[position + 1 :]
            _current.set(context.replace(field, undo[position][1], rest))
            return
