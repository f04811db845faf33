"""The arguments of a compiled function: the tensors in them, and a key for all the rest."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections import UserDict
from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np

from tenplug.autograd._nests import is_record
from tenplug.hal._device import Device
from tenplug.ops import Tensor
from tenplug.plugin import DType, Spec

ATOMS = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic)
"""What is compared by its type and its text, so that 1 is not 1.0, nor 0.0 -0.0, but NaN is NaN."""

_CONSTANTS = (enum.Enum, DType, Device, type(...))


SMALL = 4096
"""Up to so many bytes, a kernel gains nothing from knowing that an argument is aligned."""


@functools.lru_cache(maxsize=1024)
def traced_spec(spec: Spec) -> Spec:
    """Return the spec to trace an argument with, so that `positions[i]` is one kind of call."""
    if spec.nbytes > SMALL:
        return spec
    return Spec(spec.shape, spec.strides, spec.dtype, spec.device, aligned=False)


class Identity:
    """Any other object, which is equal only to itself. Guards watch what is inside it."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and other.value is self.value


def key_of(value: Any, tensors: dict[Tensor, int]) -> Any:
    """Return what must be equal for a trace to serve, and number the tensors not yet seen."""
    if isinstance(value, Tensor):
        count = len(tensors)
        if (number := tensors.setdefault(value, count)) < count:
            return number
        key: Any = traced_spec(value._spec)
        if value._node is not None and value.requires_grad:
            hooks = value._leaf.hooks if value.is_leaf else None
            key = "tracked", key, value.is_leaf, *map(Identity, (hooks or {}).values())
        return key if type(value) is Tensor else _with_attributes(key, value)
    if type(value) is tuple or type(value) is list:
        return type(value), *[key_of(each, tensors) for each in value]
    if isinstance(value, tuple | list):
        return _with_attributes((type(value), *[key_of(each, tensors) for each in value]), value)
    if not isinstance(value, ATOMS) and (members := _members(value)) is not None:
        items = [(_whole(name), key_of(each, tensors)) for name, each in members.items()]
        key = dict, type(value), *items
        return key if type(value) is dict else _with_attributes(key, value, members)
    if isinstance(value, np.ndarray):
        raise TypeError(
            "compile: an argument is a NumPy array, whose values a trace would freeze. Pass"
            " tp.asarray of it."
        )
    return _whole(value)


def _whole(value: Any) -> Any:
    """Return the key of something that the function gets as it is."""
    if isinstance(value, ATOMS):
        return "atom", type(value), repr(value)
    if type(value) is tuple:
        return tuple, *map(_whole, value)
    if isinstance(value, _CONSTANTS) or inspect.isroutine(value):  # Bound methods are made anew.
        return "constant", value
    return Identity(value)


def _with_attributes(key: Any, value: Any, members: Container[Any] = ()) -> Any:
    """Add the class of an argument to its key, and the attributes that its copy shares with it."""
    inside = ("data",) if isinstance(value, UserDict) else members
    others = [
        (_whole(k), _whole(v)) for k, v in getattr(value, "__dict__", {}).items() if k not in inside
    ]
    return "instance", key, Identity(type(value)), *others


def _members(value: Any) -> Mapping[Any, Any] | None:
    if is_record(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else None


def objects_in(key: Any) -> Iterator[object]:
    """Yield the arguments that a key holds whole."""
    if type(key) is Identity:
        yield key.value
    elif type(key) is tuple and key and key[0] == "constant":
        yield key[1]
    elif type(key) is tuple:
        for part in key:
            yield from objects_in(part)


def difference(old: Any, new: Any, path: str) -> str | None:
    """Return the first difference between two keys, in words."""
    if old == new:
        return None
    if type(old) is type(new) is tuple and old[0] == new[0] == "instance":
        return difference(old[1], new[1], path) or f"{path} has another class or other attributes"
    if type(old) is type(new) is tuple and old[0] is new[0] and len(old) == len(new):
        if old[0] is dict:
            parts = [
                (a[1], b[1], f"{path}[{_described(b[0], False)}]")
                for a, b in zip(old[2:], new[2:], strict=True)
            ]
        else:
            pairs = enumerate(zip(old[1:], new[1:], strict=True))
            parts = [(a, b, f"{path}[{i}]") for i, (a, b) in pairs if isinstance(old[0], type)]
        if found := next(filter(None, (difference(*part) for part in parts)), None):
            return found
    before, after = _described(old, False), _described(new, False)
    if before == after:
        before, after = _described(old, True), _described(new, True)
    return f"{path} was {before}" + (" and is another" if before == after else f" and is {after}")


def _described(key: Any, fully: bool) -> str:
    match key:
        case Spec():
            layout = f" with strides {key.strides} on {key.device}" if fully else ""
            return f"a {key.dtype} tensor of shape {key.shape}{layout}"
        case ("tracked", spec, *_):
            return f"{_described(spec, fully)} that requires a gradient"
        case ("instance", inner, *_):
            return _described(inner, fully)
        case ("atom", _, text) | ("constant", text):
            return str(text)
        case Identity():
            return f"one {type(key.value).__name__}"
        case (kind, inner, *members) if kind is dict:
            names = ", ".join(_described(name, fully) for name, _ in members)
            return f"a {inner.__name__} of [{names}]"
        case (kind, *items):
            return f"a {kind.__name__} of length {len(items)}"
    return "the same tensor as an earlier argument"
