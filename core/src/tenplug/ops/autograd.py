"""What `Tensor` needs of autograd."""

from __future__ import annotations

from collections.abc import Iterable

from tenplug.hal._context import current
from tenplug.ops import arguments
from tenplug.plugin._errors import AutogradError, DTypeError
from tenplug.tensor.backward import backward
from tenplug.tensor.memory import adopt, detach, same_elements
from tenplug.tensor.tape import Leaf
from tenplug.tensor.tensor import Tensor
from tenplug.tensor.tracing import Traced
from tenplug.tensor.writes import assign, assign_result, update

__all__ = ["assign", "assign_result", "backward", "clear_grads", "detach", "rebind", "update"]


def rebind(x: Tensor, value: Tensor) -> None:
    """Make the leaf `x` stand for the elements of `value`. Its gradient follows, if it can."""
    value = arguments.tensor("data", value, "the new value")
    if same_elements(x, value):  # As at the end of `x.data += 1`.
        return
    if current().tracer is not None and not isinstance(x._handle, Traced):
        x._check_twin("data", value)  # A replay can change what a tensor holds, but not what it is.
        assign("data", detach(x), detach(value))
        return
    if not x.is_leaf:
        raise AutogradError("data: only a leaf can be given other elements; use copy_().")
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


def clear_grads(leaves: Iterable[Tensor], set_to_none: bool) -> None:
    """Drop the gradient of each leaf, or set it to zero."""
    for leaf in leaves:
        if set_to_none:
            leaf.grad = None
        elif leaf.grad is not None:
            leaf.grad.detach().zero_()
