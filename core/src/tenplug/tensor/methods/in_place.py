"""Methods that overwrite the elements of their tensor."""

# mypy: disable-error-code="misc"

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from tenplug import ops
from tenplug.hal._context import current
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.base import TensorBase
from tenplug.tensor.numbers import Number
from tenplug.tensor.spelling import (
    both_spellings,
)

if TYPE_CHECKING:
    from tenplug.tensor.tensor import Operand, Tensor


class InPlace:
    """Each keeps the tensor's shape and dtype, and acts as if its operands were copied first."""

    __slots__ = ()

    def copy_(self: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
        """Overwrite the elements with those of `src`, from any device and dtype.

        The copy is always ordered on the current stream, whatever `non_blocking` allows.
        """
        moved = src.to(self.device) if isinstance(src, TensorBase) else src
        return ops.autograd.assign("copy_", self, moved)

    def fill_(self: Tensor, value: Operand) -> Tensor:
        """Set every element to `value`."""
        return ops.autograd.assign("fill_", self, value)

    def zero_(self: Tensor) -> Tensor:
        """Set every element to zero."""
        return ops.autograd.assign("zero_", self, 0)

    def fill_diagonal_(self: Tensor, fill_value: Number) -> Tensor:
        """Set the main diagonal of a matrix."""
        if self.ndim != 2:
            raise ShapeError(f"fill_diagonal_: expected a matrix, not shape {self.shape}.")
        ops.autograd.assign("fill_diagonal_", self.diagonal(), fill_value)
        return self

    def add_(self: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
        """Do `self += alpha * other`."""
        return self.__iadd__(other if alpha == 1 else other * alpha)

    def sub_(self: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
        """Do `self -= alpha * other`."""
        return self.__isub__(other if alpha == 1 else other * alpha)

    def mul_(self: Tensor, other: Operand) -> Tensor:
        """Do `self *= other`."""
        return self.__imul__(other)

    def floor_divide_(self: Tensor, other: Operand) -> Tensor:
        """Do `self //= other`."""
        return self.__ifloordiv__(other)

    def remainder_(self: Tensor, other: Operand) -> Tensor:
        """Do `self %= other`."""
        return self.__imod__(other)

    def bitwise_and_(self: Tensor, other: Operand) -> Tensor:
        """Do `self &= other`."""
        return self.__iand__(other)

    def bitwise_or_(self: Tensor, other: Operand) -> Tensor:
        """Do `self |= other`."""
        return self.__ior__(other)

    def bitwise_xor_(self: Tensor, other: Operand) -> Tensor:
        """Do `self ^= other`."""
        return self.__ixor__(other)

    def bitwise_left_shift_(self: Tensor, other: Operand) -> Tensor:
        """Do `self <<= other`."""
        return self.__ilshift__(other)

    def bitwise_right_shift_(self: Tensor, other: Operand) -> Tensor:
        """Do `self >>= other`."""
        return self.__irshift__(other)

    def pow_(self: Tensor, exponent: Operand) -> Tensor:
        """Do `self **= exponent`."""
        return self.__ipow__(exponent)

    def div_(
        self: Tensor, other: Operand, *, rounding_mode: Literal["floor", "trunc"] | None = None
    ) -> Tensor:
        """Do `div` in place."""
        if rounding_mode is None:
            return self.__itruediv__(other)
        return _replace(self, "div", other, rounding_mode=rounding_mode)

    def relu_(self: Tensor) -> Tensor:
        """Do `relu` in place."""
        return ops.activations.relu(self, inplace=True)

    def abs_(self: Tensor) -> Tensor:
        """Do `abs` in place."""
        return _replace(self, "abs")

    def neg_(self: Tensor) -> Tensor:
        """Do `neg` in place."""
        return _replace(self, "neg")

    def sign_(self: Tensor) -> Tensor:
        """Do `sign` in place."""
        return _replace(self, "sign")

    def reciprocal_(self: Tensor) -> Tensor:
        """Do `reciprocal` in place."""
        return _replace(self, "reciprocal")

    def square_(self: Tensor) -> Tensor:
        """Do `square` in place."""
        return _replace(self, "square")

    def floor_(self: Tensor) -> Tensor:
        """Do `floor` in place."""
        return _replace(self, "floor")

    def ceil_(self: Tensor) -> Tensor:
        """Do `ceil` in place."""
        return _replace(self, "ceil")

    def trunc_(self: Tensor) -> Tensor:
        """Do `trunc` in place."""
        return _replace(self, "trunc")

    def sqrt_(self: Tensor) -> Tensor:
        """Do `sqrt` in place."""
        return _replace(self, "sqrt")

    def rsqrt_(self: Tensor) -> Tensor:
        """Do `rsqrt` in place."""
        return _replace(self, "rsqrt")

    def exp_(self: Tensor) -> Tensor:
        """Do `exp` in place."""
        return _replace(self, "exp")

    def expm1_(self: Tensor) -> Tensor:
        """Do `expm1` in place."""
        return _replace(self, "expm1")

    def log_(self: Tensor) -> Tensor:
        """Do `log` in place."""
        return _replace(self, "log")

    def log1p_(self: Tensor) -> Tensor:
        """Do `log1p` in place."""
        return _replace(self, "log1p")

    def log2_(self: Tensor) -> Tensor:
        """Do `log2` in place."""
        return _replace(self, "log2")

    def log10_(self: Tensor) -> Tensor:
        """Do `log10` in place."""
        return _replace(self, "log10")

    def erf_(self: Tensor) -> Tensor:
        """Do `erf` in place."""
        return _replace(self, "erf")

    def sin_(self: Tensor) -> Tensor:
        """Do `sin` in place."""
        return _replace(self, "sin")

    def cos_(self: Tensor) -> Tensor:
        """Do `cos` in place."""
        return _replace(self, "cos")

    def tan_(self: Tensor) -> Tensor:
        """Do `tan` in place."""
        return _replace(self, "tan")

    def asin_(self: Tensor) -> Tensor:
        """Do `asin` in place."""
        return _replace(self, "asin")

    def acos_(self: Tensor) -> Tensor:
        """Do `acos` in place."""
        return _replace(self, "acos")

    def atan_(self: Tensor) -> Tensor:
        """Do `atan` in place."""
        return _replace(self, "atan")

    def sinh_(self: Tensor) -> Tensor:
        """Do `sinh` in place."""
        return _replace(self, "sinh")

    def cosh_(self: Tensor) -> Tensor:
        """Do `cosh` in place."""
        return _replace(self, "cosh")

    def tanh_(self: Tensor) -> Tensor:
        """Do `tanh` in place."""
        return _replace(self, "tanh")

    def asinh_(self: Tensor) -> Tensor:
        """Do `asinh` in place."""
        return _replace(self, "asinh")

    def acosh_(self: Tensor) -> Tensor:
        """Do `acosh` in place."""
        return _replace(self, "acosh")

    def atanh_(self: Tensor) -> Tensor:
        """Do `atanh` in place."""
        return _replace(self, "atanh")

    def logical_not_(self: Tensor) -> Tensor:
        """Do `logical_not` in place."""
        return _replace(self, "logical_not")

    def bitwise_not_(self: Tensor) -> Tensor:
        """Do `bitwise_not` in place."""
        return _replace(self, "bitwise_not")

    def sigmoid_(self: Tensor) -> Tensor:
        """Do `sigmoid` in place."""
        return _replace(self, "sigmoid")

    def exp2_(self: Tensor) -> Tensor:
        """Do `exp2` in place."""
        return _replace(self, "exp2")

    def frac_(self: Tensor) -> Tensor:
        """Do `frac` in place."""
        return _replace(self, "frac")

    def round_(self: Tensor, *, decimals: int = 0) -> Tensor:
        """Do `round` in place."""
        return _replace(self, "round", decimals=decimals)

    def nan_to_num_(
        self: Tensor,
        nan: float | None = 0.0,
        posinf: float | None = None,
        neginf: float | None = None,
    ) -> Tensor:
        """Do `nan_to_num` in place."""
        return _replace(self, "nan_to_num", nan, posinf, neginf)

    def atan2_(self: Tensor, other: Operand) -> Tensor:
        """Do `atan2` in place."""
        return _replace(self, "atan2", other)

    def hypot_(self: Tensor, other: Operand) -> Tensor:
        """Do `hypot` in place."""
        return _replace(self, "hypot", other)

    def copysign_(self: Tensor, other: Operand) -> Tensor:
        """Do `copysign` in place."""
        return _replace(self, "copysign", other)

    def nextafter_(self: Tensor, other: Operand) -> Tensor:
        """Do `nextafter` in place."""
        return _replace(self, "nextafter", other)

    def eq_(self: Tensor, other: Operand) -> Tensor:
        """Do `eq` in place."""
        return _replace(self, "eq", other)

    def ne_(self: Tensor, other: Operand) -> Tensor:
        """Do `ne` in place."""
        return _replace(self, "ne", other)

    def lt_(self: Tensor, other: Operand) -> Tensor:
        """Do `lt` in place."""
        return _replace(self, "lt", other)

    def le_(self: Tensor, other: Operand) -> Tensor:
        """Do `le` in place."""
        return _replace(self, "le", other)

    def gt_(self: Tensor, other: Operand) -> Tensor:
        """Do `gt` in place."""
        return _replace(self, "gt", other)

    def ge_(self: Tensor, other: Operand) -> Tensor:
        """Do `ge` in place."""
        return _replace(self, "ge", other)

    def logical_and_(self: Tensor, other: Operand) -> Tensor:
        """Do `logical_and` in place."""
        return _replace(self, "logical_and", other)

    def logical_or_(self: Tensor, other: Operand) -> Tensor:
        """Do `logical_or` in place."""
        return _replace(self, "logical_or", other)

    def logical_xor_(self: Tensor, other: Operand) -> Tensor:
        """Do `logical_xor` in place."""
        return _replace(self, "logical_xor", other)

    def fmod_(self: Tensor, other: Operand) -> Tensor:
        """Do `fmod` in place."""
        return _replace(self, "fmod", other)

    def addcmul_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
        """Do `addcmul` in place."""
        return _replace(self, "addcmul", tensor1, tensor2, value=value)

    def addcdiv_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
        """Do `addcdiv` in place."""
        return _replace(self, "addcdiv", tensor1, tensor2, value=value)

    def lerp_(self: Tensor, end: Tensor, weight: Operand) -> Tensor:
        """Do `lerp` in place."""
        return _replace(self, "lerp", end, weight)

    def clamp_(self: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """Do `clamp` in place."""
        return _replace(self, "clamp", min, max)

    def clamp_min_(self: Tensor, min: Operand) -> Tensor:
        """Do `clamp_min` in place."""
        return _replace(self, "clamp_min", min)

    def clamp_max_(self: Tensor, max: Operand) -> Tensor:
        """Do `clamp_max` in place."""
        return _replace(self, "clamp_max", max)

    def masked_fill_(self: Tensor, mask: Tensor, value: Operand) -> Tensor:
        """Do `masked_fill` in place."""
        return _replace(self, "masked_fill", mask, value)

    def masked_scatter_(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
        """Do `masked_scatter` in place."""
        return _replace(self, "masked_scatter", mask, source)

    def tril_(self: Tensor, diagonal: int = 0) -> Tensor:
        """Do `tril` in place."""
        return _replace(self, "tril", diagonal)

    def triu_(self: Tensor, diagonal: int = 0) -> Tensor:
        """Do `triu` in place."""
        return _replace(self, "triu", diagonal)

    @both_spellings
    def cumsum_(self: Tensor, dim: int) -> Tensor:
        """Do `cumsum` in place."""
        return _replace(self, "cumsum", dim)

    @both_spellings
    def cumprod_(self: Tensor, dim: int) -> Tensor:
        """Do `cumprod` in place."""
        return _replace(self, "cumprod", dim)

    def addmm_(
        self: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
    ) -> Tensor:
        """Do `addmm` in place."""
        return _replace(self, "addmm", mat1, mat2, beta=beta, alpha=alpha)

    absolute_, negative_, clip_ = abs_, neg_, clamp_
    subtract_, multiply_, divide_, true_divide_ = sub_, mul_, div_, div_


def _replace(x: Tensor, method: str, *args: Any, **options: Any) -> Tensor:
    """Set `x` to what one of its methods returns."""
    operands = [x, *args]
    if current().grad and any(getattr(each, "requires_grad", False) for each in operands):
        # The gradient may need the values that are about to be overwritten.
        operands = [each.clone() if _shares_memory(each, x) else each for each in operands]
    result = getattr(operands[0], method)(*operands[1:], **options)
    return ops.autograd.assign_result(f"{method}_", x, result)


def _shares_memory(value: object, x: Tensor) -> bool:
    shared = isinstance(value, TensorBase) and value._storage is x._storage
    return value is x or (shared and x._storage is not None)
