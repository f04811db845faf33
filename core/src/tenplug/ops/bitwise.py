"""Bitwise and logical ops."""

from __future__ import annotations

from tenplug.ops import arguments
from tenplug.ops.elementwise import bits, integral
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import DTypeError
from tenplug.tensor.numbers import integer_range, number_dtype
from tenplug.tensor.op import Op
from tenplug.tensor.tensor import Operand, Tensor

AND = Op("bitwise_and", bits)
OR = Op("bitwise_or", bits)
XOR = Op("bitwise_xor", bits)
LEFT_SHIFT = Op("bitwise_left_shift", integral)
RIGHT_SHIFT = Op("bitwise_right_shift", integral)


def bitwise_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 & x2`."""
    return AND(x1, x2)


def bitwise_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 | x2`."""
    return OR(x1, x2)


def bitwise_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 ^ x2`."""
    return XOR(x1, x2)


def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 << x2`."""
    return LEFT_SHIFT(x1, x2)


def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 >> x2`."""
    return RIGHT_SHIFT(x1, x2)


def bitwise_invert(x: Tensor, /) -> Tensor:
    """Return `~x`."""
    dtype = arguments.tensor("bitwise_invert", x).dtype
    if dtype.floating or dtype.complex:
        raise DTypeError(f"bitwise_invert: expected integers or bool, not {dtype}.")
    if dtype is bool_:
        return x ^ True
    return x ^ (-1 if dtype.kind == "signed" else integer_range(dtype)[-1])


def _logical(name: str, op: Op, *operands: Operand) -> Tensor:
    truths = [bool(x) if number_dtype(x) else arguments.tensor(name, x).to(bool_) for x in operands]
    return arguments.speaking_as(name, op, *truths)


def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Return whether both elements are true."""
    return _logical("logical_and", AND, x1, x2)


def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Return whether either element is true."""
    return _logical("logical_or", OR, x1, x2)


def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Return whether exactly one of the elements is true."""
    return _logical("logical_xor", XOR, x1, x2)


def logical_not(x: Tensor, /) -> Tensor:
    """Return whether each element is false."""
    return _logical("logical_not", XOR, x, True)
