"""Reductions. Each takes `dim` and `keepdim` too, unless it says otherwise."""

from __future__ import annotations

import builtins
import math
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import bool_, int64, uint64
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Axes, Type, Typing, axes_of, floating, statistics_dtype
from tenplug.tensor.spelling import TorchNames, either, refuse_torch, torch_axes
from tenplug.tensor.tensor import Tensor


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return tuple([size for axis, size in enumerate(kept) if keepdims or axis not in axes])


def check_not_empty(x: Type, axes: Shape) -> None:
    if builtins.any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"there is no element to choose along the axes {axes} of {x.shape}.")


def total_dtype(dtype: DType) -> DType:
    """Return the dtype of a sum or a product."""
    if dtype.floating or dtype.complex:
        return dtype
    return uint64 if dtype.kind == "unsigned" else int64


def _total_rule(x: Type, axes: Shape, keepdims: bool) -> Typing:
    return Typing([x], [Type(reduced_shape(x.shape, axes, keepdims), total_dtype(x.dtype))])


def _extreme_rule(x: Type, axes: Shape, keepdims: bool) -> Typing:
    check_not_empty(x, axes)
    return Typing([x], [Type(reduced_shape(x.shape, axes, keepdims), x.dtype)])


def _parsed(
    op: str, x: Tensor, axis: Axes, keepdims: bool, names: Mapping[str, Any]
) -> tuple[Shape, bool]:
    axis, keepdims = either(op, axis, keepdims, names)
    rank = arguments.tensor(op, x).ndim
    if "dim" in names:
        axis = torch_axes(axis, rank)
    return tuple(sorted(axes_of(op, axis, rank))), keepdims


def _reduce(op: Op, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    # Over no axes, a reduction still copies and widens, so give it one of size 1.
    return op(x, axes, keepdims) if axes else op(x[None], (0,), False)


def _total(op: Op, x: Tensor, axes: Shape, keepdims: bool, dtype: DType | None) -> Tensor:
    if dtype is None:
        return _reduce(op, x, axes, keepdims)
    dtype = arguments.dtype(op.name, dtype, dtype)
    return _reduce(op, x.to(dtype), axes, keepdims).to(dtype)


def _restored(reduced: Tensor, shape: Shape, axes: Shape) -> Tensor:
    """Return a reduction's result, or its gradient, with the reduced axes back at size 1."""
    return reduced.reshape(reduced_shape(shape, axes, True))


def _sum_gradient(grad: Tensor, shapes: Sequence[Shape], axes: Shape) -> Tensor:
    (shape,) = shapes
    if axes[-1] >= len(axes):  # Otherwise they are the leading axes, which broadcasting adds.
        grad = _restored(grad, shape, axes)
    return ops.views.STEPS["broadcast"](shape).forward(grad)


_SUM = Op("sum", _total_rule, _sum_gradient)


def sum(
    x: Tensor,
    /,
    axis: Axes = None,
    *,
    dtype: DType | None = None,
    keepdims: bool = False,
    **names: Unpack[TorchNames],
) -> Tensor:
    """Return the sum over all axes, or those given. Integers and bool add up in 64 bits."""
    return _total(_SUM, x, *_parsed("sum", x, axis, keepdims, names), dtype)


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Return `x` summed over the axes along which `shape` was broadcast to it."""
    own = x._spec.shape
    extra = len(own) - len(shape)
    axes = tuple([a for a, size in enumerate(own) if a < extra or size != shape[a - extra]])
    x = _SUM(x, axes, not extra) if axes else x
    return x if x._spec.shape == shape else x.reshape(shape)


def _prod_gradient(grad: Tensor, x: Tensor, axes: Shape) -> Tensor:
    # The product of all the others, without dividing by an element that is zero.
    where, zero = ops.comparisons.where, x == 0
    nonzero = where(zero, 1, x)
    zeros = where(zero, x, 0)
    count = _SUM(zero, axes, True) - zero
    # With one zero among the others, the result is that element: 0, but with a derivative.
    factor = where(count == 0, 1, where(count == 1, _SUM(zeros, axes, True) - zeros, 0))
    return _restored(grad, x.shape, axes) * (_PROD(nonzero, axes, True) / nonzero) * factor


_PROD = Op("prod", _total_rule, _prod_gradient, identity=1)


def prod(
    x: Tensor,
    /,
    axis: Axes = None,
    *,
    dtype: DType | None = None,
    keepdims: bool = False,
    **names: Unpack[TorchNames],
) -> Tensor:
    """Return the product over all axes, or those given."""
    return _total(_PROD, x, *_parsed("prod", x, axis, keepdims, names), dtype)


def _extreme_gradient(grad: Tensor, x: Tensor, out: Tensor, axes: Shape) -> Tensor:
    chosen = (x == _restored(out, x.shape, axes)) | (x != x)
    share = _restored(grad, x.shape, axes) / _SUM(chosen, axes, True)
    return ops.comparisons.where(chosen, share, 0)


_MAX = Op("max", _extreme_rule, _extreme_gradient)
_MIN = Op("min", _extreme_rule, _extreme_gradient)


def max(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, **foreign: Any) -> Tensor:
    """Return the largest element, or NaN if there is one. Ties share the gradient.

    `x.max(dim)` returns the positions too, so `dim` is refused here.
    """
    refuse_torch("max", foreign)
    return _reduce(_MAX, arguments.ordered("max", x), *_parsed("max", x, axis, keepdims, {}))


def min(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, **foreign: Any) -> Tensor:
    """Return the smallest element; otherwise as `max`."""
    refuse_torch("min", foreign)
    return _reduce(_MIN, arguments.ordered("min", x), *_parsed("min", x, axis, keepdims, {}))


def widened(x: Tensor) -> Tensor:
    """Return `x` in at least float32: a sum of halves overflows long before its mean or root."""
    return x if x.dtype.complex else ops.copies.convert(x, None, statistics_dtype(x.dtype))


def mean(
    x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, **names: Unpack[TorchNames]
) -> Tensor:
    """Return the mean over all axes, or those given. Integers and bool give float32."""
    axes, keepdims = _parsed("mean", x, axis, keepdims, names)
    count = math.prod([x.shape[axis] for axis in axes])
    out = _reduce(_SUM, widened(x), axes, keepdims) / count
    return ops.copies.convert(out, None, floating(x.dtype))


def _variance(op: str, x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    axes, keepdims = _parsed(op, x, axis, keepdims, {})
    freedom = math.prod([x.shape[a] for a in axes]) - arguments.number(op, "correction", correction)
    wide = widened(x)
    centred = wide - mean(wide, axes, keepdims=True)
    squares = (centred.abs() if x.dtype.complex else centred).square()
    return _reduce(_SUM, squares, axes, keepdims) / builtins.max(freedom, 0.0)


def _narrowed(spread: Tensor, x: Tensor) -> Tensor:
    return spread.to(x.dtype) if x.dtype.floating else spread


def var(
    x: Tensor,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    **foreign: Any,
) -> Tensor:
    """Return the variance, dividing by the count less `correction`.

    `x.var(dim)` has a correction of 1, so `dim` is refused here.
    """
    refuse_torch("var", foreign)
    return _narrowed(_variance("var", x, axis, correction, keepdims), x)


def std(
    x: Tensor,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    keepdims: bool = False,
    **foreign: Any,
) -> Tensor:
    """Return the square root of `var`. Where that is zero, so is the gradient."""
    refuse_torch("std", foreign)
    variance, where = _variance("std", x, axis, correction, keepdims), ops.comparisons.where
    flat = variance == 0
    return _narrowed(where(flat, 0, where(flat, 1, variance).sqrt()), x)


def any(
    x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, **names: Unpack[TorchNames]
) -> Tensor:
    """Return whether any element is true, over all axes or those given."""
    axes, keepdims = _parsed("any", x, axis, keepdims, names)
    return _reduce(_SUM, x.to(bool_), axes, keepdims) != 0


def all(
    x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, **names: Unpack[TorchNames]
) -> Tensor:
    """Return whether every element is true, over all axes or those given."""
    axes, keepdims = _parsed("all", x, axis, keepdims, names)
    return _reduce(_SUM, ~x.to(bool_), axes, keepdims) == 0


def count_nonzero(
    x: Tensor, /, axis: Axes = None, *, keepdims: bool = False, **names: Unpack[TorchNames]
) -> Tensor:
    """Return how many elements are not zero, over all axes or those given."""
    axes, keepdims = _parsed("count_nonzero", x, axis, keepdims, names)
    return _reduce(_SUM, x.to(bool_), axes, keepdims)


def logsumexp(
    x: Tensor, /, axis: Axes = None, keepdims: bool = False, **names: Unpack[TorchNames]
) -> Tensor:
    """Return `log(sum(exp(x)))` over all axes or those given, without overflow on the way."""
    axes, keepdims = _parsed("logsumexp", x, axis, keepdims, names)
    wide = widened(arguments.ordered("logsumexp", x))
    peak = max(wide.detach(), axes, keepdims=True) if x.size else wide.new_zeros(())
    peak = ops.comparisons.where(peak.isfinite(), peak, 0)
    out = sum((wide - peak).exp(), axes, keepdims=True).log() + peak
    return out.reshape(reduced_shape(x.shape, axes, keepdims)).to(floating(x.dtype))
