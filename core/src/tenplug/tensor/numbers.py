"""Python numbers as operands."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from tenplug.plugin import DType
from tenplug.plugin._dtypes import bool_, complex64, float16, float32, int64
from tenplug.plugin._errors import DTypeError

Number = bool | int | float | complex

_PYTHON_DTYPES = {bool: bool_, int: int64, float: float32}
_COMPLEX = complex, np.complexfloating


class Symbolic:
    """A number that depends on the sizes of an exported model's inputs. It does arithmetic and
    comparisons, and raises `CompileError` if it is asked to be an int or a float.
    """

    dtype: DType

    def rule_out(self, value: int) -> None:
        """Have the exported model refuse the sizes at which this is `value`."""
        raise NotImplementedError


def number_dtype(value: object) -> DType | None:
    """Return the default dtype of a Python or NumPy number, or None for anything else."""
    if (dtype := _PYTHON_DTYPES.get(type(value))) is not None:
        return dtype
    if isinstance(value, bool | np.bool_):
        return bool_
    if isinstance(value, int | np.integer):
        return int64
    if isinstance(value, float | np.floating):
        return float32
    if isinstance(value, Symbolic):
        return value.dtype
    return complex64 if isinstance(value, _COMPLEX) else None


def integer_range(dtype: DType) -> range:
    """Return the values of an integer dtype."""
    count = 1 << 8 * dtype.itemsize
    return range(-count // 2, count // 2) if dtype.kind == "signed" else range(count)


@functools.cache
def converter(op: str, dtype: DType) -> Callable[[Any], Number]:
    """Return what turns a number into the kind that a launch expects for `dtype`."""
    if dtype.complex:
        return complex
    if dtype is bool_:
        return bool
    valid = None if dtype.floating else integer_range(dtype)

    def checked(value: Number) -> Number:
        if isinstance(value, _COMPLEX):
            raise DTypeError(f"{op}: {dtype} cannot hold the complex value {value}.")
        if isinstance(value, Symbolic):
            return value
        if valid is None:
            return float(value)
        if value != value or abs(value) == math.inf or int(value) not in valid:
            raise OverflowError(f"{op}: {value} does not fit {dtype}.")
        return int(value)

    return checked


def round_to_half(dtype: DType, value: float) -> float:
    """Return the float16 or bfloat16 nearest to `value`."""
    with np.errstate(over="ignore"):
        if dtype is float16:
            return float(np.float16(value))
        bits = int(np.float32(value).view(np.uint32))
    if value == value:
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return float(struct.unpack("f", struct.pack("I", bits))[0])
