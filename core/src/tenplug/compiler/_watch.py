"""Finding the guards of a trace, by walking from the function to all that its code can name.

Each piece of code is seen as it starts to run, before it can change anything. Its globals and
closure variables are then followed, and so are its attribute names, on every object found so far.
"""

from __future__ import annotations

import array
import contextlib
import functools
import gc
import importlib.util
import inspect
import operator
import sys
import weakref
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, MappingView
from functools import partial
from types import CodeType, FrameType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tenplug.compiler._arguments import ATOMS
from tenplug.compiler._guards import Guard
from tenplug.compiler._names import names_in
from tenplug.compiler._origins import (
    CONTAINERS,
    MISSING,
    PACKAGE,
    contents,
    layout,
    origin_of_class,
    origin_of_file,
    origin_of_module,
    tensors_within,
)
from tenplug.hal._context import current
from tenplug.nn import Module
from tenplug.ops import Tensor
from tenplug.optim._group import Group

MAX_ITEMS = 4096
"""Of a larger container only the length is guarded, and of a larger array nothing but identity."""

_MEMOIZED = type(functools.cache(id))

Name = tuple[str, str]
"""("variable" or "attribute", the name)."""

Route = list["Name | Route"]
"""How code can get at a value: by names, and by the routes to the containers that it is in."""

_ALWAYS: Name = ("root", "")


class Sighting(NamedTuple):
    """A guard, how its state is reached, and what returns the objects that are there now."""

    guard: Guard
    route: Route
    holder: Callable[[], Any]


class Watch:
    """Collects guards while one call is traced. `_effects` judges them afterwards."""

    def __init__(self, roots: Iterable[tuple[str, object]]) -> None:
        self.sightings: list[Sighting] = []
        self._memos: list[Guard] = []
        self._seen: dict[object, tuple[object, Route]] = {}
        self._ran: set[tuple[CodeType, int]] = set()
        self._known: set[object] = set()  # The attribute names and the code that have come up.
        self._waiting: defaultdict[object, list[Callable[[], None]]] = defaultdict(list)
        self._read: set[Name] = {_ALWAYS}
        self._imports: set[str] = set()
        self._reflective = False
        self._debugger: Any = None
        self._queue = deque[tuple[object, str, Route]]((x, path, [_ALWAYS]) for path, x in roots)
        self._drain()

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Return the scope in which running code is noticed. A debugger keeps working in it."""
        self._debugger = sys.gettrace()
        sys.settrace(self._called)
        try:
            yield
        finally:
            sys.settrace(self._debugger)
        self._follow_imports()  # Those that were not loaded when their importer started.

    def close(self) -> None:
        """Drop what refers back to this watch, so that all it holds is freed with it."""
        self._waiting.clear()

    def memos(self) -> list[tuple[Guard, list[Any]]]:
        """Return a guard for each function with an `lru_cache`, and what that now holds."""
        return [
            (guard, [x for x in gc.get_referents(guard.expected) if not callable(x)])
            for guard in self._memos
        ]

    def is_read(self, sighting: Sighting) -> bool:
        """Return whether the code that ran may depend on a state, and not only write to it."""
        seen, stack = set(), [sighting.route]
        while stack:
            for each in stack.pop():
                if isinstance(each, tuple):
                    if each in self._read or self._is_computed(each):
                        return True
                elif id(each) not in seen:
                    seen.add(id(each))
                    stack.append(each)
        return False

    def _is_computed(self, name: Name) -> bool:
        """Return whether an attribute that no code names may have gone through `setattr`."""
        unnamed = name[0] == "attribute" and name[1] not in self._known
        return unnamed and ("variable", "setattr") in self._read

    # Code

    def _called(self, frame: FrameType, event: Any, argument: Any) -> Any:
        if (frame.f_code, id(frame.f_globals)) not in self._ran and current().tracer is not None:
            self._enter(frame)
        if self._debugger is None:
            return None
        local = self._debugger(frame, event, argument)
        sys.settrace(self._called)  # A tracer in C installs itself again when it is called.
        return local

    def _enter(self, frame: FrameType) -> None:
        code, space = frame.f_code, frame.f_globals
        origin = origin_of_file(code.co_filename)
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
            self._learn(("key", name) for name in names.strings)
            if "get_last_lr" in names.attributes:
                self._learn([("key", "lr")])
            for name in names.variables - {*code.co_freevars, *code.co_cellvars}:
                self._entry(space, name, name, [("variable", name)])
            for name in names.imports:
                with contextlib.suppress(ImportError):
                    self._imports.add(importlib.util.resolve_name(name, space.get("__package__")))
            if names.imports:
                self._follow_imports()
            if names.reflective:
                self._reflect()
        self._drain()

    def _follow_imports(self) -> None:
        for name in self._imports | {name.partition(".")[0] for name in self._imports}:
            self._queue.append((sys.modules.get(name), name, [_ALWAYS]))
        self._drain()

    def _reflect(self) -> None:
        """From now on, follow every attribute."""
        if not self._reflective:
            self._reflective = True
            self._release([key for key in self._waiting if isinstance(key, str)])

    def _learn(self, keys: Iterable[object]) -> None:
        self._known.update(keys := list(keys))
        self._release(keys)

    def _release(self, keys: Iterable[object]) -> None:
        for key in keys:
            for follow in self._waiting.pop(key, ()):
                follow()

    def _when(self, key: object, follow: Callable[[], None]) -> None:
        if key in self._known or (self._reflective and isinstance(key, str)):
            follow()
        else:
            self._waiting[key].append(follow)

    # Values

    def _first(self, key: object, keep: object, route: Route) -> Route | None:
        """Return the route to something not seen before, and else add to the one that it has."""
        if key in self._seen:
            self._seen[key][1].append(route)
            return None
        own: Route = [route]
        self._seen[key] = keep, own
        return own

    def _add(self, guard: Guard, route: Route, follow: bool = True) -> None:
        self.sightings.append(Sighting(guard, route, guard.read))
        if follow:
            self._queue.append((guard.expected, guard.path, route))

    def _entry(
        self,
        space: Any,
        key: str,
        path: str,
        route: Route,
        default: Any = MISSING,
        member: bool = False,
    ) -> None:
        """Guard one entry of a namespace."""
        if own := self._first((id(space), key), space, route):
            restore = partial(_restore_entry, space, key) if isinstance(space, dict) else None
            entry = (space, key, default) if type(space) is dict else None
            read = partial(space.get, key, default)
            self._add(Guard(path, read, restore, member=member, entry=entry), own)

    def _drain(self) -> None:
        while self._queue:
            value, path, route = self._queue.popleft()
            opaque = value is MISSING or isinstance(value, ATOMS)
            if not opaque and (own := self._first(id(value), value, route)):
                self._visit(value, path, own)

    def _visit(self, value: Any, path: str, route: Route) -> None:
        if isinstance(value, Tensor):
            self._tensor(value, path)
        elif isinstance(value, np.ndarray | array.array | bytearray):
            if np.size(value) <= MAX_ITEMS:
                read = partial(bytes, value) if isinstance(value, bytearray) else value.tobytes
                self._add(Guard(path, read), route, follow=False)
        elif isinstance(value, FunctionType):
            self._when(value.__code__, partial(self._function, value))
            self._attributes(vars(value), path)
        elif isinstance(value, type):
            self._class(value)
        elif isinstance(value, ModuleType):
            if origin_of_module(vars(value).get("__name__", ""), value) == "user":
                self._attributes(vars(value), path)
        elif isinstance(value, operator.attrgetter | operator.methodcaller):
            self._reflect()
        else:
            if isinstance(value, CONTAINERS):
                self._container(value, path, route)
            elif type(value) is _MEMOIZED:
                self._memos.append(Guard(f"the cache of {path}", lambda: value))
            self._object(value, path)
        self._queue.extend((each, path, route) for each in _wrapped(value))

    def _tensor(self, x: Tensor, path: str) -> None:
        for field in ("_handle", "_spec", "_node"):
            guard = Guard(path, partial(getattr, x, field), tensor=x, member=field == "_handle")
            self._add(guard, [_ALWAYS], follow=False)
        if x.requires_grad and x.is_leaf:
            self._add(Guard(f"the hooks of {path}", partial(getattr, x._leaf, "hooks")), [_ALWAYS])
        self._attributes(getattr(x, "__dict__", {}), path)

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        user = origin_of_file(code.co_filename) == "user"
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            # tenplug's wrappers, such as that of `no_grad`, lead to the user's function this way.
            if route := self._first(id(cell), cell, [("variable", name) if user else _ALWAYS]):
                restore = partial(setattr, cell, "cell_contents")
                self._add(Guard(name, partial(contents, cell), restore), route)
        # A notebook that reloads a module changes these in place.
        for field in ("__code__", "__defaults__", "__kwdefaults__") if user else ():
            guard = Guard(f"{code.co_name}.{field}", partial(getattr, function, field))
            self._add(guard, [_ALWAYS], follow=field != "__code__")

    def _container(self, value: Any, path: str, route: Route) -> None:
        if len(value) > MAX_ITEMS:
            self._add(Guard(path, partial(len, value)), route, follow=False)
            return
        items: list[Any] = list(value.items() if isinstance(value, dict) else enumerate(value))
        if isinstance(value, Group):  # Optimizers read what varies from tensors, and users may not.
            self._add(Guard(path, partial(tuple, value), parts=[value]), route, follow=False)
            for key, _ in items:
                entry = partial(self._entry, value, key, f"{path}[{key!r}]", [_ALWAYS])
                self._when(("key", key), entry) if key in value.varying else entry()
            return
        if not isinstance(value, tuple | frozenset):
            read = partial(_flat if isinstance(value, dict) else tuple, value)
            guard = Guard(path, read, partial(_refill, value), parts=_parts(value))
            self._add(guard, route, follow=False)
        for key, item in items:
            shown = repr(key) if isinstance(key, ATOMS) else "..."
            self._queue.extend(
                [(key, f"a key of {path}", route), (item, f"{path}[{shown}]", route)]
            )

    def _class(self, kind: type) -> None:
        """Guard each attribute where it is defined, and where it could come to be overridden."""
        bases = [base for base in kind.__mro__ if origin_of_class(base) in ("user", "model")]
        for position, base in enumerate(bases):
            if origin_of_class(base) != "user" or not self._first((base, "class"), base, []):
                continue
            space = vars(base)
            for name in {name for each in bases[position:] for name in vars(each)}:
                path = f"{base.__name__}.{name}"
                entry = partial(self._entry, space, name, path, [("attribute", name)])
                # Python calls special methods without naming them.
                special = name.startswith("__") and isinstance(space.get(name), FunctionType)
                entry() if special else self._when(name, entry)

    def _object(self, value: Any, path: str) -> None:
        kind = type(value)
        if (origin := origin_of_class(kind)) == "core":
            self._queue.append((getattr(value, "__wrapped__", None), path, [_ALWAYS]))
            return
        if origin == "user":
            self._add(Guard(f"the class of {path}", partial(type, value)), [_ALWAYS])
        slots, defaults = layout(kind)
        for name in slots:
            guard = Guard(f"{path}.{name}", partial(getattr, value, name, MISSING))
            guard.restore = partial(setattr, value, name)
            self._when(name, partial(self._add, guard, [("attribute", name)]))
        if isinstance(space := getattr(value, "__dict__", None), dict):
            self._attributes(space, path, defaults, isinstance(value, Module))
            self._additions(space, path, {*space, *defaults})

    def _attributes(
        self, space: dict[str, Any], path: str, defaults: Any = None, module: bool = False
    ) -> None:
        for name, default in (dict.fromkeys(space, MISSING) | (defaults or {})).items():
            member = module and isinstance(space.get(name), Tensor | Module)
            # A Module lists its members without naming them, and so does a wrapper its function.
            unnamed = member or name == "__wrapped__"
            route: Route = [_ALWAYS if unnamed else ("attribute", name)]
            entry = partial(self._entry, space, name, f"{path}.{name}", route, default, member)
            entry() if unnamed else self._when(name, entry)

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
        self.sightings.append(Sighting(guard, [_ALWAYS], added))


def _wrapped(value: Any) -> Iterable[object]:
    """Return what one of the standard library's wrappers uses without the user's naming it."""
    match value:
        case MethodType():
            return value.__self__, value.__func__
        case partial():
            return value.func, value.args, value.keywords
        case property():
            return value.fget, value.fset
        case staticmethod() | classmethod():
            return (value.__func__,)
        case functools.cached_property() | functools.partialmethod():
            return (value.func,)
        case FunctionType():
            return (vars(value).get("registry"),)  # That of `singledispatch`.
        case UserDict() | UserList():
            return (value.data,)
        case ChainMap():
            return (value.maps,)
        case MappingProxyType() | MappingView():
            return gc.get_referents(value)
        case weakref.ref():
            return (value(),)
    return (getattr(value, "__self__", None),) if inspect.isbuiltin(value) else ()


def _importing(frame: FrameType | None) -> bool:
    """Return whether a frame runs for an import that the traced function has set off."""
    while frame is not None and not frame.f_code.co_filename.startswith(f"{PACKAGE}compiler"):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _flat(mapping: dict[Any, Any]) -> tuple[Any, ...]:
    return (*mapping, *mapping.values())


def _parts(container: Any) -> tuple[Any, ...]:
    if not isinstance(container, dict):
        return (container,)
    values = container.values()  # That of a subclass may be a copy.
    return (container, values) if isinstance(values, MappingView) else ()


def _refill(container: Any, items: tuple[Any, ...]) -> None:
    if isinstance(container, dict):
        new = dict(zip(items, items[len(items) // 2 :], strict=False))
        for key in container.keys() - new.keys():
            del container[key]
        for key, value in new.items():
            container[key] = value
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)


def _restore_entry(space: dict[str, Any], key: str, value: Any) -> None:
    if value is MISSING:
        del space[key]
    else:
        space[key] = value
