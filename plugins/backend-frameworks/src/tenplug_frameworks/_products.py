"""Matrix products."""

from __future__ import annotations

import functools
import itertools
import operator

from tenplug.plugin import Call, Launch, Spec
from tenplug_frameworks._array import Array
from tenplug_frameworks._framework import FLOAT64, INT64, Framework
from tenplug_frameworks._launch import Kernel, computing, launching, optional, values
from tenplug_frameworks._layout import Layout

_EXACT_BITS = 53
"""float64 holds every integer of this many bits."""


def _matrices(spec: Spec) -> tuple[Layout, bool]:
    """Return a layout as a stack of matrices, and whether they are read transposed, as they lie."""
    *batch, rows, columns = range(len(spec.shape))
    transposed = spec.strides[rows] == 1 and spec.strides[columns] > 1
    pair = ([columns], [rows]) if transposed else ([rows], [columns])
    return Layout.of(spec, batch, *pair), transposed


def _of_integers(a: Array, b: Array, transpose_a: bool, transpose_b: bool, bits: int) -> Array:
    """Return the low `bits` of a product, by long multiplication in float64.

    GPUs have no product of int64, and Paddle rounds it. The digits are so narrow that every sum of
    their products is exact.
    """
    terms = a.shape[1 if transpose_a else 2]
    width = min(bits, (_EXACT_BITS - terms.bit_length()) // 2)
    shifts = range(0, bits, width)
    left, right = ([(x >> s & (1 << width) - 1).to(FLOAT64) for s in shifts] for x in (a, b))
    parts = (
        x.matmul(y, transpose_a, transpose_b).to(INT64) << i + j
        for (i, x), (j, y) in itertools.product(
            zip(shifts, left, strict=True), zip(shifts, right, strict=True)
        )
        if i + j < bits
    )
    return functools.reduce(operator.add, parts)


@computing
def _matmul(framework: Framework, call: Call) -> Launch:
    a, b, out = call.specs
    *batch, rows, columns = range(len(out.shape))
    if batch and not any(b.strides[axis] for axis in batch if b.shape[axis] > 1):
        # One matrix serves the whole batch, which is then just more rows.
        left, transpose_a = Layout.of(a, [], [*batch, rows], [columns]), False
        b = Spec(b.shape[-2:], b.strides[-2:], b.dtype, b.device)
    else:
        left, transpose_a = _matrices(a)
    right, transpose_b = _matrices(b)

    def multiply(x: Array, y: Array) -> Array:
        if out.dtype.floating:
            return x.matmul(y, transpose_a, transpose_b)
        bits = 8 * out.dtype.itemsize
        product = _of_integers(x, y, transpose_a, transpose_b, bits)
        return product != 0 if out.dtype.kind == "bool" else product

    return launching(framework, call, multiply, [values(left), values(right)], Layout.of(out))


@computing
def _linear(framework: Framework, call: Call) -> Launch:
    (left, transpose_x), (right, transpose_weight) = map(_matrices, call.specs[:2])

    def linear(x: Array, weight: Array, bias: Array | None) -> Array:
        product = x.matmul(weight, transpose_x, not transpose_weight)
        return product if bias is None else product + bias

    readers = [left.read, right.read, optional(call.inputs[2])]
    return launching(framework, call, linear, readers, Layout.of(call.specs[-1]))


KERNELS: dict[str, Kernel] = {"matmul": _matmul, "linear": _linear}
