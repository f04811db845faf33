"""What `Tensor` needs of autograd."""

from __future__ import annotations

from collections.abc import Iterable

from tenplug.hal._context import current
from tenplug.ops import arguments
from tenplug.plugin._errors import AutogradError, DTypeError
from tenplug.tensor.backward import backward
from tenplug.tensor.memory import adopt, detach, same_elements
from tenplug.tensor.tape import Leaf, View, edge_of
from tenplug.tensor.tensor import Tensor
from tenplug.tensor.tracing import refusal
from tenplug.tensor.writes import assign, assign_result, update

__all__ = [
    "assign",
    "assign_result",
    "backward",
    "clear_grads",
    "cut_off",
    "detach",
    "rebind",
    "take_shape",
    "update",
]


def rebind(x: Tensor, value: Tensor) -> None:
    """Make the leaf `x` stand for the elements of `value`. Its gradient follows, if it can."""
    value = arguments.tensor("data", value, "the new value")
    if same_elements(x, value):  # As at the end of `x.data += 1`.
        return
    if not x.is_leaf:
        raise AutogradError("data: only a leaf can be given other elements; use copy_().")
    if (tracer := current().tracer) is not None and not tracer.owns(x):
        x._check_twin("data", value)  # A replay can change what a tensor holds, but not what it is.
        tracer.rebinding(x)
        adopt(x, value)
        return
    tracked, grad = x.requires_grad, x.grad
    if tracked and not value.dtype.floating:
        raise DTypeError(f"data: a tensor that requires a gradient cannot become {value.dtype}.")
    if (x.shape, x.dtype, x.device) != (value.shape, value.dtype, value.device):
        # Graphs recorded so far produce gradients of the old type, so they keep the old leaf.
        x._leaf = Leaf(value._spec)
        if grad is not None and grad.shape == value.shape:
            x._leaf.grad = grad.to(value)
    adopt(x, value)
    x._own_leaf().spec = value._spec
    x._node = x._leaf if tracked else None


def _check_owned(op: str, x: Tensor) -> None:
    if (tracer := current().tracer) is not None and not tracer.owns(x):
        raise refusal(
            f"compile: {op} changes a tensor from outside, and a replay can only write to it",
            f"Write `x = x.{op[:-1]}(...)` instead.",
        )


def take_shape(op: str, x: Tensor, view: Tensor) -> Tensor:
    """Make `x` stand for a view of itself that differs only in axes of size 1."""
    _check_owned(op, x)
    if x.is_leaf and x.requires_grad:
        raise AutogradError(
            f"{op}: cannot change the shape of a leaf that requires a gradient. Use {op[:-1]}."
        )
    if x.shape == view.shape:
        return x
    if x.requires_grad and not current().grad:
        raise AutogradError(f"{op}: under no_grad, this tensor would lose its gradient.")
    # A base stays one, since its views hold on to it. See `View.ancestry`.
    x._node = view._node if isinstance(x._node, View) else edge_of(view)
    adopt(x, view)
    x._leaf = Leaf(x._spec)
    return x


def cut_off(x: Tensor) -> Tensor:
    """Make `x` a leaf without a gradient."""
    _check_owned("detach_", x)
    if x.is_leaf:
        return x.requires_grad_(False)
    if isinstance(x._node, View):
        raise AutogradError("detach_: a view shares the history of its base. Use detach().")
    x._node = None
    return x


def clear_grads(leaves: Iterable[Tensor], set_to_none: bool) -> None:
    """Drop the gradient of each leaf, or set it to zero."""
    for leaf in leaves:
        if set_to_none:
            leaf.grad = None
        elif leaf.grad is not None:
            leaf.grad.detach().zero_()
