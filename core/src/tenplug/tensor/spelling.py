"""Where the array API says `axis` and `keepdims`, PyTorch says `dim` and `keepdim`.

Most functions take both. A few mean different things in the two, and refuse the foreign spelling
rather than guess.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypedDict, TypeVar

Sizes = int | Sequence[int]

_P = ParamSpec("_P")
_R = TypeVar("_R")


class TorchNames(TypedDict, total=False):
    dim: Any
    keepdim: bool


class StandardNames(TypedDict, total=False):
    axis: Any
    keepdims: bool


_SYNONYMS = {"axis": "dim", "dim": "axis", "keepdims": "keepdim", "keepdim": "keepdims"}

_WITH_INDICES = "(x, axis=...) returns the values", "(dim=...) returns (values, indices)"
_CORRECTED = "(x, axis=...) divides by n", "(dim=...) divides by n - 1"
_DIFFERENCES = {
    **dict.fromkeys(("max", "min", "sort"), _WITH_INDICES),
    **dict.fromkeys(("std", "var"), _CORRECTED),
    "repeat": (
        "(x, n, axis=...) repeats each element, as x.repeat_interleave(n, dim=...) does",
        "(*sizes) repeats the whole, as tp.tile(x, sizes) does",
    ),
}


def _unexpected(function: str, name: str) -> TypeError:
    return TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def both_spellings(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let `function` take the other convention's keyword for each of its own."""
    code = function.__code__
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    synonyms = [(_SYNONYMS[name], name) for name in own if name in _SYNONYMS]

    @functools.wraps(function)
    def translating(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        for foreign, name in synonyms if kwargs else ():
            if foreign in kwargs:
                if name in kwargs:
                    raise TypeError(f"{function.__name__}: give {name} or {foreign}, not both.")
                kwargs[name] = kwargs.pop(foreign)
        return function(*args, **kwargs)

    return translating


def torch_axes(dim: Any, rank: int) -> Any:
    """Return `dim` as the standard's `axis`. PyTorch lets 0 and -1 name an axis of a 0-d tensor."""
    return () if not rank and dim in (0, -1, (0,), (-1,), [0], [-1]) else dim


def one_or_many(sizes: tuple[Any, ...], keyword: Any = None) -> Any:
    """Take `f(2, 3)`, `f((2, 3))` and `f(shape=(2, 3))` alike."""
    if keyword is not None:
        if sizes:
            raise TypeError(f"got both {sizes} by position and {keyword} by keyword.")
        return keyword
    return sizes[0] if len(sizes) == 1 else sizes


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
            f" tp.{function}{standard}; x.{function}{torch}."
        )


def refuse_torch(function: str, given: Mapping[str, Any]) -> None:
    """Raise if a function was given keywords that only its method takes."""
    _refuse(function, given, ("dim", "keepdim"))


def refuse_standard(function: str, given: Mapping[str, Any]) -> None:
    """Raise if a method was given keywords that only its function takes."""
    _refuse(function, given, ("axis", "keepdims"))
