"""`compile`: a cache of traces in front of a function or a Module."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import gc
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from types import MethodType
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from tenplug.autograd._nests import mapped, tensors_in
from tenplug.compiler._arguments import difference, key_of, objects_in
from tenplug.compiler._effects import effects, escaped, undo
from tenplug.compiler._guards import Guards
from tenplug.compiler._origins import traced_within
from tenplug.compiler._trace import Trace
from tenplug.compiler._tracer import Tracer
from tenplug.compiler._watch import Watch
from tenplug.hal import _device
from tenplug.hal._context import current
from tenplug.hal._lock import ForkSafeLock
from tenplug.loader._wording import warn
from tenplug.nn import Module
from tenplug.ops import Tensor
from tenplug.plugin._errors import CompileError, RetraceWarning
from tenplug.tensor import followers
from tenplug.tensor.backward import inspector
from tenplug.tensor.modes import numeric_modes
from tenplug.tensor.tape import clock

OFTEN, RECENTLY = 8, 32
"""The warning comes when so many of so many consecutive calls have had to trace."""

P = ParamSpec("P")
R = TypeVar("R")

_tracing = ForkSafeLock()


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Compiling makes many objects and no garbage, so a collector would scan them over and over."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _in_own_context(function: Callable[P, R]) -> Callable[P, R]:
    """Ctrl-C can come while a scope is being left, and must not leave the thread tracing."""

    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        return contextvars.copy_context().run(function, *args, **kwargs)

    return run


class CompileInfo(NamedTuple):
    """Calls that replayed a trace, calls that had to make one, and the traces now kept."""

    hits: int
    traces: int
    size: int
    max_size: int


class _Entry:
    __slots__ = ("guards", "trace", "used")

    def __init__(self, guards: Guards, trace: Trace, used: int) -> None:
        self.guards, self.trace, self.used = guards, trace, used


class Compiled:
    """A compiled function; see `tp.compile`."""

    def __init__(self, function: Callable[..., Any], cache_size: int) -> None:
        if not isinstance(function, Module):
            functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._limit = function, cache_size
        self._name = getattr(function, "__name__", type(function).__name__)
        self._entries: dict[Any, tuple[_Entry, ...]] = {}
        self._calls = self._traces = 0
        self._misses: deque[int] = deque(maxlen=OFTEN)
        self._latest: tuple[Any, Trace] | None = None
        self._cause: str | None = None
        self._warned = False

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Inside another trace it is a part of that one, and NaNs are found only op by op.
        if current().tracer is not None or inspector.get() is not None:
            return self.__wrapped__(*args, **kwargs)
        self._calls += 1
        key, tensors = _keyed(args, kwargs)
        found = self._cached(key, tensors)
        if isinstance(found, str):
            with _tracing.held:
                found = self._cached(key, tensors)  # Another thread may have traced it meanwhile.
                if isinstance(found, str):
                    self._missed(self._cause or found)
                    self._drop_outdated(key)
                    with _without_collections(), self._watching(key) as watch:
                        trace, passed, stored = self._trace(watch, key, tensors, args, kwargs)
                        return trace.replay(passed, stored)
        return found[0].replay(found[1])

    def _cached(self, key: Any, tensors: list[Tensor]) -> tuple[Trace, list[Tensor]] | str:
        """Return a trace that fits, with its inputs, or else why none does."""
        cause = ""
        for entry in self._entries.get(key, ()):
            if (guard := entry.guards.broken()) is not None:
                cause = cause or f"{guard.path} has changed"
            elif isinstance(passed := entry.trace.accept(tensors), str):
                cause = cause or passed
            else:
                entry.used, self._latest = self._calls, (key, entry.trace)
                return entry.trace, passed
        if cause or self._latest is None:
            return cause
        (args, kwargs, _), (old_args, old_kwargs, _) = key, self._latest[0]
        changed = difference(old_args, args, "args") or difference(old_kwargs, kwargs, "kwargs")
        return changed or "a scope, such as no_grad, autocast or a numeric mode, has changed"

    def _missed(self, cause: str) -> None:
        self._misses.append(self._calls)
        often = len(self._misses) == OFTEN and self._calls - self._misses[0] < RECENTLY
        if often and not self._warned:
            self._warned = True
            warn(
                f"compile: {self._name} has been traced {OFTEN} times in a few calls, this time"
                f" because {cause}. Pad inputs to a few shapes, and keep what changes in tensors"
                " that are written in place.",
                RetraceWarning,
            )

    @contextlib.contextmanager
    def _watching(self, key: Any) -> Iterator[Watch]:
        """Return a scope after which no tensor that the function has stored is without values."""
        objects = [(f"an argument, {type(each).__name__}", each) for each in objects_in(key[:2])]
        watch = Watch([(self._name, self.__wrapped__), *objects])
        try:
            yield watch
        finally:
            undo(watch)
            watch.close()

    @_in_own_context
    def _trace(
        self, watch: Watch, key: Any, tensors: list[Tensor], args: Any, kwargs: Any
    ) -> tuple[Trace, list[Tensor], list[Tensor]]:
        """Return a new trace, the tensors to replay it on, and the traced ones that were stored."""
        self._traces += 1
        tracer, since = Tracer(watch.following), next(clock)
        placeholders = {x: tracer.placeholder(x) for x in tensors}
        for position, (x, traced) in enumerate(placeholders.items()):
            tracer.gradients.attach(traced, x, position)
        given = mapped(lambda x: placeholders[x] if isinstance(x, Tensor) else x, (args, kwargs))
        before = _outline(given)
        with tracer.active():
            result = self.__wrapped__(*given[0], **given[1])
        if _outline(given) != before:
            raise CompileError(
                f"compile: {self._name} changes a list, dict or dataclass among its arguments."
                " Return the new values instead, or write to the tensors in place."
            )
        stored = escaped(watch)
        if hidden := set(traced_within(result)).difference(tensors_in(result), stored):
            raise CompileError(
                f"compile: {self._name} returns a tensor of shape {hidden.pop().shape} inside an"
                " object that is no tuple, list, dict or dataclass."
            )
        trace = Trace(tracer, list(placeholders.values()), result, stored, since)
        if not set(stored).issuperset(escaped(watch)):
            raise CompileError(
                f"compile: a hook or a custom gradient in {self._name} stores a tensor, which a"
                " backward pass from outside cannot repeat. Call backward inside the function, or"
                " copy the value to a tensor that is already there."
            )
        guards, stores, changed = effects(watch, tracer.uses)
        self._latest = key, trace
        self._cause = None if changed is None else f"it changes {changed.path} itself"
        if changed is None:
            trace.repeat(stores, stored)
            self._keep([(key, _Entry(Guards(guards), trace, self._calls)), *self._listed()])
        return trace, tracer.passed, stored

    def _listed(self) -> list[tuple[Any, _Entry]]:
        """Return the entries with their keys, the one used last first."""
        pairs = [(key, entry) for key, entries in self._entries.items() for entry in entries]
        return sorted(pairs, key=lambda pair: -pair[1].used)

    def _keep(self, pairs: Sequence[tuple[Any, _Entry]]) -> None:
        entries: dict[Any, tuple[_Entry, ...]] = {}
        for key, entry in pairs[: self._limit]:
            entries[key] = (*entries.get(key, ()), entry)
        self._entries = entries  # Whole, since other threads read it without the lock.

    def _drop_outdated(self, key: Any) -> None:
        """Free replaced weights, but for one set: code may swap two, as with a moving average."""
        pairs = self._listed()
        outdated = {entry for _, entry in pairs if entry.guards.outdated()}
        outdated.discard(next((e for k, e in pairs if e in outdated and k == key), None))
        self._keep([pair for pair in pairs if pair[1] not in outdated])

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """Return the graph before and after the passes, its kernels, memory and fallbacks.

        It is that of the latest call, or the one for the given arguments, which is then not run.
        """
        if self._latest is not None and not args and not kwargs:
            return self._latest[1].explain()
        key, tensors = _keyed(args, kwargs)
        with _tracing.held:
            if isinstance(found := self._cached(key, tensors), str):
                with _without_collections(), self._watching(key) as watch:
                    return self._trace(watch, key, tensors, args, kwargs)[0].explain()
        return found[0].explain()

    def cache_info(self) -> CompileInfo:
        """Return how often it has replayed and traced, and how many traces it keeps."""
        size = sum(map(len, self._entries.values()))
        return CompileInfo(max(self._calls - self._traces, 0), self._traces, size, self._limit)

    def cache_clear(self) -> None:
        """Forget all traces, as after a change that no guard sees."""
        self._entries, self._latest = {}, None

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:  # It was decorated.
            return name
        return Compiled, (self.__wrapped__, self._limit)

    def __repr__(self) -> str:
        return f"<compiled {self._name}>"


def _keyed(args: Any, kwargs: Any) -> tuple[Any, list[Tensor]]:
    tensors: dict[Tensor, int] = {}
    context = current()
    modes = context.grad, context.autocast, _device.device(), numeric_modes(), followers.active()
    return (key_of(args, tensors), key_of(kwargs, tensors) if kwargs else _NONE, modes), [*tensors]


_NONE = key_of({}, {})


def _outline(nest: Any) -> Any:
    return key_of(mapped(lambda x: id(x) if isinstance(x, Tensor) else x, nest), {})


class CompiledModule(Module):
    """A Module whose calls are compiled. It has the very same attributes as the original."""

    __slots__ = ("_compiled",)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(*args, **kwargs)

    def explain(self, *args: Any, **kwargs: Any) -> str:
        """See `Compiled.explain`."""
        return str(self._compiled.explain(*args, **kwargs))

    def cache_info(self) -> CompileInfo:
        """See `Compiled.cache_info`."""
        return CompileInfo(*self._compiled.cache_info())

    def cache_clear(self) -> None:
        """See `Compiled.cache_clear`."""
        self._compiled.cache_clear()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return compiled_module, (self._compiled.__wrapped__, self._compiled._limit)


@functools.cache
def _compiled_class(kind: type) -> type:
    space = {"__module__": kind.__module__, "__init__": kind.__init__}  # type: ignore[misc]
    return type(kind.__name__, (CompiledModule, kind), space)


def compiled_module(module: Module, cache_size: int) -> Module:
    if isinstance(module, CompiledModule):
        module = module._compiled.__wrapped__
    twin: Module = object.__new__(_compiled_class(cast(type, type(module))))
    object.__setattr__(twin, "__dict__", vars(module))
    object.__setattr__(twin, "_compiled", Compiled(module, cache_size))
    return twin
