"""The functions of floats that frameworks lack or get wrong, from those that they get right."""

from __future__ import annotations

from collections.abc import Callable

from tenplug.plugin import DType
from tenplug_frameworks._array import Array, apply, where
from tenplug_frameworks._framework import FLOAT32, FLOAT64, INT32, INT64

_INTEGER = {FLOAT32: INT32, FLOAT64: INT64}
_SIGN = {FLOAT32: -(2**31), FLOAT64: -(2**63)}
_INFINITY = {FLOAT32: 0xFF << 23, FLOAT64: 0x7FF << 52}


def _bits(x: Array) -> Array:
    """Return the bits as an int64 that is negative where the sign bit is set."""
    return x.bitcast(_INTEGER[x.dtype]).to(INT64)


def _from_bits(bits: Array, dtype: DType) -> Array:
    return bits.to(_INTEGER[dtype]).bitcast(dtype)


def ordinal(x: Array) -> Array:
    """Return how many floats each is from zero, as int64. Every NaN is one step beyond infinity."""
    bits, infinity = _bits(x), _INFINITY[x.dtype]
    size = bits & ~_SIGN[x.dtype]
    return where(size > infinity, infinity + 1, where(bits < 0, -size, size))


def copysign(a: Array, b: Array) -> Array:
    sign = _SIGN[a.dtype]
    return _from_bits(_bits(a) & ~sign | _bits(b) & sign, a.dtype)


def _nextafter(a: Array, b: Array) -> Array:
    here, there = ordinal(a), ordinal(b)
    size = abs(where(here < there, here + 1, here - 1))
    stepped = copysign(_from_bits(size, a.dtype), where(here == 0, b, a))
    return where(a.isnan() | b.isnan(), a + b, where(here == there, b, stepped))


def _truncated_remainder(a: Array, b: Array) -> tuple[Array, Array]:
    """Return C's `fmod`, and where its sign is not that of `b`, as Python's must be."""
    rest = apply("modulus", abs(a), abs(b))
    rest = where(a < 0, -rest, rest)
    return rest, (rest < 0) & (b > 0) | (rest > 0) & (b < 0)


def _remainder(a: Array, b: Array) -> Array:
    rest, short = _truncated_remainder(a, b)
    return copysign(where(short, rest + b, rest), b)


def _floor_divide(a: Array, b: Array) -> Array:
    """floor(a / b) is wrong wherever the quotient rounds up to a whole number, as 1 / 0.1 does."""
    dtype, a, b = a.dtype, a.to(FLOAT64), b.to(FLOAT64)
    rest, short = _truncated_remainder(a, b)
    nearly = (a - rest) / b - short.to(FLOAT64)
    whole, quotient = apply("floor", nearly), a / b
    whole = where(nearly - whole > 0.5, whole + 1, whole)
    return where(b == 0, quotient, copysign(whole, quotient)).to(dtype)


def _expm1(x: Array) -> Array:
    """Kahan's formula: the logarithm shows how the power was rounded, which is then undone."""
    power = apply("exp", x)
    near = where(power == 1, x, (power - 1) * (x / apply("log", power)))
    return where(abs(x) < 1, near, power - 1)


def _log1p(x: Array) -> Array:
    """The same idea as in `_expm1`."""
    total = x + 1
    logarithm = apply("log", total)
    return where(abs(x) < 1, where(total == 1, x, logarithm * (x / (total - 1))), logarithm)


def rounded_to_odd(x: Array) -> Array:
    """Return float64 as the float32 that rounds to half precision as `x` itself would."""
    nearest = x.to(FLOAT32)
    back = nearest.to(FLOAT64)
    truncated = _bits(nearest) - (abs(back) > abs(x)).to(INT64)
    return _from_bits(truncated | (back != x).to(INT64), FLOAT32)


FORMULAS: dict[str, Callable[..., Array]] = {
    "negative": lambda x: -x,
    "expm1": _expm1,
    "log1p": _log1p,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "copysign": copysign,
    "nextafter": _nextafter,
    "maximum": lambda a, b: where((a > b) | a.isnan(), a, b),
    "minimum": lambda a, b: where((a < b) | a.isnan(), a, b),
    "relu": lambda x: where(x <= 0, 0, x),
    "relu_backward": lambda grad, out: where(out <= 0, 0, grad),
}
"""Each is used unless the framework has a function of its name."""
