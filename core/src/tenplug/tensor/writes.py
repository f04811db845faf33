"""Writing to tensors in place, and recording that as a new value of their base."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.hal._context import current
from tenplug.plugin._errors import AutogradError, DeviceError, DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.gradient import complex_gradient
from tenplug.tensor.memory import may_overlap, same_elements, storage_of
from tenplug.tensor.numbers import Number, converter, number_dtype
from tenplug.tensor.op import Op
from tenplug.tensor.plan import check_fits
from tenplug.tensor.rules import Type, check_castable, stretches
from tenplug.tensor.tape import Argument, Leaf, Node, View, ViewStep, edge_of
from tenplug.tensor.tensor import Tensor


class _Write:
    """The base after a write: the written value in one region, and its old value elsewhere."""

    def __init__(self, path: Sequence[tuple[ViewStep, Any]]) -> None:
        self.path = path

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor | None]:
        inside = grad
        for step, _ in self.path:
            inside = step.forward(inside)
        if node.edges[0] is None:
            return None, inside
        if not self.path:
            return ops.creation.zeros_like(grad), inside
        # Carrying ones back along the views marks the region, whatever the strides were.
        region = ops.creation.ones_like(inside)
        for step, source in reversed(self.path):
            (moved,) = step.backward(Node(step, (source,), (None,)), region)
            assert moved is not None
            region = ops.reductions.sum_to(moved, source.shape)
        return ops.comparisons.where(region != 0, 0.0, grad), inside


def _recorded(name: str, target: Tensor, values: Sequence[Any]) -> bool:
    """Return whether autograd must know of a write, and refuse one that it cannot follow."""
    if not current().grad or not (target._spec.dtype.floating or target._spec.dtype.complex):
        return False
    for x in (target, *values):
        if isinstance(x, Tensor) and x._node is not None:
            break
    else:
        return False
    tracked = any(edge_of(x) for x in (target, *values) if isinstance(x, Tensor))
    if tracked and target.dtype.complex:
        raise complex_gradient(name)
    base = target._node.base if isinstance(target._node, View) else target
    if base is None:
        raise AutogradError(
            f"{name}: this view was made under no_grad, so its base would miss the gradient of"
            " the write. Make the view with gradients on, write under no_grad, or clone it."
        )
    if isinstance(base._node, Leaf | Argument):
        raise AutogradError(
            f"{name}: cannot change a leaf that requires a gradient, or a view of one, in place."
            " Use tp.no_grad(), or change a clone."
        )
    if tracked and (tracer := current().tracer) is not None:
        tracer.tracking(base)
    return tracked


def _check_fits(name: str, result: Type, target: Tensor) -> None:
    try:
        check_fits(result, target)
    except (ShapeError, DTypeError) as error:
        raise type(error)(f"{name}: {error}") from None


def _stretchable(name: str, value: Tensor, shape: Shape) -> Tensor:
    """Return `value` without surplus leading axes of size 1, if it then broadcasts to `shape`."""
    surplus = value.ndim - len(shape)
    if surplus > 0 and set(value.shape[:surplus]) == {1}:
        value = value.reshape(value.shape[surplus:])
    if not stretches(value.shape, shape):
        raise ShapeError(f"{name}: cannot write shape {value.shape} to shape {shape}.")
    return value


def assign(name: str, target: Tensor, value: Tensor | Number) -> Tensor:
    """Set `target` to `value`, broadcast and cast, as if `value` were copied first."""
    if not target._spec.contiguous:
        _check_fits(name, Type(target.shape, target.dtype), target)
    if isinstance(value, Tensor):
        if value.device is not target.device:
            raise DeviceError(
                f"{name}: cannot write a tensor on {value.device} to one on {target.device}. Move"
                f" it with .to({str(target.device)!r})."
            )
        if value._spec.shape != target._spec.shape:
            value = _stretchable(name, value, target._spec.shape)
        check_castable(name, value.dtype, target.dtype)
    elif number_dtype(value) is None:
        raise DTypeError(f"{name}: expected a Tensor or a number, not {type(value).__name__}.")
    else:
        value = converter(name, target.dtype)(value)
    recorded = _recorded(name, target, (value,))
    source = value if isinstance(value, Tensor) else None
    storage_of(target).version += 1
    if source is None or not may_overlap(source, target):
        ops.copies.overwrite(target, value)
    elif not same_elements(source, target):
        ops.copies.overwrite(target, ops.copies.COPY.run((source,))[0])
    if recorded:
        base, path = target, []
        if isinstance(view := target._node, View) and view.base is not None:
            base, path = view.base, [(link.step, link.source) for link in view.ancestry()][::-1]
        spec, edge = (None, None) if source is None else (source._spec, edge_of(source))
        base._node = Node(_Write(path), (base._spec, spec), (edge_of(base), edge))
    return target


def assign_result(name: str, target: Tensor, result: Tensor) -> Tensor:
    """Set `target` to the result of an in-place op, which must have its shape and fit its dtype."""
    _check_fits(name, Type(result.shape, result.dtype), target)
    return assign(name, target, result)


def update(op: Op, target: Tensor, *rest: Any) -> Tensor:
    """Set `target` to `op(target, *rest)`."""
    if not _recorded(op.name, target, rest):
        op.into((target,), target, *rest)
        return target
    args = [target, *rest]
    if op.gradient is None or op.gradient.wanted:
        # The gradient may need the values that are about to be overwritten.
        storage = storage_of(target)
        args = [x.clone() if isinstance(x, Tensor) and x._storage is storage else x for x in args]
    return assign_result(op.name, target, op(*args))
