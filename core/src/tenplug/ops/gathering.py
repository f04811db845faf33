"""Reading and writing at positions that a tensor holds."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._dtypes import bool_, int64, uint64
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.numbers import number_dtype
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, as_indices, axis_of, integer, stretches
from tenplug.tensor.spelling import both_spellings, either_axis
from tenplug.tensor.tensor import Operand, Tensor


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


def write_at(
    op: Op, origin: str, x: Tensor, index: Tensor, values: Tensor, axis: int, wrap: bool
) -> None:
    """Scatter in place. `values` has the dtype of `x`, and broadcasts to the int64 `index`."""
    if index.size:
        ops.autograd.update(op, x, index, values, axis, wrap, origin)
    else:  # Nothing changes, but a loss made from `x` must still reach `values`.
        nowhere = x[None][:0]
        ops.autograd.assign(origin, nowhere, values.expand(index.shape).reshape(nowhere.shape))


def checked(origin: str, index: Tensor, size: int, wrap: bool) -> Tensor:
    """Return the int64 `index` counted from the front. The device checks that it is in range."""
    return taken(origin, ops.creation.iota(size, index.device), index, 0, wrap)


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


def _with_axis(x: Tensor) -> Tensor:
    """PyTorch treats a 0-d tensor as a vector of one."""
    return x if x.shape else x[None]


def _corner(x: Tensor, shape: Shape) -> Tensor:
    return x if x.shape == shape else x[tuple(map(slice, shape))]


def _within(inner: Shape, outer: Shape) -> bool:
    return len(inner) == len(outer) and all(a <= b for a, b in zip(inner, outer, strict=True))


def _addressed(op: str, x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, Tensor, int]:
    """Return the part of `x` that `index` reaches along `dim`, the index, and the axis."""
    x, index = _with_axis(arguments.tensor(op, x)), _with_axis(int64_indices(op, index))
    axis = axis_of(op, dim, x.ndim)
    reached = (*index.shape[:axis], x.shape[axis], *index.shape[axis + 1 :])
    if index.ndim != x.ndim or not _within(reached, x.shape):
        raise ShapeError(
            f"{op}: an index of shape {index.shape} does not fit {x.shape}. It must have as many"
            f" axes, and be no longer in any but axis {axis}."
        )
    return _corner(x, reached), index, axis


def _values_for(op: str, x: Tensor, values: Operand) -> Tensor:
    """Return a number or a tensor in the dtype of `x`."""
    if number_dtype(values):
        return arguments.speaking_as(op, x.new_full, (), values)
    source = arguments.tensor(op, values, "the source")
    if source.dtype.floating and (x.dtype.integral or x.dtype is bool_):
        raise DTypeError(f"{op}: cannot write {source.dtype} values to a {x.dtype} tensor.")
    return source.to(x.dtype)


@both_spellings
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return `out[i, j] = input[i, index[i, j]]`, here for `dim` 1 of a matrix.

    Unlike `take_along_axis`, nothing is broadcast and a negative index is an error.
    """
    x, positions, axis = _addressed("gather", input, dim, index)
    out = GATHER(x, positions, axis, False, "gather")
    return out if index.shape else out[0]


def scatter_in_place(
    name: str, x: Tensor, dim: int, index: Tensor, src: Operand, *, add: bool = False
) -> Tensor:
    part, index, axis = _addressed(name, x, dim, index)
    values = _values_for(name, x, src)
    if values.shape:
        if not _within(index.shape, values.shape):
            raise ShapeError(
                f"{name}: a source of shape {values.shape} does not cover an index of shape"
                f" {index.shape}."
            )
        values = _corner(values, index.shape)
    write_at(SCATTER_ADD if add else SCATTER, name, part, index, values, axis, False)
    return x


def source_or_value(op: str, src: Operand | None, value: Operand | None) -> Operand:
    """PyTorch names what a scatter writes `src` if it is a tensor, and `value` if a number."""
    given = [each for each in (src, value) if each is not None]
    if len(given) != 1:
        raise TypeError(f"{op}: give either src or value.")
    return given[0]


@both_spellings
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
) -> Tensor:
    """Return a copy with `out[i, index[i, j]] = src[i, j]`, here for `dim` 1 of a matrix.

    `src` may be a number, also under the name `value`. Where an index repeats, the last wins.
    """
    out, values = arguments.tensor("scatter", input).clone(), source_or_value("scatter", src, value)
    return scatter_in_place("scatter", out, dim, index, values)


@both_spellings
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Return a copy with `out[i, index[i, j]] += src[i, j]`; otherwise as `scatter`."""
    out = arguments.tensor("scatter_add", input).clone()
    return scatter_in_place("scatter_add", out, dim, index, src, add=True)


def _slice_numbers(op: str, index: Tensor) -> Tensor:
    index = int64_indices(op, index)
    if index.ndim > 1:
        raise ShapeError(f"{op}: the index must be a vector, not of shape {index.shape}.")
    return _with_axis(index)


@both_spellings
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return the slices along `dim` that the vector `index` names. None may be negative."""
    op = "index_select"
    x = _with_axis(arguments.tensor(op, input))
    out = taken(op, x, _slice_numbers(op, index), axis_of(op, dim, x.ndim), wrap=False)
    return out if input.shape else out.reshape(())


def write_slices(
    name: str,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Operand,
    *,
    add: bool = False,
    wrap: bool = False,
) -> Tensor:
    """Write to, or add to, the slices of `x` along `dim` that the vector `index` names."""
    target, values = _with_axis(x), _values_for(name, x, source)
    axis = axis_of(name, dim, target.ndim)
    index = spread(_slice_numbers(name, index), target.shape, axis)
    if values.shape not in ((), index.shape):
        raise ShapeError(f"{name}: the source must have shape {index.shape}, not {values.shape}.")
    write_at(SCATTER_ADD if add else SCATTER, name, target, index, values, axis, wrap)
    return x


def _mask_for(op: str, x: Tensor, mask: Tensor) -> Tensor:
    if arguments.tensor(op, mask, "the mask").dtype is not bool_:
        raise DTypeError(f"{op}: the mask must be bool, not {mask.dtype}.")
    if not stretches(mask.shape, x.shape):
        raise ShapeError(f"{op}: a mask of shape {mask.shape} does not fit {x.shape}.")
    return mask.expand(x.shape)


def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    op = "masked_select"
    x = x.expand(ops.views.common_shape(op, x.shape, arguments.tensor(op, mask, "the mask").shape))
    return x[_mask_for(op, x, mask)]


def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    op = "masked_scatter"
    mask, values = _mask_for(op, x, mask), _values_for(op, x, source)
    # Slot 0 is for the elements that stay, so that the source may be empty.
    table = ops.joining.concat([x.new_zeros(1), values], axis=None)
    ranks = mask.flatten().cumsum(0).reshape(x.shape) * mask
    return ops.comparisons.where(mask, taken(f"{op}: the source is too short", table, ranks, 0), x)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Return int64 zeros with a new last axis, and a one at each class that `tensor` holds.

    With `num_classes` of -1 the largest class decides the size, which waits for the device.
    """
    index = int64_indices("one_hot", tensor)
    if integer("one_hot", "num_classes", num_classes) == -1:
        if not index.size:
            raise ShapeError("one_hot: an empty tensor does not tell num_classes; pass it.")
        num_classes = max(int(index.max()), 0) + 1
    out = index.new_zeros(*index.shape, arguments.count("one_hot", "num_classes", num_classes))
    write_at(SCATTER, "one_hot", out, index[..., None], index.new_ones(()), index.ndim, False)
    return out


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
    only_moves=True,
)
_EMBEDDING_BACKWARD: Op = Op(
    "embedding_backward",
    lambda grad, index, rows: Typing(
        [grad, Type(index.shape, int64)], [Type((rows, grad.shape[-1]), grad.dtype)]
    ),
    (lambda grad_out, index: EMBEDDING(grad_out, index), None),
    _embedding_backward,
)
