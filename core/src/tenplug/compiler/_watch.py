"""Finding the guards of a trace, by walking from the function to all that its code can name.

Each piece of code is seen as it starts to run, before it can change anything. Its globals and
closure variables are then followed, and so are its attribute names, on every object found so far.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

import tenplug
from tenplug.compiler._arguments import ATOMS
from tenplug.compiler._guards import Guard
from tenplug.compiler._names import names_in
from tenplug.hal._context import current
from tenplug.nn import Module
from tenplug.ops import Tensor
from tenplug.optim._group import Group
from tenplug.tensor.tracing import Traced

MAX_ITEMS = 4096
"""Of a larger container only the length is guarded, and of a larger array nothing but identity."""

_MISSING = object()
_PACKAGE, _STANDARD = (os.path.dirname(m.__file__ or "") + os.sep for m in (tenplug, os))  # noqa: PTH120
_MODELS = ("nn", "optim", "amp", "autograd")
"""The parts of tenplug whose objects hold a model's settings. The rest holds none."""

Name = tuple[str, str]
"""("variable" or "attribute", the name)."""


class Watched(NamedTuple):
    """What a call depends on, and what it changed.

    Attributes:
        changed: A guard that the call itself broke, so that no replay can stand for it.
        escaped: The traced tensors that it stored.
    """

    guards: list[Guard]
    changed: Guard | None
    escaped: list[Tensor]


class Watch:
    """Collects guards while one call is traced."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        # With each guard, the names through which it is reached, and what holds the state.
        self._guards: list[tuple[Guard, set[Name], Callable[[], Any]]] = []
        self._seen: dict[object, tuple[object, set[Name]]] = {}
        self._ran: set[tuple[CodeType, int]] = set()
        self._known: set[object] = set()  # The attribute names and the code that have come up.
        self._waiting: defaultdict[object, list[Callable[[], None]]] = defaultdict(list)
        self._read: set[Name] = {("root", "")}
        self._queue: deque[tuple[object, str, set[Name]]] = deque()
        self._reflective = False
        self._queue.extend((value, path, {("root", "")}) for path, value in roots)
        self._drain()

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Return the scope in which running code is noticed. A debugger keeps working in it."""
        previous, ran = sys.gettrace(), self._ran

        def called(frame: FrameType, event: Any, argument: Any) -> Any:
            if (frame.f_code, id(frame.f_globals)) not in ran and current().tracer is not None:
                self._enter(frame)
            local = previous and previous(frame, event, argument)
            sys.settrace(called)  # A tracer in C installs itself again when it is called.
            return local

        sys.settrace(called)
        try:
            yield
        finally:
            sys.settrace(previous)

    def finish(self) -> Watched:
        guards, changed, escaped = [], None, []
        for guard, names, holder in self._guards:
            if guard.holds():
                guards.append(guard)
                continue
            stored = [x for x in tensors_within(holder()) if isinstance(x._handle, Traced)]
            escaped += stored
            if stored or not self._read.isdisjoint(names):  # Otherwise it is a mere tally.
                changed = changed or guard
        return Watched(guards, changed, list(dict.fromkeys(escaped)))

    def undo(self) -> None:
        """Take traced tensors out of the variables and containers that they were stored in."""
        for guard, _, holder in self._guards:
            if guard.restore is not None and not guard.holds():
                found = tensors_within(holder())
                if any(isinstance(x._handle, Traced) for x in found):
                    guard.restore(guard.expected)

    # Code

    def _enter(self, frame: FrameType) -> None:
        code, space = frame.f_code, frame.f_globals
        origin = _origin(code.co_filename)
        if origin in ("user", "model") and _importing(frame):
            return
        self._ran.add((code, id(space)))
        if origin not in ("user", "model"):
            return
        names = names_in(code)
        self._read.update(("attribute", name) for name in names.read_attributes)
        self._learn([code, *names.attributes])
        if origin == "user":
            self._read.update(("variable", name) for name in names.read_variables)
            self._learn(("user", name) for name in names.attributes)
            for name in names.variables - {*code.co_freevars, *code.co_cellvars}:
                self._entry(space, name, name, ("variable", name))
            if names.reflective and not self._reflective:
                self._reflective = True
                self._learn([key for key in self._waiting if isinstance(key, str)])
        self._drain()

    def _learn(self, keys: Iterable[object]) -> None:
        for key in keys:
            self._known.add(key)
            for follow in self._waiting.pop(key, ()):
                follow()

    def _when(self, key: object, follow: Callable[[], None]) -> None:
        if key in self._known or (self._reflective and isinstance(key, str)):
            follow()
        else:
            self._waiting[key].append(follow)

    # Values

    def _first(self, key: object, keep: object, names: set[Name]) -> set[Name] | None:
        """Return the set of names for something not seen before, and else add to that it has."""
        if key in self._seen:
            self._seen[key][1].update(names)
            return None
        self._seen[key] = keep, (own := set(names))
        return own

    def _add(self, guard: Guard, names: set[Name], follow: bool = True) -> None:
        self._guards.append((guard, names, guard.read))
        if follow:
            self._queue.append((guard.expected, guard.path, names))

    def _entry(self, space: Any, key: str, path: str, name: Name, default: Any = _MISSING) -> None:
        """Guard one entry of a namespace."""
        if names := self._first((id(space), key), space, {name}):
            restore = partial(_restore_entry, space, key) if isinstance(space, dict) else None
            self._add(Guard(path, partial(space.get, key, default), restore), names)

    def _drain(self) -> None:
        while self._queue:
            value, path, names = self._queue.popleft()
            opaque = value is _MISSING or isinstance(value, ATOMS)
            if not opaque and (own := self._first(id(value), value, names)):
                self._visit(value, path, own)

    def _visit(self, value: Any, path: str, names: set[Name]) -> None:
        inside: list[Any] = []
        if isinstance(value, Tensor):
            self._tensor(value, path)
        elif isinstance(value, np.ndarray):
            if value.size <= MAX_ITEMS:
                self._add(Guard(path, value.tobytes), names, follow=False)
        elif isinstance(value, FunctionType):
            self._when(value.__code__, partial(self._closure, value))
            inside = [getattr(value, "__wrapped__", None)]
        elif isinstance(value, MethodType):
            inside = [value.__self__, value.__func__]
        elif isinstance(value, partial):
            inside = [value.func, value.args, value.keywords]
        elif isinstance(value, property | staticmethod | classmethod):
            inside = [value.fget if isinstance(value, property) else value.__func__]
        elif isinstance(value, type):
            self._class(value)
        else:
            if isinstance(value, dict | list | tuple | set | frozenset | deque):
                self._container(value, path, names)
            inside = [getattr(value, "__self__", None)] if inspect.isbuiltin(value) else []
            self._object(value, path)
        self._queue.extend((each, path, names) for each in inside)

    def _tensor(self, x: Tensor, path: str) -> None:
        root = {("root", "")}
        for field in ("_handle", "_spec", "_node"):
            self._add(Guard(path, partial(getattr, x, field)), root, follow=False)
        if x.requires_grad and x.is_leaf:
            self._add(Guard(f"the hooks of {path}", partial(getattr, x._leaf, "hooks")), root)

    def _closure(self, function: FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            # tenplug's wrappers, such as that of `no_grad`, lead to the user's function this way.
            user = _origin(code.co_filename) == "user"
            if names := self._first(id(cell), cell, {("variable", name) if user else ("root", "")}):
                restore = partial(setattr, cell, "cell_contents")
                self._add(Guard(name, partial(_contents, cell), restore), names)
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self._queue.append((default, f"a default of {code.co_name}", {("root", "")}))

    def _container(self, value: Any, path: str, names: set[Name]) -> None:
        if len(value) > MAX_ITEMS:
            self._add(Guard(path, partial(len, value)), names, follow=False)
            return
        items: list[Any] = list(value.items() if isinstance(value, dict) else enumerate(value))
        if isinstance(value, Group):  # Optimizers read what varies from tensors, and users may not.
            self._add(Guard(path, partial(tuple, value)), names, follow=False)
            for key, _ in items:
                entry = partial(self._entry, value, key, f"{path}[{key!r}]", ("root", ""))
                self._when(("user", key), entry) if key in value.varying else entry()
            return
        if isinstance(value, dict):
            guard = Guard(path, partial(_flat, value), partial(_refill, value))
            self._add(guard, names, follow=False)
        elif not isinstance(value, tuple | frozenset):
            self._add(Guard(path, partial(tuple, value), partial(_refill, value)), names, False)
        for key, item in items:
            shown = repr(key) if isinstance(key, ATOMS) else "..."
            self._queue.append((item, f"{path}[{shown}]", names))

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if _origin_of(base) == "user" and self._first(
                ("class", id(base)), base, {("root", "")}
            ):
                space = vars(base)
                for name, value in space.items():
                    path = f"{base.__name__}.{name}"
                    entry = partial(self._entry, space, name, path, ("attribute", name))
                    # Python calls special methods without naming them.
                    special = name.startswith("__") and isinstance(value, FunctionType)
                    entry() if special else self._when(name, entry)

    def _object(self, value: Any, path: str) -> None:
        kind = type(value)
        if isinstance(value, ModuleType):
            if _origin(getattr(value, "__file__", None) or "<frozen>") != "user":
                return
        elif _origin_of(kind) == "core":
            self._queue.append((getattr(value, "__wrapped__", None), path, {("root", "")}))
            return
        self._queue.append((kind, path, {("root", "")}))
        slots, defaults = _layout(kind)
        for name in slots:
            guard = Guard(f"{path}.{name}", partial(getattr, value, name, _MISSING))
            guard.restore = partial(setattr, value, name)
            self._when(name, partial(self._add, guard, {("attribute", name)}))
        space = getattr(value, "__dict__", None)
        if not isinstance(space, dict):
            return
        for name in {**space, **defaults}:
            default = defaults.get(name, _MISSING)
            entry = partial(
                self._entry, space, name, f"{path}.{name}", ("attribute", name), default
            )
            # A Module lists its members without naming them, and so does a wrapper its function.
            member = isinstance(value, Module) and isinstance(space.get(name), Tensor | Module)
            if member or name == "__wrapped__":
                self._read.add(("attribute", name))
                entry()
            else:
                self._when(name, entry)
        if not isinstance(value, ModuleType):
            self._additions(space, path, {*space, *defaults})

    def _additions(self, space: dict[str, Any], path: str, before: set[str]) -> None:
        """Guard against new attributes, unless nothing reads them."""
        read = self._read

        def added() -> dict[str, Any]:
            return {name: space[name] for name in space.keys() - before}

        def harmless() -> bool:
            return not any(
                ("attribute", name) in read or isinstance(value, Module) or tensors_within(value)
                for name, value in added().items()
            )

        def restore(_: int) -> None:
            for name in added():
                del space[name]

        guard = Guard(f"the attributes of {path}", partial(len, space), restore, harmless)
        self._guards.append((guard, {("root", "")}, added))


def tensors_within(value: object) -> list[Tensor]:
    """Return the tensors in containers and in the attributes of objects, to any depth."""
    found, seen, stack = [], set(), [value]
    while stack:
        value = stack.pop()
        if isinstance(value, (*ATOMS, type, ModuleType, FunctionType)) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Tensor):
            found.append(value)
        elif _origin_of(type(value)) != "core":
            if isinstance(value, dict | list | tuple | set | frozenset | deque):
                stack.extend(value.values() if isinstance(value, dict) else value)
            stack.extend(getattr(value, "__dict__", {}).values())
            stack.extend(getattr(value, name, None) for name in _layout(type(value))[0])
    return found


@functools.cache
def _origin(file: str) -> str:
    """Return whose code a file holds: "user", "model" (see `_MODELS`), "core" or "standard"."""
    if file.startswith(_PACKAGE):
        part = file.removeprefix(_PACKAGE).partition(os.sep)[0]
        return "model" if part in _MODELS else "core"
    standard = file.startswith(_STANDARD) and "-packages" not in file
    return "standard" if standard or file.startswith("<frozen") else "user"


def _origin_of(kind: type) -> str:
    module = sys.modules.get(kind.__module__)
    file = getattr(module, "__file__", None)
    built_in = kind.__module__ in sys.stdlib_module_names and file is None
    return "standard" if built_in else _origin(file or "")


def _layout(kind: type) -> tuple[list[str], dict[str, Any]]:
    """Return the slots of a class, and the plain data that its instances fall back on."""
    slots, defaults = [], {}
    for base in reversed(kind.__mro__):
        if _origin_of(base) != "standard":
            for name, value in vars(base).items():
                if inspect.ismemberdescriptor(value):
                    slots.append(name)
                elif not name.startswith("__") and not hasattr(type(value), "__get__"):
                    defaults[name] = value
    return slots, defaults


def _importing(frame: FrameType | None) -> bool:
    """Return whether a frame runs for an import that the traced function has set off."""
    while frame is not None and not frame.f_code.co_filename.startswith(f"{_PACKAGE}compiler"):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _flat(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return (*mapping, *mapping.values())


def _refill(container: Any, items: tuple[Any, ...]) -> None:
    container.clear()
    if isinstance(container, dict):
        container.update(zip(items, items[len(items) // 2 :], strict=False))
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


def _restore_entry(space: dict[str, Any], key: str, value: Any) -> None:
    if value is _MISSING:
        del space[key]
    else:
        space[key] = value
