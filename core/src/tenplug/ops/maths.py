"""Roots, exponentials, logarithms and trigonometry. Integers and bool give float32."""

from __future__ import annotations

import math

from tenplug.ops.elementwise import real
from tenplug.tensor.op import Op
from tenplug.tensor.tensor import Tensor

_SQRT = Op("sqrt", real, lambda grad, out: grad / (2 * out))


def sqrt(x: Tensor, /) -> Tensor:
    """Return the square root of each element."""
    return _SQRT(x)


_RSQRT = Op("rsqrt", real, lambda grad, out: -0.5 * grad * out * out * out, lambda x: 1 / sqrt(x))


def rsqrt(x: Tensor, /) -> Tensor:
    """Return `1 / sqrt(x)`."""
    return _RSQRT(x)


_EXP = Op("exp", real, lambda grad, out: grad * out)


def exp(x: Tensor, /) -> Tensor:
    """Return e raised to each element."""
    return _EXP(x)


_EXPM1 = Op("expm1", real, lambda grad, x: grad * exp(x))


def expm1(x: Tensor, /) -> Tensor:
    """Return `exp(x) - 1`, accurate near zero."""
    return _EXPM1(x)


_LOG = Op("log", real, lambda grad, x: grad / x)


def log(x: Tensor, /) -> Tensor:
    """Return the natural logarithm of each element."""
    return _LOG(x)


_LOG1P = Op("log1p", real, lambda grad, x: grad / (1.0 + x))


def log1p(x: Tensor, /) -> Tensor:
    """Return `log(1 + x)`, accurate near zero."""
    return _LOG1P(x)


_SIN = Op("sin", real, lambda grad, x: grad * cos(x))


def sin(x: Tensor, /) -> Tensor:
    """Return the sine of each element."""
    return _SIN(x)


_COS = Op("cos", real, lambda grad, x: -grad * sin(x))


def cos(x: Tensor, /) -> Tensor:
    """Return the cosine of each element."""
    return _COS(x)


_TANH = Op("tanh", real, lambda grad, out: grad * (1 - out * out))


def tanh(x: Tensor, /) -> Tensor:
    """Return the hyperbolic tangent of each element."""
    return _TANH(x)


_ERF = Op("erf", real, lambda grad, x: grad * (2 / math.sqrt(math.pi)) * exp(-x * x))


def erf(x: Tensor, /) -> Tensor:
    """Return the error function of each element."""
    return _ERF(x)
