"""Roots, exponentials, logarithms and the error function. Integers and bool give float32."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.ops.elementwise import analytic, real
from tenplug.tensor.op import Op
from tenplug.tensor.tensor import Operand, Tensor

_SQRT = Op("sqrt", analytic, lambda grad, out: grad / (2 * out))


def sqrt(x: Tensor, /) -> Tensor:
    """Return the square root of each element."""
    return _SQRT(x)


_RSQRT = Op(
    "rsqrt", analytic, lambda grad, out: -0.5 * grad * out * out * out, lambda x: 1 / sqrt(x)
)


def rsqrt(x: Tensor, /) -> Tensor:
    """Return `1 / sqrt(x)`."""
    return _RSQRT(x)


_EXP = Op("exp", analytic, lambda grad, out: grad * out)


def exp(x: Tensor, /) -> Tensor:
    """Return e raised to each element."""
    return _EXP(x)


_EXPM1 = Op("expm1", analytic, lambda grad, x: grad * exp(x))


def expm1(x: Tensor, /) -> Tensor:
    """Return `exp(x) - 1`, accurate near zero."""
    return _EXPM1(x)


_LOG = Op("log", analytic, lambda grad, x: grad / x)


def log(x: Tensor, /) -> Tensor:
    """Return the natural logarithm of each element."""
    return _LOG(x)


_LOG1P = Op("log1p", analytic, lambda grad, x: grad / (1.0 + x))


def log1p(x: Tensor, /) -> Tensor:
    """Return `log(1 + x)`, accurate near zero."""
    return _LOG1P(x)


def _logarithm(x: Tensor, base: float) -> Tensor:
    # Callers round the result to count bits or digits, so a power of the base must come out whole.
    rough = log(x) / math.log(base)
    whole = ops.arithmetic.round(rough)
    exact = (base**whole == x) & (x >= ops.dtypes.finfo(x).smallest_normal)
    return ops.comparisons.where(exact, whole, rough)


_LOG2 = Op("log2", analytic, lambda grad, x: grad / math.log(2) / x, lambda x: _logarithm(x, 2))


def log2(x: Tensor, /) -> Tensor:
    """Return the logarithm of each element to base 2."""
    return _LOG2(x)


_LOG10 = Op("log10", analytic, lambda grad, x: grad / math.log(10) / x, lambda x: _logarithm(x, 10))


def log10(x: Tensor, /) -> Tensor:
    """Return the logarithm of each element to base 10."""
    return _LOG10(x)


def _gap(a: Operand, b: Operand) -> Tensor:
    """Return `a - b`, with 0 rather than NaN between equal infinities."""
    gap = ops.arithmetic.subtract(a, b)
    return ops.comparisons.where((gap != gap) & (a == b), 0, gap)


_LOGADDEXP = Op(
    "logaddexp",
    real,
    (
        lambda grad, a, b: grad * ops.activations.sigmoid(_gap(a, b)),
        lambda grad, a, b: grad * ops.activations.sigmoid(_gap(b, a)),
    ),
    lambda a, b: ops.comparisons.maximum(a, b) + log1p(exp(-abs(_gap(a, b)))),
)


def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `log(exp(x1) + exp(x2))`, without overflow on the way."""
    return _LOGADDEXP(x1, x2)


def nonzero_radius(radius: Tensor) -> Tensor:
    """Return what to divide a leg by, so that the origin gives 0 rather than NaN."""
    return ops.comparisons.where(radius == 0, 1, radius)


def _hypot(x1: Operand, x2: Operand) -> Tensor:
    a, b = map(abs, ops.dtypes.promoted("hypot", x1, x2))
    long, short = ops.comparisons.maximum(a, b), ops.comparisons.minimum(a, b)
    ratio = short / nonzero_radius(long)
    infinite = (a == math.inf) | (b == math.inf)  # Even beside NaN.
    return ops.comparisons.where(infinite, math.inf, long * sqrt(1 + ratio * ratio))


_HYPOT = Op(
    "hypot",
    real,
    (
        lambda grad, a, out: grad * (a / nonzero_radius(out)),
        lambda grad, b, out: grad * (b / nonzero_radius(out)),
    ),
    _hypot,
)


def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `sqrt(x1**2 + x2**2)`, without overflow on the way. Its gradient at (0, 0) is 0."""
    return _HYPOT(x1, x2)


_ERF = Op("erf", real, lambda grad, x: grad * (2 / math.sqrt(math.pi)) * exp(-x * x))


def erf(x: Tensor, /) -> Tensor:
    """Return the error function of each element."""
    return _ERF(x)
