"""Reductions, scans and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenplug_ascend._copies import cast, reshape, store
from tenplug_ascend._dtypes import BOOL, FLOAT64, INT32, INT64
from tenplug_ascend._elementwise import ordered, unordered
from tenplug_ascend._recipe import MOST_AXES, Kernel, Number, Recipe, require
from tenplug_ascend._views import Shape, View

_LONGEST_LINE = 2**31 - 1
"""On A2 and A3, positions are found in int32 and only then widened."""


def _lines(r: Recipe, x: View, axes: Sequence[int]) -> View:
    """Return `x` with three axes, of which the middle one stands for `axes`."""
    length = math.prod(x.shape[axis] for axis in axes)
    inner = math.prod(x.shape[axes[-1] + 1 :])
    if axes[-1] - axes[0] >= len(axes):  # They are not neighbours.
        x, inner = x.permuted([*(a for a in range(x.rank) if a not in axes), *axes]), 1
    return reshape(r, x, x.size // (length * inner), length, inner)


def _spanned(r: Recipe, x: View) -> tuple[View, Shape, Shape]:
    """Return the tensor to reduce, its axes to reduce, and the shape of the result."""
    axes = r.attrs["axes"]
    if x.rank > MOST_AXES or x.backwards:
        x, axes = _lines(r, x, axes), (1,)
    return x, axes, tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _widened(r: Recipe, x: View) -> View:
    return x if x.dtype.floating else cast(r, x, INT64)


def total(r: Recipe, x: View, out: View) -> None:
    x, axes, shape = _spanned(r, x)
    x = _widened(r, x)
    store(r, r.new("ReduceSum", shape, x.dtype, x, axes, True, x.dtype), out)


def product(r: Recipe, x: View, out: View) -> None:
    x = _widened(r, _lines(r, x, r.attrs["axes"]))
    store(r, r.new("ProdDim", x.shape[::2], x.dtype, x, 1, False, x.dtype), out)


def extreme(name: str) -> Kernel:
    def kernel(r: Recipe, x: View, out: View) -> None:
        x, axes, shape = _spanned(r, x)
        keys = ordered(r, x)
        store(r, unordered(r, r.new(name, shape, keys.dtype, keys, axes, True), x), out)

    return kernel


def position(name: str) -> Kernel:
    def kernel(r: Recipe, x: View, out: View) -> None:
        keys = ordered(r, _lines(r, x, [r.attrs["axis"]]))
        require(keys.shape[1] <= _LONGEST_LINE)
        r.call(name, keys, 1, False, out.reshaped(*keys.shape[::2]))

    return kernel


def scan(name: str, axis: int | Number) -> Kernel:
    def kernel(r: Recipe, x: View, out: View) -> None:
        x = _widened(r, _lines(r, x, [r.attrs["axis"]]))
        store(r, r.new(name, x.shape, x.dtype, x, axis, x.dtype).typed(out.dtype), out)

    return kernel


cumulative_sum = scan("Cumsum", 1)
cumulative_prod = scan("Cumprod", Number(INT32, fixed=1))


def _integer_keys(r: Recipe, x: View) -> View:
    """Return int64 in the order of float64, which aclnnSort does not take."""
    bits = x.typed(INT64)
    mirrored = r.map("Neg", r.map("BitwiseAndTensor", bits, 2**63 - 1))
    keys = r.map("SWhere", r.map("LtTensor", bits, 0, dtype=BOOL), mirrored, bits)
    return r.map("SWhere", r.map("EqTensor", x, x, dtype=BOOL), keys, 2**63 - 1)


def sort(r: Recipe, keys: View, axis: int, descending: bool, order: View) -> View:
    """Return `keys` in stable order, and write where each came from to `order`."""
    require(keys.shape[axis] <= _LONGEST_LINE)
    if not keys.dtype.floating:  # The AI CPU sorts these, and faults if that takes too long.
        require(keys.size <= (150_000_000 if keys.dtype is INT64 else 725_000_000))
    ranked = r.empty(keys.shape, keys.dtype)
    r.call("Sort", keys, True, axis, descending, ranked, order)
    return ranked


def argsort(r: Recipe, x: View, out: View) -> None:
    x = _lines(r, x, [r.attrs["axis"]])
    keys = _integer_keys(r, x) if x.dtype is FLOAT64 else ordered(r, x)
    sort(r, keys, 1, r.attrs["descending"], out.reshaped(*keys.shape))
