"""Arithmetic and rounding."""

from __future__ import annotations

import numpy as np

from tenplug import ops
from tenplug.ops import arguments
from tenplug.ops.elementwise import algebraic, analytic, any_dtype, measure, numeric, real
from tenplug.tensor.casting import full_range
from tenplug.tensor.op import Op
from tenplug.tensor.tensor import Operand, Tensor


def flat(grad: Tensor) -> Tensor:
    """Return the gradient of a step function."""
    return ops.creation.zeros_like(grad)


ADD = Op("add", any_dtype, (lambda grad: grad, lambda grad: grad))
SUBTRACT = Op("subtract", algebraic, (lambda grad: grad, lambda grad: -grad))
MULTIPLY = Op("multiply", any_dtype, (lambda grad, b: grad * b, lambda grad, a: grad * a))
DIVIDE = Op("divide", analytic, (lambda grad, b: grad / b, lambda grad, a, b: -grad * (a / b / b)))

quick_add = ADD.binary()
quick_subtract = SUBTRACT.binary()
quick_multiply = MULTIPLY.binary()
quick_divide = DIVIDE.binary()

# The operators only pass their arguments on, and that call is a tenth of the time of a small op.
Tensor.__add__, Tensor.__sub__ = quick_add, quick_subtract  # type: ignore[method-assign]
Tensor.__mul__, Tensor.__truediv__ = quick_multiply, quick_divide  # type: ignore[method-assign]


def add(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 + x2`."""
    return quick_add(x1, x2)


def subtract(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 - x2`."""
    return quick_subtract(x1, x2)


def multiply(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 * x2`."""
    return quick_multiply(x1, x2)


def divide(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 / x2`. Integers give float32."""
    return quick_divide(x1, x2)


FLOOR_DIVIDE = Op("floor_divide", numeric, (flat, flat))


def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 // x2`, rounded down as in Python. An integer over zero gives 0."""
    return FLOOR_DIVIDE(x1, x2)


REMAINDER = Op("remainder", numeric, (lambda grad: grad, lambda grad, a, b: -grad * (a // b)))


def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 % x2`, with the sign of `x2` as in Python. An integer modulo zero gives 0."""
    return REMAINDER(x1, x2)


def _pow_by_base(grad: Tensor, a: Tensor, b: Operand) -> Tensor:
    # The exponent is kept off -1 where b is 0, or 0 * 0**-1 would make NaN of a constant.
    power = b.to(grad.dtype) if isinstance(b, Tensor) else b
    return grad * power * a ** (power - (power != 0))


def _pow_by_exponent(grad: Tensor, a: Operand, out: Tensor) -> Tensor:
    base = ops.creation.asarray(a, dtype=grad.dtype, device=grad.device)
    return grad * out * ops.comparisons.where(base == 0, 1, base).log()


POW = Op("pow", algebraic, (_pow_by_base, _pow_by_exponent))


def exponent(base: Operand, power: Operand) -> Operand:
    """Return `power`, unless it is a number that would round nearly every result to zero."""
    integral = isinstance(base, Tensor) and base.dtype.integral
    if integral and isinstance(power, int | np.integer) and power < 0:
        raise ValueError(f"pow: cannot raise integers to the power {power}; cast them to a float.")
    return power


def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 ** x2`."""
    if isinstance(x1, Tensor) and x1.dtype.floating and isinstance(x2, int | float) and x2 == 2:
        return square(x1)
    return POW(x1, exponent(x1, x2))


def square(x: Tensor, /) -> Tensor:
    """Return `x * x`."""
    x = full_range(arguments.tensor("square", x))
    return x * x


def reciprocal(x: Tensor, /) -> Tensor:
    """Return `1 / x`."""
    return 1 / arguments.tensor("reciprocal", x)


def _negative(x: Tensor) -> Tensor:
    return x * -1 if x.dtype.floating else 0 - x


_NEGATIVE = Op("negative", algebraic, lambda grad: -grad, _negative)


def negative(x: Tensor, /) -> Tensor:
    """Return `-x`."""
    return _NEGATIVE(x)


def positive(x: Tensor, /) -> Tensor:
    """Return a copy of `x`."""
    return arguments.tensor("positive", x).clone()


# `0 - x` rather than `-x`, which would leave -0.0 of 0.0.
_ABS = Op(
    "abs",
    measure,
    lambda grad, x: grad * sign(x),
    lambda x: ops.comparisons.where(x <= 0, 0 - x, x),
)


def abs(x: Tensor, /) -> Tensor:
    """Return the absolute value of each element, which is real for a complex one."""
    return _ABS(x)


def _sign(x: Tensor) -> Tensor:
    signs = (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
    return ops.comparisons.where(x != x, x, signs) if x.dtype.floating else signs


_SIGN = Op("sign", algebraic, flat, _sign)


def sign(x: Tensor, /) -> Tensor:
    """Return -1, 0 or 1 for each element, and NaN for NaN; `x / abs(x)` for a complex one."""
    return _SIGN(x)


def _rounded(op: Op, x: Tensor) -> Tensor:
    dtype = arguments.tensor(op.name, x).dtype
    return op(x) if dtype.floating or dtype.complex else x.clone()


_FLOOR = Op("floor", real, flat)
_CEIL = Op("ceil", real, flat, lambda x: -floor(-x))
_TRUNC = Op("trunc", real, flat, lambda x: ops.comparisons.where(x < 0, ceil(x), floor(x)))
_ROUND = Op("round", analytic, flat)


def floor(x: Tensor, /) -> Tensor:
    """Return each element rounded down."""
    return _rounded(_FLOOR, x)


def ceil(x: Tensor, /) -> Tensor:
    """Return each element rounded up."""
    return _rounded(_CEIL, x)


def trunc(x: Tensor, /) -> Tensor:
    """Return each element rounded towards zero."""
    return _rounded(_TRUNC, x)


def round(x: Tensor, /) -> Tensor:
    """Return each element rounded to the nearest whole number, ties to even."""
    return _rounded(_ROUND, x)
