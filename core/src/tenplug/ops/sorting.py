"""Positions of extremes, sorting and searching. NaN is an extreme, and sorts as the largest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Unpack

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._dtypes import int64
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, axis_of, cast_to, common_dtype
from tenplug.tensor.spelling import TorchNames, both_spellings, either, either_axis, refuse_torch
from tenplug.tensor.tensor import Operand, Tensor


class ValuesAndIndices(NamedTuple):
    """Elements chosen along an axis, and their positions there."""

    values: Tensor
    indices: Tensor


def _position_rule(x: Type, axis: int, keepdims: bool) -> Typing:
    ops.reductions.check_not_empty(x, (axis,))
    return Typing([x], [Type(ops.reductions.reduced_shape(x.shape, (axis,), keepdims), int64)])


def _argmin(x: Tensor, axis: int, keepdims: bool) -> Tensor:
    return _ARGMAX(-x if x.dtype.floating else ~x, axis, keepdims)


_ARGMAX = Op("argmax", _position_rule)
_ARGMIN = Op("argmin", _position_rule, None, _argmin)


def _position(
    op: Op, x: Tensor, axis: int | None, keepdims: bool, names: Mapping[str, Any]
) -> Tensor:
    axis, keepdims = either(op.name, axis, keepdims, names)
    rank = arguments.ordered(op.name, x).ndim
    if axis is not None and (rank or names.get("dim") not in (0, -1)):
        return op(x, axis_of(op.name, axis, rank), keepdims)
    flat = op(x.detach().reshape(x.size), 0, False)
    return flat.reshape((1,) * rank) if keepdims else flat


def argmax(
    x: Tensor, /, axis: int | None = None, *, keepdims: bool = False, **names: Unpack[TorchNames]
) -> Tensor:
    """Return the position of the first largest element, along `axis` or in the flattened tensor."""
    return _position(_ARGMAX, x, axis, keepdims, names)


def argmin(
    x: Tensor, /, axis: int | None = None, *, keepdims: bool = False, **names: Unpack[TorchNames]
) -> Tensor:
    """Return the position of the first smallest element; otherwise as `argmax`."""
    return _position(_ARGMIN, x, axis, keepdims, names)


def extreme(
    x: Tensor, dim: Tensor | int | None, keepdim: bool, *, largest: bool
) -> Tensor | ValuesAndIndices:
    """Do what `x.max(...)` or `x.min(...)` does in PyTorch."""
    if dim is None:
        return (ops.reductions.max if largest else ops.reductions.min)(x, keepdims=keepdim)
    if isinstance(dim, Tensor):
        return (ops.comparisons.maximum if largest else ops.comparisons.minimum)(x, dim)
    name, op = ("max", _ARGMAX) if largest else ("min", _ARGMIN)
    return _picked(name, x, dim, lambda x, axis: op(x, axis, True), keepdim)


def running_extreme(x: Tensor, dim: int, *, largest: bool) -> ValuesAndIndices:
    """Do what `x.cummax(dim)` or `x.cummin(dim)` does in PyTorch."""

    def find(x: Tensor, axis: int) -> Tensor:
        best, reach = x.movedim(axis, 0), 1
        at = ops.gathering.spread(ops.creation.iota(x.shape[axis], x.device), best.shape, 0)
        while reach < x.shape[axis]:  # Each round doubles how far back an element has looked.
            late, early = best[reach:], best[:-reach]
            stays = (late >= early if largest else late <= early) | (late != late)
            best, at = (
                ops.joining.concat([t[:reach], t[reach:].where(stays, t[:-reach])])
                for t in (best, at)
            )
            reach *= 2
        return at.movedim(0, axis).clone()

    return _picked("cummax" if largest else "cummin", x, dim, find)


def _picked(
    op: str, x: Tensor, dim: int, find: Callable[[Tensor, int], Tensor], keepdim: bool = True
) -> ValuesAndIndices:
    """Return the elements at the positions that `find` gives along an axis, and those positions."""
    if not arguments.ordered(op, x).shape:  # PyTorch treats it as a vector of one.
        x, keepdim = x[None], False
    axis = axis_of(op, dim, x.ndim)
    indices = find(x.detach(), axis)
    both = ops.gathering.GATHER(x, indices, axis, False, op), indices
    return ValuesAndIndices(*(each if keepdim else each.squeeze(axis) for each in both))


_ARGSORT = Op("argsort", lambda x, axis, descending: Typing([x], [Type(x.shape, int64)]))


def argsort(
    x: Tensor,
    /,
    axis: int = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    dim: int | None = None,
) -> Tensor:
    """Return the positions that sort `x` along `axis`. Equal elements always keep their order."""
    axis = either_axis("argsort", axis, dim, default=-1)
    return _ARGSORT(
        x, axis_of("argsort", axis, arguments.ordered("argsort", x).ndim), bool(descending)
    )


def sorted_with_indices(x: Tensor, axis: int, descending: bool) -> ValuesAndIndices:
    return _picked("sort", x, axis, lambda x, axis: _ARGSORT(x, axis, bool(descending)))


def sort(
    x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True, **foreign: Any
) -> Tensor:
    """Return `x` sorted along `axis`. `x.sort(dim)` returns positions too, so `dim` is refused."""
    refuse_torch("sort", foreign)
    return sorted_with_indices(x, axis, descending).values


def _top_rule(x: Type, axis: int, k: int, descending: bool) -> Typing:
    return Typing([x], [Type((*x.shape[:axis], k, *x.shape[axis + 1 :]), int64)])


_ARGTOPK = Op(
    "argtopk",
    _top_rule,
    None,
    lambda x, axis, k, descending: _ARGSORT(x, axis, descending).narrow(axis, 0, k),
)


@both_spellings
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """Return the `k` largest elements along `dim`, or the smallest, and their positions.

    They are always in order, and equal elements keep theirs.
    """
    count = arguments.count("topk", "k", k)

    def find(x: Tensor, axis: int) -> Tensor:
        if count > x.shape[axis]:
            raise ShapeError(f"topk: axis {axis} of {x.shape} does not have {k} elements.")
        return _ARGTOPK(x, axis, count, bool(largest))

    return _picked("topk", input, dim, find)


def kth_value(x: Tensor, k: int, dim: int, keepdim: bool) -> ValuesAndIndices:
    """Return the `k`-th smallest element along `dim`, counting from 1."""
    count = arguments.count("kthvalue", "k", k, 1)

    def find(x: Tensor, axis: int) -> Tensor:
        if count > x.shape[axis]:
            raise ShapeError(f"kthvalue: axis {axis} of {x.shape} does not have {k} elements.")
        return _ARGTOPK(x, axis, count, False).narrow(axis, -1, 1).contiguous()

    return _picked("kthvalue", x, dim, find, keepdim)


def median(x: Tensor, dim: int, keepdim: bool) -> ValuesAndIndices:
    """Return the lower of the middle elements along `dim`, or NaN if there is one."""

    def find(x: Tensor, axis: int) -> Tensor:
        if not x.shape[axis]:
            raise ShapeError(f"median: there is no element along axis {axis} of {x.shape}.")
        middle = _ARGSORT(x, axis, False).narrow(axis, (x.shape[axis] - 1) // 2, 1)
        return ops.comparisons.where(x.isnan().any(axis, True), _ARGMAX(x, axis, True), middle)

    return _picked("median", x, dim, find, keepdim)


def ranks_in(table: Tensor, values: Tensor, right: bool) -> Tensor:
    """Return `searchsorted` along the last axis of two tensors that agree in the others."""
    # Sort both together. The sort is stable, so whichever is joined first wins the ties.
    axis, length, count = table.ndim - 1, table.shape[-1], values.shape[-1]
    both = ops.joining.concat([table, values] if right else [values, table], axis)
    order = _ARGSORT(both, axis, False)
    passed = (order < length if right else order >= count).cumsum(axis)
    ranks = ops.gathering.SCATTER(passed, order, passed, axis, False, "searchsorted")
    return ranks[..., length:] if right else ranks[..., :count]


_SEARCHSORTED = Op(
    "searchsorted",
    lambda table, values, right: Typing(
        cast_to(common_dtype(table, values), table, values), [Type(values.shape, int64)]
    ),
    None,
    lambda table, values, right: ranks_in(table, values.flatten(), right).reshape(values.shape),
)


def searchsorted(
    x1: Tensor,
    x2: Operand,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Tensor | None = None,
) -> Tensor:
    """Return where each of `x2` would go in the ascending vector `x1`, on a `side` of its equals.

    `x1` may be in any order if `sorter` holds the positions that sort it.
    """
    op = "searchsorted"
    if arguments.ordered(op, x1, "x1").ndim != 1:
        raise ShapeError(f"{op}: x1 must be a vector, not of shape {x1.shape}.")
    if side not in ("left", "right"):
        raise ValueError(f"{op}: side must be 'left' or 'right', not {side!r}.")
    if sorter is not None:
        order = ops.gathering.int64_indices(op, sorter)
        if order.shape != x1.shape:
            raise ShapeError(f"{op}: sorter has shape {order.shape}, but x1 has {x1.shape}.")
        x1 = ops.gathering.taken(op, x1, order, 0)
    return _SEARCHSORTED(
        x1, arguments.ordered(op, ops.creation.beside(op, x2, x1)), side == "right"
    )
