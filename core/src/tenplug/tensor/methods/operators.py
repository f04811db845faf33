"""Python's operators."""

# mypy: disable-error-code="misc"

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tenplug import ops
from tenplug.tensor.base import TensorBase
from tenplug.tensor.numbers import Number

if TYPE_CHECKING:
    from tenplug.tensor.tensor import Operand, Tensor


class Operators:
    """Arithmetic, bitwise and comparison operators, which broadcast and promote."""

    __slots__ = ()

    def __add__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.quick_add(self, other)

    def __radd__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.quick_add(other, self)

    def __iadd__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.ADD, self, other)

    def __sub__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.quick_subtract(self, other)

    def __rsub__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.quick_subtract(other, self)

    def __isub__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.SUBTRACT, self, other)

    def __mul__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.quick_multiply(self, other)

    def __rmul__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.quick_multiply(other, self)

    def __imul__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.MULTIPLY, self, other)

    def __truediv__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.quick_divide(self, other)

    def __rtruediv__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.quick_divide(other, self)

    def __itruediv__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.DIVIDE, self, other)

    def __floordiv__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.floor_divide(self, other)

    def __rfloordiv__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.floor_divide(other, self)

    def __ifloordiv__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.FLOOR_DIVIDE, self, other)

    def __mod__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.remainder(self, other)

    def __rmod__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.remainder(other, self)

    def __imod__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.REMAINDER, self, other)

    def __pow__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.pow(self, other)

    def __rpow__(self: Tensor, other: Operand) -> Tensor:
        return ops.arithmetic.pow(other, self)

    def __ipow__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.POW, self, ops.arithmetic.exponent(self, other))

    def __and__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_and(self, other)

    def __rand__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_and(other, self)

    def __iand__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.AND, self, other)

    def __or__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_or(self, other)

    def __ror__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_or(other, self)

    def __ior__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.OR, self, other)

    def __xor__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_xor(self, other)

    def __rxor__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_xor(other, self)

    def __ixor__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.XOR, self, other)

    def __lshift__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_left_shift(self, other)

    def __rlshift__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_left_shift(other, self)

    def __ilshift__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.LEFT_SHIFT, self, other)

    def __rshift__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_right_shift(self, other)

    def __rrshift__(self: Tensor, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_right_shift(other, self)

    def __irshift__(self: Tensor, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.RIGHT_SHIFT, self, other)

    def __matmul__(self: Tensor, other: Tensor) -> Tensor:
        return ops.matmul.matmul(self, other)

    def __rmatmul__(self: Tensor, other: Tensor) -> Tensor:
        return ops.matmul.matmul(other, self)

    def __imatmul__(self: Tensor, other: Tensor) -> Tensor:
        return ops.autograd.assign_result("matmul", self, self.clone() @ other)

    def __neg__(self: Tensor) -> Tensor:
        return ops.arithmetic.negative(self)

    def __pos__(self: Tensor) -> Tensor:
        return ops.arithmetic.positive(self)

    def __abs__(self: Tensor) -> Tensor:
        return ops.arithmetic.abs(self)

    def __invert__(self: Tensor) -> Tensor:
        return ops.bitwise.bitwise_invert(self)

    def __eq__(self: Tensor, other: Any) -> Tensor:  # type: ignore[override]
        return ops.comparisons.equal(self, other) if _comparable(other) else NotImplemented

    def __ne__(self: Tensor, other: Any) -> Tensor:  # type: ignore[override]
        return ops.comparisons.not_equal(self, other) if _comparable(other) else NotImplemented

    def __lt__(self: Tensor, other: Operand) -> Tensor:
        return ops.comparisons.less(self, other)

    def __le__(self: Tensor, other: Operand) -> Tensor:
        return ops.comparisons.less_equal(self, other)

    def __gt__(self: Tensor, other: Operand) -> Tensor:
        return ops.comparisons.greater(self, other)

    def __ge__(self: Tensor, other: Operand) -> Tensor:
        return ops.comparisons.greater_equal(self, other)


def _comparable(other: object) -> bool:
    """Return False for what is plainly not data, so that `x == None` is False, not an error."""
    return isinstance(other, TensorBase | Number | list | tuple) or hasattr(other, "dtype")
