"""Putting tensors together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, axis_of, cast_to, common_dtype
from tenplug.tensor.spelling import both_spellings, either_axis
from tenplug.tensor.tensor import Tensor


def _joined_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    return (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :])


def _concat_rule(*args: Any) -> Typing:
    *types, axis = args
    dtype = common_dtype(*types)
    return Typing(
        cast_to(dtype, *types), [Type(_joined_shape([t.shape for t in types], axis), dtype)]
    )


def _concat(*args: Any) -> Tensor:
    *tensors, axis = args
    shape = _joined_shape([x.shape for x in tensors], axis)
    out = ops.creation.empty(shape, dtype=tensors[0].dtype, device=tensors[0].device)
    for piece, x in zip(out.split([x.shape[axis] for x in tensors], axis), tensors, strict=True):
        ops.copies.overwrite(piece, x)
    return out


_CONCAT = Op(
    "concat",
    _concat_rule,
    lambda grad, shapes, axis: grad.split([shape[axis] for shape in shapes], axis),
    _concat,
    only_moves=True,
)


def _tensors(op: str, arrays: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"{op}: expected a list or tuple of tensors, not {type(arrays).__name__}.")
    if not arrays:
        raise ValueError(f"{op}: there are no tensors to join.")
    return [arguments.tensor(op, x, "each item") for x in arrays]


def concat(arrays: Sequence[Tensor], /, axis: int | None = 0, *, dim: int | None = None) -> Tensor:
    """Return the tensors joined along an axis that they have; flattened first if it is None."""
    tensors, axis = _tensors("concat", arrays), either_axis("concat", axis, dim, default=0)
    if axis is None:
        tensors, axis = [x.reshape(x.size) for x in tensors], 0
    return joined("concat", tensors, axis)


@both_spellings
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Return `concat` along `dim`. As in PyTorch, a tensor of shape (0,) joins any other."""
    given = _tensors("cat", tensors)
    shape = max([x.shape for x in given], key=len)
    axis = axis_of("cat", dim, len(shape))
    nothing = (*shape[:axis], 0, *shape[axis + 1 :])
    return joined("cat", [x.reshape(nothing) if x.shape == (0,) else x for x in given], axis)


def joined(op: str, tensors: Sequence[Tensor], axis: int) -> Tensor:
    first = tensors[0].shape
    axis = axis_of(op, axis, len(first))
    for shape in (x.shape for x in tensors):
        if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (
            first[:axis],
            first[axis + 1 :],
        ):
            raise ShapeError(f"{op}: cannot join {first} and {shape} along axis {axis}.")
    filled = [x for x in tensors if x.size]
    if not filled or len(filled) == len(tensors):
        return _CONCAT(*tensors, axis)
    # Kernels see no empty tensor, but an empty one still has a say in the dtype.
    return _CONCAT(*filled, axis).to(common_dtype(*[Type((), x.dtype) for x in tensors]))


def stack(arrays: Sequence[Tensor], /, axis: int = 0, *, dim: int | None = None) -> Tensor:
    """Return tensors of one shape joined along a new axis."""
    tensors = _tensors("stack", arrays)
    shape = tensors[0].shape
    axis = axis_of("stack", either_axis("stack", axis, dim, default=0), len(shape) + 1)
    for x in tensors:
        if x.shape != shape:
            raise ShapeError(f"stack: the shapes {shape} and {x.shape} differ.")
    return _CONCAT(*[x.reshape(*shape[:axis], 1, *shape[axis:]) for x in tensors], axis)
