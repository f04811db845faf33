"""Division, powers and shifts, whose corner cases CANN leaves open.

Integers are worked on in int64, since CANN promises only 24 bits of an int32 remainder. Shifts are
products and quotients, since CANN 8.1 has none.
"""

from __future__ import annotations

from tenplug_ascend._copies import cast
from tenplug_ascend._dtypes import BOOL, INT64, UINT64
from tenplug_ascend._elementwise import below, comparison, equals
from tenplug_ascend._recipe import Recipe, require
from tenplug_ascend._views import View


def _divisor(r: Recipe, b: View) -> tuple[View, View]:
    """Return int64 divisors with 1 in place of 0 and -1, which can trap, and where they were."""
    awkward = r.map("BitwiseOrTensor", equals(r, b, 0), equals(r, b, -1))
    return r.map("SWhere", awkward, 1, b), awkward


def _unsigned_quotient(r: Recipe, a: View, b: View) -> View:
    """Divide the uint64 in two int64. Twice the quotient of half of `a` is at most 1 too low."""
    top = r.map("SWhere", below(r, a, 0), 2**62, r.constant(0, INT64))
    half = r.map("Add", r.map("FloorDivide", r.map("BitwiseAndTensor", a, 2**63 - 1), 2), top, 1)
    guess = r.map("Mul", r.map("FloorDivide", half, r.map("Maximum", b, 1)), 2)
    guess = r.map("SWhere", below(r, b, 0), 0, guess)
    rest = r.map("Sub", a, r.map("Mul", guess, b), 1)
    low = comparison("LeTensor")(r, b.typed(UINT64), rest.typed(UINT64))
    return r.map("SWhere", equals(r, b, 0), 0, r.map("Add", guess, cast(r, low, INT64), 1))


def floor_divide(r: Recipe, a: View, b: View) -> View:
    if a.dtype.floating:
        # The floor of a rounded quotient may be one too high: 1 // 0.1 is 9.
        rest = remainder(r, a, b)
        quotient = r.map("Round", r.map("Div", r.map("Sub", a, rest, 1), b))
        quotient = r.map("SWhere", equals(r, rest, b), -1.0, quotient)
        return r.map("SWhere", equals(r, b, 0.0), r.map("Div", a, b), quotient)
    x, y = cast(r, a, INT64), cast(r, b, INT64)
    if a.dtype is UINT64:
        return _unsigned_quotient(r, x, y)
    divisor, awkward = _divisor(r, y)
    quotient = r.map("FloorDivide", x, divisor)
    return r.map("Mul", quotient, r.map("SWhere", awkward, y, 1)).typed(a.dtype)


def remainder(r: Recipe, a: View, b: View) -> View:
    if a.dtype.floating:
        return r.map("RemainderTensorTensor", a, b)
    x, y = cast(r, a, INT64), cast(r, b, INT64)
    if a.dtype is UINT64:
        rest = r.map("Sub", x, r.map("Mul", _unsigned_quotient(r, x, y), y), 1)
        return r.map("SWhere", equals(r, y, 0), 0, rest)
    return r.map("RemainderTensorTensor", x, _divisor(r, y)[0]).typed(a.dtype)


def power(r: Recipe, a: View, b: View) -> View:
    if a.dtype.floating:
        return r.map("PowTensorTensor", a, b)
    require(a.dtype is not UINT64)
    base, exponent = cast(r, a, INT64), cast(r, b, INT64)
    # A negative power is 0, but for those of 1 and -1, in which only its parity counts.
    inverse = below(r, exponent, 0)
    exponent = r.map("SWhere", inverse, r.map("BitwiseAndTensor", exponent, 1), exponent)
    fraction = r.map("NeTensor", r.map("Abs", base), 1, dtype=BOOL)
    vanishes = r.map("BitwiseAndTensor", inverse, fraction)
    return r.map("SWhere", vanishes, 0, r.map("PowTensorTensor", base, exponent)).typed(a.dtype)


def _scale(r: Recipe, b: View) -> View:
    """Return the bits of 2 ** b in int64, or 0 if `b` is negative or too wide for its dtype."""
    given = cast(r, b, INT64)
    counts = r.map("BitwiseAndTensor", given, 8 * b.dtype.itemsize - 1)
    scale = r.map("PowTensorTensor", 2, r.map("Minimum", counts, 62))
    scale = r.map("SWhere", equals(r, counts, 63), -(2**63), scale)
    return r.map("SWhere", equals(r, counts, given), scale, 0)


def left_shift(r: Recipe, a: View, b: View) -> View:
    return r.map("Mul", cast(r, a, INT64), _scale(r, b)).typed(a.dtype)


def right_shift(r: Recipe, a: View, b: View) -> View:
    x, scale = cast(r, a, INT64), _scale(r, b)
    if a.dtype is UINT64:
        return _unsigned_quotient(r, x, scale)
    only_sign = r.map("Neg", cast(r, below(r, x, 0), INT64))
    quotient = r.map("FloorDivide", x, r.map("Maximum", scale, 1))
    return r.map("SWhere", below(r, scale, 1), only_sign, quotient).typed(a.dtype)
