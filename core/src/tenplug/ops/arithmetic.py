"""Arithmetic and rounding."""

from __future__ import annotations

from tenplug import ops
from tenplug.ops import arguments
from tenplug.ops.elementwise import any_dtype, numeric, real
from tenplug.plugin._dtypes import int64
from tenplug.tensor.numbers import number_dtype
from tenplug.tensor.op import Op
from tenplug.tensor.tensor import Operand, Tensor


def _flat(grad: Tensor) -> Tensor:
    """The gradient of a step function."""
    return ops.creation.zeros_like(grad)


ADD = Op("add", any_dtype, (lambda grad: grad, lambda grad: grad))
SUBTRACT = Op("subtract", numeric, (lambda grad: grad, lambda grad: -grad))
MULTIPLY = Op("multiply", any_dtype, (lambda grad, b: grad * b, lambda grad, a: grad * a))
DIVIDE = Op("divide", real, (lambda grad, b: grad / b, lambda grad, a, b: -grad * (a / b / b)))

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


FLOOR_DIVIDE = Op("floor_divide", numeric, (_flat, _flat))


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


POW = Op("pow", numeric, (_pow_by_base, _pow_by_exponent))


def exponent(base: Operand, power: Operand) -> Operand:
    """Return `power`, unless it is a number that would round nearly every result to zero."""
    integral = isinstance(base, Tensor) and base.dtype.integral
    if integral and number_dtype(power) is int64 and power < 0:
        raise ValueError(f"pow: cannot raise integers to the power {power}; cast them to a float.")
    return power


def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 ** x2`."""
    if isinstance(x1, Tensor) and x1.dtype.floating and number_dtype(x2) and x2 == 2:
        return x1 * x1
    return POW(x1, exponent(x1, x2))


def square(x: Tensor, /) -> Tensor:
    """Return `x * x`."""
    return arguments.tensor("square", x) * x


def reciprocal(x: Tensor, /) -> Tensor:
    """Return `1 / x`."""
    return 1 / arguments.tensor("reciprocal", x)


def _negative(x: Tensor) -> Tensor:
    return x * -1 if x.dtype.floating else 0 - x


_NEGATIVE = Op("negative", numeric, lambda grad: -grad, _negative)


def negative(x: Tensor, /) -> Tensor:
    """Return `-x`."""
    return _NEGATIVE(x)


def positive(x: Tensor, /) -> Tensor:
    """Return a copy of `x`."""
    return arguments.tensor("positive", x).clone()


# `0 - x` rather than `-x`, which would leave -0.0 of 0.0.
_ABS = Op(
    "abs",
    numeric,
    lambda grad, x: grad * sign(x),
    lambda x: ops.comparisons.where(x <= 0, 0 - x, x),
)


def abs(x: Tensor, /) -> Tensor:
    """Return the absolute value of each element."""
    return _ABS(x)


def sign(x: Tensor, /) -> Tensor:
    """Return -1, 0 or 1 for each element, and NaN for NaN."""
    x, where = arguments.tensor("sign", x), ops.comparisons.where
    signs = arguments.speaking_as("sign", subtract, (x > 0).to(x.dtype), (x < 0).to(x.dtype))
    return where(x != x, x, signs) if x.dtype.floating else signs


_FLOOR = Op("floor", real, _flat)
_ROUND = Op("round", real, _flat)


def floor(x: Tensor, /) -> Tensor:
    """Return each element rounded down."""
    return _FLOOR(x) if arguments.tensor("floor", x).dtype.floating else x.clone()


def ceil(x: Tensor, /) -> Tensor:
    """Return each element rounded up."""
    return -_FLOOR(-x) if arguments.tensor("ceil", x).dtype.floating else x.clone()


def trunc(x: Tensor, /) -> Tensor:
    """Return each element rounded towards zero."""
    return ops.comparisons.where(arguments.tensor("trunc", x) < 0, ceil(x), floor(x))


def round(x: Tensor, /) -> Tensor:
    """Return each element rounded to the nearest whole number, ties to even."""
    return _ROUND(x) if arguments.tensor("round", x).dtype.floating else x.clone()
