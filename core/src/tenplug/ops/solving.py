"""Linear systems, inverses, determinants and rank."""

from __future__ import annotations

from typing import NamedTuple

from tenplug import ops
from tenplug.ops import arguments, matrices
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.tensor.op import Op
from tenplug.tensor.rules import (
    Type,
    Typing,
    broadcast,
    common_dtype,
    floating,
    statistics_dtype,
    stretches,
)
from tenplug.tensor.tensor import Tensor


class SlogdetResult(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


def same_shape_rule(x: Type) -> Typing:
    out = Type(x.shape, floating(x.dtype))
    return Typing([out], [out])


_INV = Op("inv", same_shape_rule, lambda grad, out: -(out.mT @ grad @ out.mT))


def inv(x: Tensor, /) -> Tensor:
    """Return the inverse of each square matrix, or raise `LinAlgError` if one is singular."""
    return _INV(matrices.square("inv", x))


def _solve_rule(a: Type, b: Type) -> Typing:
    dtype = floating(common_dtype(a, b))
    try:
        batch = broadcast(a.shape[:-2], b.shape[:-2])
    except ShapeError:
        raise ShapeError(f"the leading axes of {a.shape} and {b.shape} do not broadcast.") from None
    inputs = [Type((*batch, *each.shape[-2:]), dtype) for each in (a, b)]
    return Typing(inputs, inputs[1:])


def _solve_gradient(
    grad: Tensor, a: Tensor, out: Tensor, needs: tuple[bool, bool]
) -> tuple[Tensor | None, Tensor]:
    by_b = _SOLVE(a.mT, grad)
    return -(by_b @ out.mT) if needs[0] else None, by_b


_SOLVE: Op = Op("solve", _solve_rule, _solve_gradient)


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return the solution of `x1 @ solution == x2`, or raise `LinAlgError` if `x1` is singular.

    `x1` is (..., M, M). `x2` is one vector (M,), or matrices (..., M, K) whose leading axes
    broadcast with those of `x1`.
    """
    size = matrices.square("solve", x1, "x1").shape[-1]
    shape = arguments.tensor("solve", x2, "x2").shape
    if not shape or shape[-min(len(shape), 2)] != size:
        raise ShapeError(
            f"solve: for x1 of shape {x1.shape}, x2 must be ({size},) or (..., {size}, K), not"
            f" {shape}."
        )
    return _SOLVE(x1, x2[:, None]).squeeze(-1) if len(shape) == 1 else _SOLVE(x1, x2)


def _cofactors_gradient(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    along = (grad * out).sum((-2, -1), keepdim=True) * matrices.identity(x, x.shape[-1])
    return _SOLVE(x.mT, along - grad.mT @ out)


_COFACTORS = Op("cofactors", same_shape_rule, _cofactors_gradient)


def _det_rule(x: Type) -> Typing:
    dtype = floating(x.dtype)
    return Typing([Type(x.shape, dtype)], [Type(x.shape[:-2], dtype)])


_DET = Op("det", _det_rule, lambda grad, x: grad[..., None, None] * _COFACTORS(x), identity=1)


def det(x: Tensor, /) -> Tensor:
    """Return the determinant of each square matrix. Singular ones have a gradient too."""
    return _DET(matrices.square("det", x))


def _slogdet_rule(x: Type) -> Typing:
    inputs, outputs = _det_rule(x)
    return Typing(inputs, [Type(x.shape[:-2], matrices.real_dtype(x.dtype)), *outputs])


def _slogdet_gradient(grad: Tensor, x: Tensor, sign: Tensor) -> Tensor:
    # One singular matrix must not stop the backward pass of a whole stack.
    where, singular = ops.comparisons.where, (sign == 0)[..., None, None]
    inverse = _INV(where(singular, matrices.identity(x, x.shape[-1]), x))
    return grad[..., None, None] * where(singular, float("nan"), inverse.mT)


_SLOGDET = Op("slogdet", _slogdet_rule, _slogdet_gradient)


def slogdet(x: Tensor, /) -> SlogdetResult:
    """Return the sign of each determinant, and the logarithm of its absolute value.

    These stay in range where `det` would not. A singular matrix gives 0 and -inf, and a gradient
    of NaN.
    """
    logabsdet, sign = _SLOGDET.apply(matrices.square("slogdet", x))
    return SlogdetResult(sign if x.shape[-1] else ops.creation.ones_like(sign), logabsdet)


def _tolerance(op: str, x: Tensor, rtol: float | Tensor | None) -> Tensor:
    """Return the share of the largest singular value up to which others count as zero."""
    dtype = statistics_dtype(matrices.real_dtype(x.dtype))
    if not isinstance(rtol, Tensor):
        default = max(x.shape[-2:]) * ops.dtypes.finfo(dtype).eps
        value = default if rtol is None else arguments.number(op, "rtol", rtol)
        return ops.creation.full((), value, dtype=dtype, device=x.device)
    if rtol.dtype.complex:
        raise DTypeError(f"{op}: rtol must be real, not {rtol.dtype}.")
    if not stretches(rtol.shape, x.shape[:-2]):
        raise ShapeError(
            f"{op}: rtol of shape {rtol.shape} does not fit a stack of {x.shape[:-2]}."
        )
    return rtol.detach().to(dtype)


def _pinv_rule(x: Type, rtol: Type) -> Typing:
    batch, dtype = x.shape[:-2], floating(x.dtype)
    out = Type((*batch, x.shape[-1], x.shape[-2]), dtype)
    return Typing([Type(x.shape, dtype), Type(batch, rtol.dtype)], [out])


def _pinv_by_tall(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    # Golub and Pereyra (1973), grouped so that no product is square in the longer side.
    left, right = grad.mT @ (out @ out.mT), out.mT @ (out @ grad.mT)
    return left - x @ (out @ left) + right - right @ (out @ x) - out.mT @ (grad @ out.mT)


def _pinv_gradient(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    if x.shape[-2] < x.shape[-1]:
        return _pinv_by_tall(grad.mT, x.mT, out.mT).mT
    return _pinv_by_tall(grad, x, out)


_PINV = Op("pinv", _pinv_rule, (_pinv_gradient, None))


def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """Return the Moore-Penrose pseudo-inverse of each matrix.

    Singular values up to `rtol` times the largest count as zero. `rtol` is a number, or a tensor
    with one for each matrix; by default `max(M, N)` times the epsilon of the dtype, which for half
    precision is that of float32. The gradient holds for changes that keep the rank.
    """
    return _PINV(matrices.checked("pinv", x), _tolerance("pinv", x, rtol))


def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """Return how many singular values of each matrix `pinv` would keep, as int64."""
    share = _tolerance("matrix_rank", matrices.checked("matrix_rank", x), rtol)
    values = ops.factorizations.svdvals(x.detach())
    return (values > share[..., None] * values[..., :1]).sum(-1)
