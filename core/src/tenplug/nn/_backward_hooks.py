"""Showing hooks the gradients of a module's results, and then those of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tenplug.ops import Tensor
from tenplug.plugin._errors import AutogradError
from tenplug.tensor.function import Function
from tenplug.tensor.memory import Storage, storage_of

if TYPE_CHECKING:
    from tenplug.nn._module import Module

Grads = tuple[Tensor | None, ...]
Hooks = Sequence[Callable[..., Any]]


class _Tap(Function):
    """Passes tensors on as copies, and their gradients back through a function, all at once."""

    @staticmethod
    def forward(ctx: Any, function: Callable[[Grads], Grads], *tensors: Tensor | None) -> Any:
        ctx.function = function
        ctx.set_materialize_grads(False)
        return tensors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.function(grads)


def _tracked(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _tapped(function: Callable[[Grads], Grads], values: Sequence[Any]) -> list[Any]:
    copies = _Tap.apply(function, *[x if _tracked(x) else None for x in values])
    return [x if copy is None else copy for x, copy in zip(values, copies, strict=True)]


class WatchedCall:
    """One call of a module that has backward hooks. The graph holds it, so it holds no results."""

    def __init__(self, module: Module, pre_hooks: Hooks, hooks: Hooks) -> None:
        self._module, self._name = module, type(module).__name__
        self._pre_hooks, self._hooks = pre_hooks, hooks
        self._arity = 0
        self._copies: list[tuple[Storage, int]] = []
        self._args_tapped = False
        self._grad_output: Grads | None = None

    def enter(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        """Return what to call `forward` with."""
        self._arity, self._args_tapped = len(args), bool(self._hooks) and any(map(_tracked, args))
        if self._args_tapped:
            args = tuple(_tapped(self._at_arguments, args))
            self._copies = [(storage_of(x), storage_of(x).version) for x in args if _tracked(x)]
        return args

    def leave(self, output: Any) -> Any:
        """Return what to give the caller."""
        copies, self._copies = self._copies, []
        if any(storage.version != version for storage, version in copies):
            raise AutogradError(
                f"{self._name}: a module with a backward hook cannot change its arguments in place."
            )
        if isinstance(output, Tensor):
            return _tapped(self._at_results, [output])[0]
        if not isinstance(output, tuple):
            raise TypeError(
                f"{self._name}: a module with a backward hook must return a Tensor or a tuple, not"
                f" {type(output).__name__}."
            )
        results = _tapped(self._at_results, output)
        return type(output)(*results) if hasattr(output, "_fields") else tuple(results)

    def _at_results(self, grads: Grads) -> Grads:
        for hook in self._pre_hooks:
            grads = self._replaced(grads, hook(self._module, grads))
        self._grad_output = grads
        if not self._args_tapped:  # The pass will not come by the arguments.
            self._at_arguments((None,) * self._arity)
        return grads

    def _at_arguments(self, grads: Grads) -> Grads:
        grad_output, self._grad_output = self._grad_output, None
        if grad_output is not None:  # A pass can also start inside the module.
            for hook in self._hooks:
                grads = self._replaced(grads, hook(self._module, grads, grad_output))
        return grads

    def _replaced(self, grads: Grads, result: Any) -> Grads:
        if result is None:
            return grads
        if not isinstance(result, tuple | list) or len(result) != len(grads):
            raise AutogradError(
                f"{self._name}: a backward hook must return None or a tuple of {len(grads)}"
                " gradients."
            )
        for old, new in zip(grads, result, strict=True):
            if new is None:
                continue
            if old is None:
                raise AutogradError(
                    f"{self._name}: a backward hook returned a gradient where it was given None."
                )
            old._check_twin(f"{self._name}: a backward hook's gradient", new)
        return tuple(result)
