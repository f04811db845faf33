"""Questions about dtypes: their kinds, their limits, and how they promote."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import bfloat16, bool_, float16, float32, float64
from tenplug.plugin._errors import DTypeError
from tenplug.tensor.numbers import converter, integer_range, number_dtype
from tenplug.tensor.rules import Type, common_dtype, component, promote
from tenplug.tensor.tensor import Operand, Tensor

Kinds = DType | str | tuple[DType | str, ...]

_KINDS = {
    "bool": {"bool"},
    "signed integer": {"signed"},
    "unsigned integer": {"unsigned"},
    "integral": {"signed", "unsigned"},
    "real floating": {"float"},
    "complex floating": {"complex"},
    "numeric": {"signed", "unsigned", "float", "complex"},
}

_FRACTION_BITS = {float16: 10, bfloat16: 7, float32: 23, float64: 52}


class FloatInfo(NamedTuple):
    """The limits of a real floating dtype. `eps` is the gap between 1 and the next value."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """Another name for `smallest_normal`."""
        return self.smallest_normal


class IntegerInfo(NamedTuple):
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(op: str, value: object) -> DType:
    if value is None:
        raise DTypeError(f"{op}: expected a dtype, not None.")
    return value.dtype if isinstance(value, Tensor) else arguments.dtype(op, value, bool_)


def finfo(type: DType | Tensor, /) -> FloatInfo:
    """Return the limits of a floating dtype, or of each part of a complex one."""
    dtype = component(_dtype_of("finfo", type))
    if not dtype.floating:
        raise DTypeError(f"finfo: {dtype} is not floating point; tp.iinfo describes integers.")
    bits, fraction = 8 * dtype.itemsize, _FRACTION_BITS[dtype]
    bias = 2 ** (bits - fraction - 2) - 1
    eps, tiny = 2.0**-fraction, 2.0 ** (1 - bias)
    largest = (2 - eps) * 2.0**bias
    return FloatInfo(bits, eps, largest, -largest, tiny, tiny * eps, dtype)


def iinfo(type: DType | Tensor, /) -> IntegerInfo:
    """Return the limits of an integer dtype."""
    dtype = _dtype_of("iinfo", type)
    if not dtype.integral:
        raise DTypeError(f"iinfo: {dtype} is not an integer dtype; tp.finfo describes floats.")
    values = integer_range(dtype)
    return IntegerInfo(8 * dtype.itemsize, values[-1], values[0], dtype)


def is_of_kind(op: str, dtype: DType, kinds: Kinds) -> bool:
    """Return `isdtype`, on behalf of `op`."""
    found = False
    for kind in kinds if isinstance(kinds, tuple) else (kinds,):
        if isinstance(kind, DType):
            found |= kind is dtype
        elif isinstance(kind, str) and kind in _KINDS:
            found |= dtype.kind in _KINDS[kind]
        else:
            raise DTypeError(
                f"{op}: {kind!r} is neither a dtype nor one of {', '.join(map(repr, _KINDS))}."
            )
    return found


def isdtype(dtype: DType, kind: Kinds) -> bool:
    """Return whether `dtype` is a given dtype, is of a given kind, or matches one of a tuple.

    The kinds are "bool", "signed integer", "unsigned integer", "integral", "real floating"
    (which includes float16 and bfloat16), "complex floating" and "numeric".
    """
    return is_of_kind("isdtype", _dtype_of("isdtype", dtype), kind)


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Return whether promotion takes `from_` to `to`, as it does any integer to any float."""
    source, target = _dtype_of("can_cast", from_), _dtype_of("can_cast", to)
    try:
        return promote(source, target) is target
    except DTypeError:
        return False


def _meeting(op: str, values: Sequence[object]) -> DType:
    types = [Type((), number_dtype(x) or _dtype_of(op, x), bool(number_dtype(x))) for x in values]
    try:
        return common_dtype(*types)
    except DTypeError as error:
        raise DTypeError(f"{op}: {error}") from None


def result_type(*arrays_and_dtypes: Tensor | DType | complex) -> DType:
    """Return the dtype in which tensors, dtypes and Python numbers meet in an op."""
    if all(map(number_dtype, arrays_and_dtypes)):
        raise DTypeError("result_type: at least one argument must be a Tensor or a dtype.")
    return _meeting("result_type", arrays_and_dtypes)


def promoted(op: str, *operands: Operand) -> list[Tensor]:
    """Return tensors and numbers as tensors of the dtype in which they meet."""
    tensors = [arguments.tensor(op, x, "an operand") for x in operands if not number_dtype(x)]
    if not tensors:
        raise DTypeError(f"{op}: at least one argument must be a Tensor; tp.asarray makes one.")
    dtype, device = _meeting(op, operands), tensors[0].device
    return [
        x.to(dtype)
        if isinstance(x, Tensor)
        else ops.creation.full((), converter(op, dtype)(x), dtype=dtype, device=device)
        for x in operands
    ]
