"""Calling a module that has hooks."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from tenplug.nn._backward_hooks import WatchedCall
from tenplug.tensor.grad_mode import is_grad_enabled

if TYPE_CHECKING:
    from tenplug.nn._module import Module

Moment = Literal["forward_pre", "forward", "backward_pre", "backward"]
_BACKWARD: tuple[Moment, ...] = ("backward_pre", "backward")


@dataclass(frozen=True, eq=False)
class Hook:
    """One registration of a function. The same function may have several."""

    moment: Moment
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


class RemovableHandle:
    """What registering a hook returns. As a scope, it removes the hook at its end."""

    def __init__(self, module: Module | None, hook: Hook) -> None:
        self._module = None if module is None else weakref.ref(module)
        self._hook = hook

    def remove(self) -> None:
        """Remove the hook, if it is still there."""
        if self._module and (module := self._module()) is not None:
            module._hooks = tuple(hook for hook in module._hooks if hook is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __reduce__(self) -> tuple[Any, ...]:
        # So that a handle copied along with its module removes the hook of the copy.
        return RemovableHandle, (self._module and self._module(), self._hook)


def register_hook(module: Module, hook: Hook, prepend: bool) -> RemovableHandle:
    if not callable(hook.function):
        raise TypeError(f"{type(module).__name__}: a hook must be callable, not {hook.function!r}.")
    module._hooks = (hook, *module._hooks) if prepend else (*module._hooks, hook)
    return RemovableHandle(module, hook)


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return `module.forward(*args, **kwargs)`, as the module's hooks see and change it."""
    waiting, output = _at("forward", module), None
    before, after = ([hook.function for hook in _at(each, module)] for each in _BACKWARD)
    watched = (
        WatchedCall(module, before, after) if (before or after) and is_grad_enabled() else None
    )
    try:
        for hook in _at("forward_pre", module):
            args, kwargs = _before(hook, module, args, kwargs)
        args = watched.enter(args) if watched else args
        output = module.forward(*args, **kwargs)
        while waiting:
            output = _after(waiting.pop(0), module, args, kwargs, output)
    except Exception as error:
        for hook in waiting:
            try:
                if hook.always_call:
                    _after(hook, module, args, kwargs, output)
            except Exception as other:
                error.add_note(f"A hook with always_call=True then raised {other!r}.")
        raise
    return watched.leave(output) if watched else output


def _at(moment: Moment, module: Module) -> list[Hook]:
    return [hook for hook in module._hooks if hook.moment == moment]


def _before(
    hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    result = hook.function(module, args, *[kwargs] * hook.with_kwargs)
    if result is None:
        return args, kwargs
    if not hook.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    match result:
        case tuple([tuple() | list() as new_args, dict() as new_kwargs]):
            return tuple(new_args), new_kwargs
    raise TypeError(
        f"{type(module).__name__}: a forward pre-hook with kwargs must return None or (args,"
        f" kwargs), not {type(result).__name__}."
    )


def _after(
    hook: Hook, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any
) -> Any:
    result = hook.function(module, args, *[kwargs] * hook.with_kwargs, output)
    return output if result is None else result
