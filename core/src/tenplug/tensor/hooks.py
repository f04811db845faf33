"""Watching the gradient of a tensor: hooks, and `retain_grad`. Other tensors pay nothing."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

from tenplug.plugin._errors import AutogradError
from tenplug.tensor.tape import Edge, Leaf, Node, Step, edge_of

if TYPE_CHECKING:
    from tenplug.tensor.tensor import Tensor

Hook = Callable[["Tensor"], "Tensor | None"]
Hooks = dict[object, Hook]

# A tensor is looked up when a pass starts, since a write may have given it a new node by then.
_retaining: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


class Hooked:
    """Stands in for the step of a node that has hooks. The backward pass calls them."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.hooks: Hooks = {}

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor | None]:
        return self.step.backward(node, grad)


class HookHandle:
    """Takes a hook off again: by `remove()`, or at the end of a `with` block."""

    def __init__(self, hooks: Hooks, hook: Hook) -> None:
        self._hooks, self._key = hooks, object()
        hooks[self._key] = hook

    def remove(self) -> None:
        """Stop calling the hook."""
        self._hooks.pop(self._key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _edge(function: str, x: Tensor) -> Edge:
    if (edge := edge_of(x)) is None:
        raise AutogradError(f"{function}: this tensor does not require a gradient.")
    return edge


def register(x: Tensor, hook: Hook) -> HookHandle:
    """Add a hook for the gradient of the value that `x` has now."""
    if not callable(hook):
        raise TypeError(f"register_hook: the hook must be callable, not {type(hook).__name__}.")
    edge = _edge("register_hook", x)
    if isinstance(edge, Leaf):
        if edge.hooks is None:
            edge.hooks = {}
        return HookHandle(edge.hooks, hook)
    if not isinstance(edge.step, Hooked):
        edge.step = Hooked(edge.step)
    return HookHandle(edge.step.hooks, hook)


def retain(x: Tensor) -> None:
    """Have backward passes fill in the `grad` of `x`."""
    if isinstance(_edge("retain_grad", x), Node):
        _retaining[id(x)] = x


def retaining() -> list[Tensor]:
    """Return the living tensors on which `retain` was called."""
    return [x for ref in _retaining.valuerefs() if (x := ref()) is not None]
