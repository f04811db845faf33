"""How a function that is made of several ops asks `autocast` for float32."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tenplug.hal._context import current

_P = ParamSpec("_P")
_R = TypeVar("_R")


def full_range(x: _R) -> _R:
    """Return a tensor as float32 if `autocast` applies to it, and anything else as it is."""
    policy = current().autocast
    return x if policy is None else policy.widen(x)


def in_full_range(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Pass each argument of `function` through `full_range`."""

    @functools.wraps(function)
    def widening(*args: Any, **kwargs: Any) -> _R:
        if current().autocast is not None:
            args = tuple(map(full_range, args))
            kwargs = {name: full_range(x) for name, x in kwargs.items()}
        return function(*args, **kwargs)

    return widening
