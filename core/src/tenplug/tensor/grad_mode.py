"""Switching the recording of gradients on and off, per thread and per asyncio task."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast, overload

from tenplug.hal import _context

Function = TypeVar("Function", bound=Callable[..., Any])


class _GradMode:
    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __enter__(self) -> None:
        _context.enter("grad", self.enabled)

    def __exit__(self, *exception: object) -> None:
        _context.leave("grad")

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
            raise TypeError("Set the gradient mode of an asynchronous generator with `with`.")
        if inspect.isgeneratorfunction(function):
            return cast(Function, functools.wraps(function)(generating))
        wrapper = awaiting if inspect.iscoroutinefunction(function) else plain
        return cast(Function, functools.wraps(function)(wrapper))


@overload
def no_grad() -> _GradMode: ...
@overload
def no_grad(function: Function, /) -> Function: ...
def no_grad(function: Callable[..., Any] | None = None, /) -> Any:
    """Return a scope, or a decorator, in which ops are not recorded for gradients."""
    return _GradMode(False) if function is None else _GradMode(False)(function)


@overload
def enable_grad() -> _GradMode: ...
@overload
def enable_grad(function: Function, /) -> Function: ...
def enable_grad(function: Callable[..., Any] | None = None, /) -> Any:
    """Return a scope, or a decorator, in which ops are recorded even inside `no_grad`."""
    return _GradMode(True) if function is None else _GradMode(True)(function)


def is_grad_enabled() -> bool:
    """Return whether ops are being recorded for gradients."""
    return _context.current().grad
