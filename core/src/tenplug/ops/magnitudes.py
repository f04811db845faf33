"""The norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Literal, Unpack

from tenplug import ops
from tenplug.ops import arguments, matrices
from tenplug.plugin._spec import Shape
from tenplug.tensor.rules import Axes, axes_of
from tenplug.tensor.spelling import TorchNames, either
from tenplug.tensor.tensor import Tensor

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _power(x: Tensor, exponent: float) -> Tensor:
    """Return `x ** exponent`, with a gradient of zero at zero, where it may be infinite."""
    where, zero = ops.comparisons.where, x == 0
    safe = where(zero, 1, x)
    power = safe.sqrt() if exponent == 0.5 else safe**exponent
    return where(zero, 0 if exponent > 0 else math.inf, power)


def _extreme(x: Tensor, axes: Shape, keepdims: bool, largest: bool) -> Tensor:
    """Return the largest or smallest of some magnitudes. Of none, that is 0 or infinity."""
    if any(x.shape[axis] == 0 for axis in axes):
        return ops.reductions.sum(x, axes, keepdims=keepdims) + (0 if largest else math.inf)
    return (ops.reductions.max if largest else ops.reductions.min)(x, axes, keepdims=keepdims)


def _norm(x: Tensor, axes: Shape, keepdims: bool, order: float) -> Tensor:
    def total(terms: Tensor) -> Tensor:
        return ops.reductions.sum(terms, axes, keepdims=keepdims)

    if order == 2:
        return _power(total((abs(x) if x.dtype.complex else x).square()), 0.5)
    if math.isinf(order):
        return _extreme(abs(x), axes, keepdims, order > 0)
    if order in (0, 1):
        return total(abs(x) if order else x != 0)
    return _power(total(_power(abs(x), order)), 1 / order)


def vector_norm(
    x: Tensor,
    /,
    ord: float = 2,
    *,
    axis: Axes = None,
    keepdims: bool = False,
    **names: Unpack[TorchNames],
) -> Tensor:
    """Return `sum(abs(x) ** ord) ** (1 / ord)` over all axes, or those given.

    An `ord` of 0 counts the elements that are not zero; inf and -inf give the largest and the
    smallest magnitude. Where the norm is zero, so is the gradient.
    """
    axis, keepdims = either("vector_norm", axis, keepdims, names)
    axes = axes_of("vector_norm", axis, arguments.tensor("vector_norm", x).ndim)
    out = _norm(
        ops.reductions.widened(x), axes, keepdims, arguments.number("vector_norm", "ord", ord)
    )
    return out.to(matrices.real_dtype(x.dtype))


def matrix_norm(
    x: Tensor,
    /,
    ord: float | Literal["fro", "nuc"] = "fro",
    *,
    keepdims: bool = False,
    keepdim: bool = False,
) -> Tensor:
    """Return a norm of each matrix in the last two axes.

    `ord` is "fro" for the root of the sum of squares, "nuc" for the sum of the singular values, 2
    for the largest of them, 1 for the largest sum of magnitudes in a column, and inf for that in a
    row. -2, -1 and -inf give the smallest instead.
    """
    if ord not in _MATRIX_ORDERS:
        raise ValueError(f"matrix_norm: ord must be one of {_MATRIX_ORDERS}, not {ord!r}.")
    wide = ops.reductions.widened(matrices.checked("matrix_norm", x))
    if ord == "fro":
        out = _norm(wide, (-2, -1), False, 2)
    elif ord == "nuc":
        out = ops.factorizations.svdvals(wide).sum(-1)
    elif abs(ord) == 2:
        out = _extreme(ops.factorizations.svdvals(wide), (-1,), False, ord > 0)
    else:
        out = _extreme(abs(wide).sum(-2 if abs(ord) == 1 else -1), (-1,), False, ord > 0)
    out = out.to(matrices.real_dtype(x.dtype))
    return out[..., None, None] if keepdims or keepdim else out
