"""Reading and writing at positions that a tensor holds."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._dtypes import bool_, int64, uint64
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, as_indices, axis_of
from tenplug.tensor.spelling import either_axis
from tenplug.tensor.tensor import Tensor


def _checked_index(x: Type, index: Type, axis: int, origin: str) -> Type:
    if x.shape[axis] == 0 and 0 not in index.shape:
        raise IndexError(f"{origin}: every index is out of range for size 0.")
    return as_indices("the index", index)


def _gather_rule(x: Type, index: Type, axis: int, wrap: bool, origin: str) -> Typing:
    return Typing([x, _checked_index(x, index, axis, origin)], [Type(index.shape, x.dtype)])


def _scatter_rule(x: Type, index: Type, values: Type, axis: int, wrap: bool, origin: str) -> Typing:
    return Typing([x, _checked_index(x, index, axis, origin), Type(index.shape, x.dtype)], [x])


def scattered_sum(
    shape: Shape, index: Tensor, values: Tensor, axis: int, wrap: bool, origin: str
) -> Tensor:
    """Return zeros with `values` added at `index`: the gradient of a gather."""
    out = ops.creation.zeros(shape, dtype=values.dtype, device=values.device)
    return (
        ops.autograd.update(SCATTER_ADD, out, index, values, axis, wrap, origin)
        if index.size
        else out
    )


def _values_gradient(grad: Tensor, index: Tensor, axis: int, wrap: bool, origin: str) -> Tensor:
    # Of the values that were written to one place, only the last is still there.
    turn = spread(ops.creation.iota(index.shape[axis], index.device), index.shape, axis)
    last = SCATTER(ops.creation.zeros_like(grad, dtype=int64), index, turn, axis, wrap, origin)
    survived = GATHER(last, index, axis, wrap, origin) == turn
    return ops.comparisons.where(survived, GATHER(grad, index, axis, wrap, origin), 0)


GATHER = Op(
    "gather",
    _gather_rule,
    (
        lambda grad, shapes, index, axis, wrap, origin: scattered_sum(
            shapes[0], index, grad, axis, wrap, origin
        ),
        None,
    ),
)
SCATTER: Op = Op(
    "scatter",
    _scatter_rule,
    (
        lambda grad, index, axis, wrap, origin: SCATTER(
            grad,
            index,
            ops.creation.zeros((), dtype=grad.dtype, device=grad.device),
            axis,
            wrap,
            origin,
        ),
        None,
        _values_gradient,
    ),
)
SCATTER_ADD = Op(
    "scatter_add",
    _scatter_rule,
    (
        lambda grad: grad,
        None,
        lambda grad, index, axis, wrap, origin: GATHER(grad, index, axis, wrap, origin),
    ),
)


def int64_indices(op: str, index: Tensor) -> Tensor:
    """Return a tensor of integers as int64."""
    if not arguments.tensor(op, index, "the index").dtype.integral:
        raise DTypeError(f"{op}: the index must hold integers, not {index.dtype}.")
    if index.dtype is uint64:  # A huge index must stay out of range, not turn negative.
        index = ops.comparisons.minimum(index, 2**63 - 1)
    return index.to(int64)


def spread(index: Tensor, shape: Shape, axis: int) -> Tensor:
    """Return the flattened `index` along `axis`, repeated over the other axes of `shape`."""
    column = index.reshape(index.size, *[1] * (len(shape) - axis - 1))
    return column.expand(*shape[:axis], index.size, *shape[axis + 1 :])


def taken(origin: str, x: Tensor, index: Tensor, axis: int, wrap: bool = True) -> Tensor:
    """Return `x` with `axis` replaced by the axes of the int64 `index`."""
    out = GATHER(x, spread(index, x.shape, axis), axis, wrap, origin)
    return (
        out
        if index.ndim == 1
        else out.reshape((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))
    )


def take(
    x: Tensor, indices: Tensor, /, *, axis: int | None = None, dim: int | None = None
) -> Tensor:
    """Return the slices of `x` at `indices` along `axis`, which only a vector may leave out."""
    axis = either_axis("take", axis, dim)
    if arguments.tensor("take", x).ndim > 1 and axis is None:
        raise ShapeError(f"take: say along which axis of shape {x.shape}.")
    return taken("take", x, int64_indices("take", indices), axis_of("take", axis or 0, x.ndim))


def take_along_axis(
    x: Tensor, indices: Tensor, /, *, axis: int = -1, dim: int | None = None
) -> Tensor:
    """Return the elements of `x` at `indices` along `axis`. The other axes broadcast."""
    op = "take_along_axis"
    index = int64_indices(op, indices)
    axis = axis_of(op, either_axis(op, axis, dim, default=-1), arguments.tensor(op, x).ndim)
    if index.ndim != x.ndim:
        raise ShapeError(
            f"{op}: indices of shape {index.shape} do not match the axes of {x.shape}."
        )
    others = ops.views.common_shape(
        op, *((*t.shape[:axis], 1, *t.shape[axis + 1 :]) for t in (x, index))
    )
    x, index = (t.expand(*others[:axis], -1, *others[axis + 1 :]) for t in (x, index))
    return GATHER(x, index, axis, True, op)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """Return, for each axis, the positions of the true elements. It waits for the device."""
    if not arguments.tensor("nonzero", x).shape:
        raise ShapeError("nonzero: a 0-d tensor has no positions.")
    mask = x.to(bool_).reshape(x.size)
    ranks = mask.cumsum(0)
    count = int(ranks[-1]) if x.size else 0
    # The false elements all go to slot 0, which is then dropped.
    flat = ops.creation.zeros(count + 1, dtype=int64, device=x.device)
    if count:
        SCATTER.into(
            (flat,), flat, ranks * mask, ops.creation.iota(x.size, x.device), 0, False, "nonzero"
        )
    if x.ndim == 1:
        return (flat[1:],)
    return tuple(
        flat[1:] // math.prod(x.shape[axis + 1 :]) % x.shape[axis] for axis in range(x.ndim)
    )


def _embedding_rule(weight: Type, index: Type) -> Typing:
    if len(weight.shape) != 2:
        raise ShapeError(f"the weight must be a matrix, not of shape {weight.shape}.")
    out = Type((*index.shape, weight.shape[1]), weight.dtype)
    return Typing([weight, _checked_index(weight, index, 0, "embedding")], [out])


def _embedding_backward(grad: Tensor, index: Tensor, rows: int) -> Tensor:
    shape = (rows, grad.shape[-1])
    values = grad.reshape(index.size, shape[1])
    return scattered_sum(shape, spread(index, shape, 0), values, 0, False, "embedding")


EMBEDDING = Op(
    "embedding",
    _embedding_rule,
    (lambda grad, index, shapes: _EMBEDDING_BACKWARD(grad, index, shapes[0][0]), None),
    lambda weight, index: taken("embedding", weight, index, 0, wrap=False),
)
_EMBEDDING_BACKWARD: Op = Op(
    "embedding_backward",
    lambda grad, index, rows: Typing(
        [grad, Type(index.shape, int64)], [Type((rows, grad.shape[-1]), grad.dtype)]
    ),
    (lambda grad_out, index: EMBEDDING(grad_out, index), None),
    _embedding_backward,
)
