"""Whose code a file or a class is, and which tensors an object holds."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections import deque
from types import CellType, FunctionType, GeneratorType, ModuleType
from typing import Any, Literal

import tenplug
from tenplug.compiler._arguments import ATOMS
from tenplug.ops import Tensor
from tenplug.tensor.tracing import Traced

Origin = Literal["user", "model", "core", "standard"]
"""Other libraries count as the user's. "model" is what of tenplug holds a model's settings."""

CONTAINERS = (dict, list, tuple, set, frozenset, deque)
MISSING = object()

PACKAGE, _STANDARD = (os.path.dirname(m.__file__ or "") + os.sep for m in (tenplug, os))  # noqa: PTH120
_IMMUTABLE = 1 << 8  # The flag of a class that is written in C.
_MODELS = ("nn", "optim", "amp", "autograd", "distributed")


@functools.cache
def origin_of_file(file: str) -> Origin:
    if file.startswith(PACKAGE):
        part = file.removeprefix(PACKAGE).partition(os.sep)[0]
        return "model" if part in _MODELS else "core"
    standard = file.startswith(_STANDARD) and "-packages" not in file
    return "standard" if standard or file.startswith("<frozen") else "user"


def origin_of_module(name: str, module: ModuleType | None) -> Origin:
    if (file := getattr(module, "__dict__", {}).get("__file__")) is not None:
        return origin_of_file(file)
    return "standard" if name.partition(".")[0] in sys.stdlib_module_names else "user"


def origin_of_class(kind: type) -> Origin:
    name = getattr(kind, "__module__", "builtins")
    # Classes from `exec` say "builtins", and those from `make_dataclass` may say "types".
    if name in ("builtins", "types") and not kind.__flags__ & _IMMUTABLE:
        return "user"
    return origin_of_module(name, sys.modules.get(name))


def layout(kind: type) -> tuple[list[str], dict[str, Any]]:
    """Return the slots of a class, and the plain data that its instances fall back on."""
    slots, defaults = [], {}
    for base in reversed(kind.__mro__):
        if origin_of_class(base) in ("user", "model"):
            for name, value in vars(base).items():
                if inspect.ismemberdescriptor(value):
                    slots.append(name)
                elif not name.startswith("__") and not hasattr(type(value), "__get__"):
                    defaults[name] = value
    return slots, defaults


def contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def tensors_within(value: object) -> list[Tensor]:
    """Return the tensors in containers, attributes and closures, to any depth."""
    found, seen, stack = [], {}, [value]
    while stack:
        value = stack.pop()
        if isinstance(value, (*ATOMS, type, ModuleType)) or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, FunctionType):
            stack.extend(map(contents, value.__closure__ or ()))
        elif isinstance(value, GeneratorType):
            stack.extend(value.gi_frame.f_locals.values() if value.gi_frame else ())
        elif origin_of_class(type(value)) != "core":
            if isinstance(value, CONTAINERS):
                stack.extend((*value, *value.values()) if isinstance(value, dict) else value)
            stack.extend(getattr(value, "__dict__", {}).values())
            stack.extend(getattr(value, name, None) for name in layout(type(value))[0])
    return found


def traced_within(value: object) -> list[Tensor]:
    """Return those of `tensors_within` that have no values."""
    return [x for x in tensors_within(value) if isinstance(x._handle, Traced)]
