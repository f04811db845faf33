"""Integer arithmetic as the contract defines it, for every width and sign, in int64.

Each formula takes the tensors' dtype, then their values. Storing the result wraps it.
"""

from __future__ import annotations

from collections.abc import Callable

from tenplug.plugin import DTYPES, DType
from tenplug_frameworks._array import Array, apply, where
from tenplug_frameworks._framework import INT64

UINT64 = DTYPES["uint64"]
SIGN = -(2**63)


def ordered(x: Array, dtype: DType) -> Array:
    """Return values that compare as those of `dtype` do. It is its own inverse."""
    return x ^ SIGN if dtype is UINT64 else x


def halved(x: Array) -> Array:
    """Return x >> 1 for uint64."""
    return x >> 1 & ~SIGN


def _less(dtype: DType, a: Array, b: Array) -> Array:
    return ordered(a, dtype) < ordered(b, dtype)


def _less_equal(dtype: DType, a: Array, b: Array) -> Array:
    return ordered(a, dtype) <= ordered(b, dtype)


def _floor_divide(dtype: DType, a: Array, b: Array) -> Array:
    if dtype is UINT64:
        # Half of `a` is not negative, and twice its quotient is at most 1 short.
        low = where(b > 0, apply("quotient", halved(a), where(b > 0, b, 1)) << 1, 0)
        return where(_less_equal(dtype, b, a - low * b) & (b != 0), low + 1, low)
    # The processor traps on 0, and on -1 under the smallest integer. Both can multiply instead.
    traps = (b == 0) | (b == -1)
    divisor = where(traps, 1, b)
    quotient = apply("quotient", a, divisor)
    rest = a - quotient * divisor
    return where(traps, a * b, where((rest != 0) & (rest ^ b < 0), quotient - 1, quotient))


def _remainder(dtype: DType, a: Array, b: Array) -> Array:
    return where(b == 0, 0, a - _floor_divide(dtype, a, b) * b)


def _pow(dtype: DType, a: Array, b: Array) -> Array:
    """Square and multiply: the frameworks' own powers go through floats, or refuse b < 0."""
    signed = dtype.kind == "signed"
    exponent = where(b < 0, b & 1, b) if signed else b
    largest = halved(exponent).reshape(1, -1, 1).reduce("max").item()
    power, square = where(exponent & 1 == 1, a, 1), a
    for bit in range(1, largest.bit_length() + 1):
        square = square * square
        power = power * where(exponent >> bit & 1 == 1, square, 1)
    return where((b < 0) & (abs(a) != 1), 0, power) if signed else power


def _shifts(b: Array) -> Array:
    """Return where a shift by `b` is defined in int64. A narrower result is right once wrapped."""
    return b & ~63 == 0


def _right_shift(dtype: DType, a: Array, b: Array) -> Array:
    if dtype is UINT64:
        return where(b == 0, a, _right_shift(INT64, halved(a), b - 1))
    return a >> where(_shifts(b), b, 63)


FORMULAS: dict[str, Callable[..., Array]] = {
    "negative": lambda dtype, x: -x,
    "abs": lambda dtype, x: abs(x) if dtype.kind == "signed" else x,
    "add": lambda dtype, a, b: a | b if dtype.kind == "bool" else a + b,
    "subtract": lambda dtype, a, b: a ^ b if dtype.kind == "bool" else a - b,
    "multiply": lambda dtype, a, b: a * b,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "pow": _pow,
    "maximum": lambda dtype, a, b: where(_less(dtype, a, b), b, a),
    "minimum": lambda dtype, a, b: where(_less(dtype, a, b), a, b),
    "equal": lambda dtype, a, b: a == b,
    "not_equal": lambda dtype, a, b: a != b,
    "less": _less,
    "less_equal": _less_equal,
    "bitwise_and": lambda dtype, a, b: a & b,
    "bitwise_or": lambda dtype, a, b: a | b,
    "bitwise_xor": lambda dtype, a, b: a ^ b,
    "bitwise_left_shift": lambda dtype, a, b: where(_shifts(b), a << (b & 63), 0),
    "bitwise_right_shift": _right_shift,
}
