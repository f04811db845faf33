"""Elementwise methods."""

# mypy: disable-error-code="misc"

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from tenplug import ops
from tenplug.tensor.base import TensorBase
from tenplug.tensor.numbers import Number
from tenplug.tensor.rules import floating, integer

if TYPE_CHECKING:
    from tenplug.tensor.tensor import Operand, Tensor


class Elementwise:
    """Functions of each element. Further operands broadcast, and may be numbers."""

    __slots__ = ()

    # Of one tensor

    def abs(self: Tensor) -> Tensor:
        """Return `tp.abs(self)`."""
        return ops.arithmetic.abs(self)

    def neg(self: Tensor) -> Tensor:
        """Return `tp.negative(self)`."""
        return ops.arithmetic.negative(self)

    def sign(self: Tensor) -> Tensor:
        """Return `tp.sign(self)`."""
        return ops.arithmetic.sign(self)

    def reciprocal(self: Tensor) -> Tensor:
        """Return `tp.reciprocal(self)`."""
        return ops.arithmetic.reciprocal(self)

    def square(self: Tensor) -> Tensor:
        """Return `tp.square(self)`."""
        return ops.arithmetic.square(self)

    def floor(self: Tensor) -> Tensor:
        """Return `tp.floor(self)`."""
        return ops.arithmetic.floor(self)

    def ceil(self: Tensor) -> Tensor:
        """Return `tp.ceil(self)`."""
        return ops.arithmetic.ceil(self)

    def trunc(self: Tensor) -> Tensor:
        """Return `tp.trunc(self)`."""
        return ops.arithmetic.trunc(self)

    def sqrt(self: Tensor) -> Tensor:
        """Return `tp.sqrt(self)`."""
        return ops.maths.sqrt(self)

    def rsqrt(self: Tensor) -> Tensor:
        """Return `tp.rsqrt(self)`."""
        return ops.maths.rsqrt(self)

    def exp(self: Tensor) -> Tensor:
        """Return `tp.exp(self)`."""
        return ops.maths.exp(self)

    def expm1(self: Tensor) -> Tensor:
        """Return `tp.expm1(self)`."""
        return ops.maths.expm1(self)

    def log(self: Tensor) -> Tensor:
        """Return `tp.log(self)`."""
        return ops.maths.log(self)

    def log1p(self: Tensor) -> Tensor:
        """Return `tp.log1p(self)`."""
        return ops.maths.log1p(self)

    def log2(self: Tensor) -> Tensor:
        """Return `tp.log2(self)`."""
        return ops.maths.log2(self)

    def log10(self: Tensor) -> Tensor:
        """Return `tp.log10(self)`."""
        return ops.maths.log10(self)

    def erf(self: Tensor) -> Tensor:
        """Return `tp.erf(self)`."""
        return ops.maths.erf(self)

    def sin(self: Tensor) -> Tensor:
        """Return `tp.sin(self)`."""
        return ops.trigonometry.sin(self)

    def cos(self: Tensor) -> Tensor:
        """Return `tp.cos(self)`."""
        return ops.trigonometry.cos(self)

    def tan(self: Tensor) -> Tensor:
        """Return `tp.tan(self)`."""
        return ops.trigonometry.tan(self)

    def asin(self: Tensor) -> Tensor:
        """Return `tp.asin(self)`."""
        return ops.trigonometry.asin(self)

    def acos(self: Tensor) -> Tensor:
        """Return `tp.acos(self)`."""
        return ops.trigonometry.acos(self)

    def atan(self: Tensor) -> Tensor:
        """Return `tp.atan(self)`."""
        return ops.trigonometry.atan(self)

    def sinh(self: Tensor) -> Tensor:
        """Return `tp.sinh(self)`."""
        return ops.trigonometry.sinh(self)

    def cosh(self: Tensor) -> Tensor:
        """Return `tp.cosh(self)`."""
        return ops.trigonometry.cosh(self)

    def tanh(self: Tensor) -> Tensor:
        """Return `tp.tanh(self)`."""
        return ops.trigonometry.tanh(self)

    def asinh(self: Tensor) -> Tensor:
        """Return `tp.asinh(self)`."""
        return ops.trigonometry.asinh(self)

    def acosh(self: Tensor) -> Tensor:
        """Return `tp.acosh(self)`."""
        return ops.trigonometry.acosh(self)

    def atanh(self: Tensor) -> Tensor:
        """Return `tp.atanh(self)`."""
        return ops.trigonometry.atanh(self)

    def logical_not(self: Tensor) -> Tensor:
        """Return `tp.logical_not(self)`."""
        return ops.bitwise.logical_not(self)

    def bitwise_not(self: Tensor) -> Tensor:
        """Return `tp.bitwise_invert(self)`."""
        return ops.bitwise.bitwise_invert(self)

    def isnan(self: Tensor) -> Tensor:
        """Return `tp.isnan(self)`."""
        return ops.comparisons.isnan(self)

    def isinf(self: Tensor) -> Tensor:
        """Return `tp.isinf(self)`."""
        return ops.comparisons.isinf(self)

    def isfinite(self: Tensor) -> Tensor:
        """Return `tp.isfinite(self)`."""
        return ops.comparisons.isfinite(self)

    def signbit(self: Tensor) -> Tensor:
        """Return `tp.signbit(self)`."""
        return ops.float_bits.signbit(self)

    def conj(self: Tensor) -> Tensor:
        """Return `tp.conj(self)`."""
        return ops.complex_numbers.conj(self)

    @property
    def real(self: Tensor) -> Tensor:
        """The real parts."""
        return ops.complex_numbers.real(self)

    @property
    def imag(self: Tensor) -> Tensor:
        """The imaginary parts."""
        return ops.complex_numbers.imag(self)

    def relu(self: Tensor) -> Tensor:
        """Return `F.relu(self)`."""
        return ops.activations.relu(self)

    def sigmoid(self: Tensor) -> Tensor:
        """Return `F.sigmoid(self)`."""
        return ops.activations.sigmoid(self)

    def logit(self: Tensor, eps: float | None = None) -> Tensor:
        """Return the inverse of `sigmoid`, of the elements limited to [eps, 1 - eps]."""
        p = ops.reductions.widened(self)
        if eps is not None:
            p = p.clamp(ops.arguments.number("logit", "eps", eps), 1 - eps)
        return (p / (1 - p)).log().to(floating(self.dtype))

    def exp2(self: Tensor) -> Tensor:
        """Return `2 ** self`."""
        return 2.0**self

    def frac(self: Tensor) -> Tensor:
        """Return what `trunc` cuts off."""
        return self - self.trunc()

    def round(self: Tensor, *, decimals: int = 0) -> Tensor:
        """Return the elements rounded to `decimals` digits after the point, ties to even."""
        if not integer("round", "decimals", decimals):
            return ops.arithmetic.round(self)
        wide, scale = ops.reductions.widened(self), 10.0 ** abs(decimals)
        out = (wide * scale).round() / scale if decimals > 0 else (wide / scale).round() * scale
        return out.to(self.dtype)

    def nan_to_num(
        self: Tensor,
        nan: float | None = 0.0,
        posinf: float | None = None,
        neginf: float | None = None,
    ) -> Tensor:
        """Return `tp.nan_to_num(self, ...)`."""
        return ops.closeness.nan_to_num(self, nan, posinf, neginf)

    # Of several

    def add(self: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
        """Return `self + alpha * other`."""
        return self + (other if alpha == 1 else other * alpha)

    def sub(self: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
        """Return `self - alpha * other`."""
        return self - (other if alpha == 1 else other * alpha)

    def div(
        self: Tensor, other: Operand, *, rounding_mode: Literal["floor", "trunc"] | None = None
    ) -> Tensor:
        """Return `self / other`, rounded down or towards zero if `rounding_mode` says so."""
        if rounding_mode is None:
            return self / other
        if rounding_mode == "floor":
            return self // other
        if rounding_mode != "trunc":
            raise ValueError(
                f"div: rounding_mode must be 'floor' or 'trunc', not {rounding_mode!r}."
            )
        down = self // other
        if down.dtype.floating:
            return (self / other).trunc()
        return down + ((down < 0) & (self % other != 0))

    def fmod(self: Tensor, other: Operand) -> Tensor:
        """Return the remainder that has the sign of `self`, as in C."""
        rest = self % other
        if rest.dtype.floating:
            negative = self.signbit()
            size = other.abs() if isinstance(other, TensorBase) else abs(other)
            magnitude = ops.comparisons.where(negative, -self, self) % size
            return ops.comparisons.where(negative, -magnitude, magnitude)
        return rest - ((rest != 0) & ((rest < 0) != (self < 0))).to(rest.dtype) * other

    def pow(self: Tensor, exponent: Operand) -> Tensor:
        """Return `self ** exponent`."""
        return ops.arithmetic.pow(self, exponent)

    def mul(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.multiply(self, other)`."""
        return ops.arithmetic.multiply(self, other)

    def floor_divide(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.floor_divide(self, other)`."""
        return ops.arithmetic.floor_divide(self, other)

    def remainder(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.remainder(self, other)`."""
        return ops.arithmetic.remainder(self, other)

    def atan2(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.atan2(self, other)`."""
        return ops.trigonometry.atan2(self, other)

    def hypot(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.hypot(self, other)`."""
        return ops.maths.hypot(self, other)

    def copysign(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.copysign(self, other)`."""
        return ops.float_bits.copysign(self, other)

    def nextafter(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.nextafter(self, other)`."""
        return ops.float_bits.nextafter(self, other)

    def eq(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.equal(self, other)`."""
        return ops.comparisons.equal(self, other)

    def ne(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.not_equal(self, other)`."""
        return ops.comparisons.not_equal(self, other)

    def lt(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.less(self, other)`."""
        return ops.comparisons.less(self, other)

    def le(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.less_equal(self, other)`."""
        return ops.comparisons.less_equal(self, other)

    def gt(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.greater(self, other)`."""
        return ops.comparisons.greater(self, other)

    def ge(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.greater_equal(self, other)`."""
        return ops.comparisons.greater_equal(self, other)

    def logical_and(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.logical_and(self, other)`."""
        return ops.bitwise.logical_and(self, other)

    def logical_or(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.logical_or(self, other)`."""
        return ops.bitwise.logical_or(self, other)

    def logical_xor(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.logical_xor(self, other)`."""
        return ops.bitwise.logical_xor(self, other)

    def bitwise_and(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.bitwise_and(self, other)`."""
        return ops.bitwise.bitwise_and(self, other)

    def bitwise_or(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.bitwise_or(self, other)`."""
        return ops.bitwise.bitwise_or(self, other)

    def bitwise_xor(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.bitwise_xor(self, other)`."""
        return ops.bitwise.bitwise_xor(self, other)

    def bitwise_left_shift(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.bitwise_left_shift(self, other)`."""
        return ops.bitwise.bitwise_left_shift(self, other)

    def bitwise_right_shift(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.bitwise_right_shift(self, other)`."""
        return ops.bitwise.bitwise_right_shift(self, other)

    def maximum(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.maximum(self, other)`."""
        return ops.comparisons.maximum(self, other)

    def minimum(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.minimum(self, other)`."""
        return ops.comparisons.minimum(self, other)

    def logaddexp(self: Tensor, other: Operand) -> Tensor:
        """Return `tp.logaddexp(self, other)`."""
        return ops.maths.logaddexp(self, other)

    def addcmul(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
        """Return `self + value * tensor1 * tensor2`."""
        return self.add(tensor1 * tensor2, alpha=value)

    def addcdiv(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
        """Return `self + value * tensor1 / tensor2`."""
        return self.add(tensor1 / tensor2, alpha=value)

    def lerp(self: Tensor, end: Tensor, weight: Operand) -> Tensor:
        """Return `self + weight * (end - self)`, which is exact at the weights 0 and 1."""
        gap = end - self
        if not isinstance(weight, TensorBase):
            return self + weight * gap if abs(weight) < 0.5 else end - (1 - weight) * gap
        return ops.comparisons.where(
            weight.abs() < 0.5, self + weight * gap, end - (1 - weight) * gap
        )

    def clamp(self: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """Return the elements limited to a range."""
        return ops.comparisons.clip(self, min, max)

    def clamp_min(self: Tensor, min: Operand) -> Tensor:
        """Return the elements raised to at least `min`."""
        return ops.comparisons.clip(self, min, None)

    def clamp_max(self: Tensor, max: Operand) -> Tensor:
        """Return the elements lowered to at most `max`."""
        return ops.comparisons.clip(self, None, max)

    def where(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
        """Return the elements where `condition` holds, and `other` elsewhere."""
        return ops.comparisons.where(condition, self, other)

    def masked_fill(self: Tensor, mask: Tensor, value: Operand) -> Tensor:
        """Return the elements, with `value` where `mask` holds."""
        return ops.comparisons.masked_fill(self, mask, value)

    def isclose(
        self: Tensor,
        other: Operand,
        rtol: float = 1e-5,
        atol: float = 1e-8,
        equal_nan: bool = False,
    ) -> Tensor:
        """Return `tp.isclose(self, other, ...)`."""
        return ops.closeness.isclose(self, other, rtol, atol, equal_nan)

    def allclose(
        self: Tensor,
        other: Operand,
        rtol: float = 1e-5,
        atol: float = 1e-8,
        equal_nan: bool = False,
    ) -> bool:
        """Return `tp.allclose(self, other, ...)`."""
        return ops.closeness.allclose(self, other, rtol, atol, equal_nan)

    def equal(self: Tensor, other: Tensor) -> bool:
        """Return whether the shapes and all elements are equal. `tp.equal` is `eq`."""
        shape = ops.arguments.tensor("equal", other, "other").shape
        return self.shape == shape and bool((self == other).all())

    # PyTorch's other names for the same

    absolute, negative, clip = abs, neg, clamp
    subtract, multiply, divide, true_divide = sub, mul, div, div
    arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
    arcsinh, arccosh, arctanh = asinh, acosh, atanh
    not_equal, less, less_equal, greater, greater_equal = ne, lt, le, gt, ge
