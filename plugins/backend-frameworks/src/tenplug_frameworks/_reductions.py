"""Reductions, scans and sorting. Each works along the middle one of three axes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from tenplug.plugin import Call, DType, Launch
from tenplug_frameworks._array import Array, arange, where
from tenplug_frameworks._floats import ordinal
from tenplug_frameworks._framework import FLOAT32, FLOAT64, Framework
from tenplug_frameworks._integers import ordered
from tenplug_frameworks._launch import Kernel, computing, launching, values
from tenplug_frameworks._layout import Layout

LONGEST_PLAIN_SUM = 256
"""Frameworks may add one term after another, so a longer float32 sum is made in float64."""

Extreme = Literal["max", "min"]


def doubled(x: Array) -> Array:
    return x.to(FLOAT64) if x.dtype is FLOAT32 else x


def total(x: Array) -> Array:
    return (doubled(x) if x.shape[1] > LONGEST_PLAIN_SUM else x).reduce("sum").to(x.dtype)


def extreme(kind: Extreme, x: Array, dtype: DType) -> Array:
    """Return the largest or smallest of the values `x`, or NaN if there is one."""
    if not dtype.floating:
        return ordered(ordered(x, dtype).reduce(kind), dtype)
    nans = x.isnan().to(FLOAT32).reduce("sum")
    return where(nans > 0, float("nan"), x.reduce(kind))


def is_extreme(kind: Extreme, x: Array, dtype: DType) -> Array:
    best = x == extreme(kind, x, dtype)
    return best | x.isnan() if dtype.floating else best


def places(x: Array) -> Array:
    """Return the positions along the middle axis, to broadcast against `x`."""
    return arange(x.framework, x.shape[1]).reshape(1, -1, 1)


def first(mask: Array) -> Array:
    """Return the first position at which `mask` holds, or its length."""
    return where(mask, places(mask), mask.shape[1]).reduce("min")


def _along(function: Callable[[Array, DType], Array]) -> Kernel:
    @computing
    def prepare(framework: Framework, call: Call) -> Launch:
        x, out = call.specs
        axes = call.attrs["axes"] if "axes" in call.attrs else [call.attrs["axis"]]
        reader = values(Layout.around(x, axes) if x.shape else Layout.of(x, (), (), ()))
        return launching(framework, call, lambda v: function(v, x.dtype), [reader], Layout.of(out))

    return prepare


def _running(kind: Literal["sum", "prod"], x: Array, dtype: DType) -> Array:
    running = doubled(x).scan(kind)
    return running != 0 if dtype.kind == "bool" else running


@computing
def _argsort(framework: Framework, call: Call) -> Launch:
    """Sort integer keys, since the frameworks disagree about NaN, zeros and descending ties."""
    x, out = call.specs
    axis, descending = call.attrs["axis"], call.attrs["descending"]
    lines = [other for other in range(len(x.shape)) if other != axis], [axis]

    def positions(rows: Array) -> Array:
        keys = ordinal(rows) if x.dtype.floating else ordered(rows, x.dtype)
        return (keys ^ -1 if descending else keys).argsort()

    reader = values(Layout.of(x, *lines))
    return launching(framework, call, positions, [reader], Layout.of(out, *lines))


KERNELS: dict[str, Kernel] = {
    "sum": _along(lambda x, dtype: total(x)),
    "prod": _along(lambda x, dtype: doubled(x).reduce("prod")),
    "max": _along(partial(extreme, "max")),
    "min": _along(partial(extreme, "min")),
    "argmax": _along(lambda x, dtype: first(is_extreme("max", x, dtype))),
    "argmin": _along(lambda x, dtype: first(is_extreme("min", x, dtype))),
    "cumulative_sum": _along(partial(_running, "sum")),
    "cumulative_prod": _along(partial(_running, "prod")),
    "argsort": _argsort,
}
