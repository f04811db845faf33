"""Switching the recording of gradients on and off, per thread and per asyncio task."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast, overload

from tenplug.hal import _context

Function = TypeVar("Function", bound=Callable[..., Any])


class Scope:
    """A field of the context, changed inside a `with` block or a decorated function."""

    def __init__(self, field: str, value: Any) -> None:
        self._field, self._value = field, value

    def __enter__(self) -> None:
        _context.enter(self._field, self._value)

    def __exit__(self, *exception: object) -> None:
        _context.leave(self._field)

    def __call__(self, function: Function) -> Function:
        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def generating(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The mode must hold while the generator runs, but not between its steps.
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with self:
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:
                    resume, value = generator.throw, error

        if inspect.isasyncgenfunction(function):
            raise TypeError("An asynchronous generator cannot be decorated; use `with` inside it.")
        if inspect.isgeneratorfunction(function):
            return cast(Function, functools.wraps(function)(generating))
        wrapper = awaiting if inspect.iscoroutinefunction(function) else plain
        return cast(Function, functools.wraps(function)(wrapper))


@overload
def no_grad() -> Scope: ...
@overload
def no_grad(function: Function, /) -> Function: ...
def no_grad(function: Callable[..., Any] | None = None, /) -> Any:
    """Return a scope, or a decorator, in which ops are not recorded for gradients."""
    return Scope("grad", False) if function is None else Scope("grad", False)(function)


@overload
def enable_grad() -> Scope: ...
@overload
def enable_grad(function: Function, /) -> Function: ...
def enable_grad(function: Callable[..., Any] | None = None, /) -> Any:
    """Return a scope, or a decorator, in which ops are recorded even inside `no_grad`."""
    return Scope("grad", True) if function is None else Scope("grad", True)(function)


@overload
def inference_mode(mode: bool = True) -> Scope: ...
@overload
def inference_mode(mode: Function) -> Function: ...
def inference_mode(mode: bool | Callable[..., Any] = True) -> Any:
    """Return `no_grad()`, or for False `enable_grad()`. Its results are ordinary tensors."""
    return no_grad(mode) if callable(mode) else Scope("grad", not mode)


class set_grad_enabled(Scope):
    """Switch the recording of gradients on or off: from now on, or as a scope or a decorator."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: mode must be True or False, not {mode!r}.")
        super().__init__("grad", mode)
        self._before = [is_grad_enabled()]
        _context.assign("grad", mode)

    def _take_back(self) -> None:
        if self._before:
            _context.assign("grad", self._before.pop())

    def __enter__(self) -> None:
        self._take_back()
        super().__enter__()

    def __call__(self, function: Function) -> Function:
        self._take_back()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Return whether ops are being recorded for gradients."""
    return _context.current().grad
