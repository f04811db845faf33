"""Every real dtype of the contract, from the few that all frameworks have.

A tensor is stored as the bits of its *carrier*, and computed as its *value*: int64 for bool and
all integers, float32 for half precision. uint64 stays the int64 with the same bits.
"""

from __future__ import annotations

import numpy as np

from tenplug.plugin import DTYPES, DType
from tenplug_frameworks._array import Array, remembered, where
from tenplug_frameworks._floats import rounded_to_odd
from tenplug_frameworks._framework import CARRIERS, FLOAT32, FLOAT64, INT64, Framework
from tenplug_frameworks._integers import SIGN, UINT64, halved


def is_half(dtype: DType) -> bool:
    return dtype.floating and dtype.itemsize == 2


def carrier(dtype: DType) -> DType:
    return dtype if dtype in CARRIERS else DTYPES[f"int{8 * dtype.itemsize}"]


def number_bits(framework: Framework, number: float, dtype: DType) -> Array:
    """Return a Python number as the bits of one element of `dtype`."""
    with np.errstate(over="ignore"):
        element = np.array(np.float32(number) if is_half(dtype) else number, dtype.numpy)
    return remembered(framework, element.tobytes(), carrier(dtype))


def value(bits: Array, dtype: DType) -> Array:
    """Return what the stored bits of a tensor of `dtype` stand for."""
    if dtype.floating:
        return bits.bitcast(dtype).to(FLOAT32) if is_half(dtype) else bits
    if dtype.kind == "unsigned" and dtype is not UINT64:
        return bits.to(INT64) & (1 << 8 * dtype.itemsize) - 1
    return bits.to(INT64)


def cast(x: Array, source: DType, target: DType) -> Array:
    """Return the value `x` of a tensor of `source` as an array that can be stored for `target`."""
    if target.kind == "bool":
        return x != 0
    if is_half(target):
        if x.dtype is not FLOAT32:
            x = rounded_to_odd(cast(x, source, FLOAT64))
        return x.to(target).bitcast(carrier(target))
    if target.floating and source is UINT64:
        # The bit that halving drops is kept as the lowest, where it still breaks a tie.
        return where(x < 0, (halved(x) | x & 1).to(target) * 2, x.to(target))
    if target is UINT64 and source.floating:
        return where(x < 2.0**63, x.to(INT64), (x - 2.0**63).to(INT64) ^ SIGN)
    return x.to(target if target.floating else INT64)
