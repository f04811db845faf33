"""Positions of extremes, and sorting. NaN counts as an extreme, and sorts as the largest value."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, Unpack

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._dtypes import int64
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, axis_of
from tenplug.tensor.spelling import TorchNames, either, either_axis, refuse_torch
from tenplug.tensor.tensor import Tensor


class ValuesAndIndices(NamedTuple):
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
    rank = arguments.tensor(op.name, x).ndim
    if axis is not None:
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
    axis = axis_of("max" if largest else "min", dim, x.ndim)
    indices = (_ARGMAX if largest else _ARGMIN)(x, axis, True)
    both = ops.gathering.take_along_axis(x, indices, axis=axis), indices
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
        x, axis_of("argsort", axis, arguments.tensor("argsort", x).ndim), bool(descending)
    )


def sorted_with_indices(x: Tensor, axis: int, descending: bool) -> ValuesAndIndices:
    axis = axis_of("sort", axis, arguments.tensor("sort", x).ndim)
    indices = _ARGSORT(x, axis, bool(descending))
    return ValuesAndIndices(ops.gathering.take_along_axis(x, indices, axis=axis), indices)


def sort(
    x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True, **foreign: Any
) -> Tensor:
    """Return `x` sorted along `axis`. `x.sort(dim)` returns positions too, so `dim` is refused."""
    refuse_torch("sort", foreign)
    return sorted_with_indices(x, axis, descending).values
