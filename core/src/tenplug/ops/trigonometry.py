"""Circular and hyperbolic functions, and their inverses. Integers and bool give float32."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.ops.elementwise import analytic, real
from tenplug.tensor.op import Op
from tenplug.tensor.tensor import Operand, Tensor

_FLAT_TAIL = 20.0
"""From here on, `exp(-x)` is lost beside `exp(x)` even in float64."""

_HUGE = 2.0**28
"""From here on, 1 is lost beside `x * x` even in float64. Up to here, that fits float32."""

_SIN = Op("sin", analytic, lambda grad, x: grad * cos(x))


def sin(x: Tensor, /) -> Tensor:
    """Return the sine of each element."""
    return _SIN(x)


_COS = Op("cos", analytic, lambda grad, x: -grad * sin(x))


def cos(x: Tensor, /) -> Tensor:
    """Return the cosine of each element."""
    return _COS(x)


_TAN = Op("tan", analytic, lambda grad, out: grad * (1 + out * out), lambda x: sin(x) / cos(x))


def tan(x: Tensor, /) -> Tensor:
    """Return the tangent of each element."""
    return _TAN(x)


def _other_leg(x: Tensor) -> Tensor:
    """Return `sqrt(1 - x * x)`, without cancellation near 1 and -1."""
    return ops.maths.sqrt((1 - x) * (1 + x))


_ASIN = Op(
    "asin", analytic, lambda grad, x: grad / _other_leg(x), lambda x: atan2(x, _other_leg(x))
)


def asin(x: Tensor, /) -> Tensor:
    """Return the inverse sine of each element, in [-pi/2, pi/2]."""
    return _ASIN(x)


_ACOS = Op(
    "acos", analytic, lambda grad, x: -grad / _other_leg(x), lambda x: atan2(_other_leg(x), x)
)


def acos(x: Tensor, /) -> Tensor:
    """Return the inverse cosine of each element, in [0, pi]."""
    return _ACOS(x)


_ATAN = Op("atan", analytic, lambda grad, x: grad / (1 + x * x), lambda x: atan2(x, 1))


def atan(x: Tensor, /) -> Tensor:
    """Return the inverse tangent of each element, in [-pi/2, pi/2]."""
    return _ATAN(x)


def _over_squared_radius(leg: Operand, a: Operand, b: Operand) -> Tensor:
    radius = ops.maths.nonzero_radius(ops.maths.hypot(a, b))
    return leg / radius / radius


_ATAN2 = Op(
    "atan2",
    real,
    (
        lambda grad, a, b: grad * _over_squared_radius(b, a, b),
        lambda grad, a, b: -grad * _over_squared_radius(a, a, b),
    ),
)


def atan2(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the angle of the point (`x2`, `x1`), in [-pi, pi]. At the origin its gradient is 0."""
    return _ATAN2(x1, x2)


def _half_exp(x: Tensor) -> Tensor:
    """Return `exp(x) / 2`, which is finite a little further than `exp(x)`."""
    root = ops.maths.exp(0.5 * x)
    return 0.5 * root * root


def _sinh(x: Tensor) -> Tensor:
    size = abs(x)
    grown = ops.maths.expm1(size)
    near = 0.5 * (grown + grown / (grown + 1))
    out = ops.comparisons.where(size < _FLAT_TAIL, near, _half_exp(size))
    return ops.float_bits.copysign(out, x)


_SINH = Op("sinh", analytic, lambda grad, x: grad * cosh(x), _sinh)


def sinh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic sine of each element."""
    return _SINH(x)


def _cosh(x: Tensor) -> Tensor:
    size = abs(x)
    grown = ops.maths.exp(size)
    return ops.comparisons.where(size < _FLAT_TAIL, 0.5 * (grown + 1 / grown), _half_exp(size))


_COSH = Op("cosh", analytic, lambda grad, x: grad * sinh(x), _cosh)


def cosh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic cosine of each element."""
    return _COSH(x)


_TANH = Op("tanh", analytic, lambda grad, out: grad * (1 - out * out))


def tanh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic tangent of each element."""
    return _TANH(x)


def _inverse_hyperbolic(x: Tensor, excess: Tensor) -> Tensor:
    """Return `log(1 + excess)`, where `excess` tends to `2 * x` and may have overflowed."""
    far = ops.maths.log(x) + math.log(2)
    return ops.comparisons.where(x > _HUGE, far, ops.maths.log1p(excess))


def _asinh(x: Tensor) -> Tensor:
    size, square = abs(x), x * x
    out = _inverse_hyperbolic(size, size + square / (1 + ops.maths.sqrt(1 + square)))
    return ops.float_bits.copysign(out, x)


_ASINH = Op("asinh", analytic, lambda grad, x: grad / ops.maths.hypot(x, 1), _asinh)


def asinh(x: Tensor, /) -> Tensor:
    """Return the inverse hyperbolic sine of each element."""
    return _ASINH(x)


def _sinh_of_acosh(x: Tensor) -> Tensor:
    """Return `sqrt(x * x - 1)`, without overflow or cancellation, and NaN below 1."""
    return ops.maths.sqrt(x - 1) * ops.maths.sqrt(x + 1)


_ACOSH = Op(
    "acosh",
    analytic,
    lambda grad, x: grad / _sinh_of_acosh(x),
    lambda x: _inverse_hyperbolic(x, x - 1 + _sinh_of_acosh(x)),
)


def acosh(x: Tensor, /) -> Tensor:
    """Return the inverse hyperbolic cosine of each element."""
    return _ACOSH(x)


def _atanh(x: Tensor) -> Tensor:
    size = abs(x)
    return ops.float_bits.copysign(0.5 * ops.maths.log1p(2 * (size / (1 - size))), x)


_ATANH = Op("atanh", analytic, lambda grad, x: grad / ((1 - x) * (1 + x)), _atanh)


def atanh(x: Tensor, /) -> Tensor:
    """Return the inverse hyperbolic tangent of each element."""
    return _ATANH(x)
