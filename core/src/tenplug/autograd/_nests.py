"""Values inside nested lists, tuples, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any

from tenplug.ops import Tensor


def is_record(value: Any) -> bool:
    """Return whether `value` is a dataclass that only holds data, and so no class or Module."""
    return dataclasses.is_dataclass(value) and not callable(value)


def mapped(function: Callable[[Any], Any], nest: Any) -> Any:
    """Return `nest` with `function` applied to all in it that is neither a container nor None."""
    if isinstance(nest, Mapping):
        out = copy.copy(nest) if isinstance(nest, dict | UserDict) else {}
        for key, value in nest.items():
            out[key] = mapped(function, value)
        return out
    if isinstance(nest, list | tuple):
        items = [mapped(function, value) for value in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    if is_record(nest):
        twin = copy.copy(nest)
        for field in dataclasses.fields(nest):  # Like its own `__init__`, in case it is frozen.
            object.__setattr__(twin, field.name, mapped(function, getattr(nest, field.name)))
        return twin
    return None if nest is None else function(nest)


def tensors_in(nest: Any) -> list[Tensor]:
    """Return the tensors in `nest`, in order."""
    if isinstance(nest, Mapping):
        nest = list(nest.values())
    elif is_record(nest):
        nest = [getattr(nest, field.name) for field in dataclasses.fields(nest)]
    if isinstance(nest, list | tuple):
        return [x for value in nest for x in tensors_in(value)]
    return [nest] if isinstance(nest, Tensor) else []
