"""Where the array API says `axis` and `keepdims`, PyTorch says `dim` and `keepdim`.

Most functions take both. A few mean different things in the two, and refuse the foreign spelling
rather than guess.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypedDict


class TorchNames(TypedDict, total=False):
    dim: Any
    keepdim: bool


class StandardNames(TypedDict, total=False):
    axis: Any
    keepdims: bool


_DIFFERENCES = {
    "max": ("returns the values", "returns (values, indices)"),
    "min": ("returns the values", "returns (values, indices)"),
    "sort": ("returns the values", "returns (values, indices)"),
    "std": ("divides by n", "divides by n - 1"),
    "var": ("divides by n", "divides by n - 1"),
}


def _unexpected(function: str, name: str) -> TypeError:
    return TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def either_axis(function: str, axis: Any, dim: Any, default: Any = None) -> Any:
    """Return whichever of `axis` and `dim` was given."""
    if dim is None:
        return axis
    if axis != default:
        raise TypeError(f"{function}: give axis or dim, not both ({axis!r} and {dim!r}).")
    return dim


def either(function: str, axis: Any, keepdims: bool, names: Mapping[str, Any]) -> tuple[Any, bool]:
    """Return the axis and `keepdims`, from whichever spelling was given."""
    for name in names:
        if name not in ("dim", "keepdim"):
            raise _unexpected(function, name)
    return either_axis(function, axis, names.get("dim")), bool(keepdims or names.get("keepdim"))


def _refuse(function: str, given: Mapping[str, Any], foreign: tuple[str, str]) -> None:
    for name in given:
        if name not in foreign:
            raise _unexpected(function, name)
        standard, torch = _DIFFERENCES[function]
        raise TypeError(
            f"{function}: `{name}` belongs to the other spelling, which means something else."
            f" tp.{function}(x, axis=...) {standard}; x.{function}(dim=...) {torch}."
        )


def refuse_torch(function: str, given: Mapping[str, Any]) -> None:
    """Raise if a function was given keywords that only its method takes."""
    _refuse(function, given, ("dim", "keepdim"))


def refuse_standard(function: str, given: Mapping[str, Any]) -> None:
    """Raise if a method was given keywords that only its function takes."""
    _refuse(function, given, ("axis", "keepdims"))
