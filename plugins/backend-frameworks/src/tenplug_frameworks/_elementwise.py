"""Elementwise ops. They run in the order of the output's memory, so most are plain vectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from tenplug.plugin import Call, Launch
from tenplug_frameworks import _dtypes, _floats, _integers
from tenplug_frameworks._array import Array, apply, where
from tenplug_frameworks._framework import BOOL, INT64, MAX_RANK, Framework
from tenplug_frameworks._launch import Kernel, computing, launching
from tenplug_frameworks._layout import Layout, merged, permuted, unbroadcast

_HELPERS = {
    "isnan",
    "modulus",
    "quotient",
    "left_shift",
    "right_shift",
    "logical_and",
    "logical_or",
}
"""The functions that only serve formulas, even if a later contract has ops of their names."""


def _layouts(call: Call) -> list[Layout]:
    """Return one for each input and the output. Broadcasting is left to the framework if it can."""
    specs = call.specs
    order = specs[-1].order
    sizes, *strides = merged(
        permuted(specs[-1].shape, order), *[permuted(spec.strides, order) for spec in specs]
    )
    layouts = []
    for spec, steps in zip(specs, strides, strict=True):
        if len(sizes) <= MAX_RANK:
            own = shape = unbroadcast(sizes, steps)
        else:
            own, shape = sizes, (math.prod(sizes),)
        layouts.append(Layout(spec.dtype, own, steps, shape))
    return layouts


def _mapping_bits(framework: Framework, call: Call, function: Callable[..., Array]) -> Launch:
    *layouts, out = _layouts(call)
    readers = [
        partial(_dtypes.number_bits, framework, dtype=spec.dtype) if spec.number else layout.read
        for spec, layout in zip(call.specs, layouts, strict=False)
    ]
    return launching(framework, call, function, readers, out)


def _fill(framework: Framework, call: Call) -> Launch:
    bits = partial(_dtypes.number_bits, framework, dtype=call.specs[0].dtype)
    return _mapping_bits(framework, call, bits)


def _copy(framework: Framework, call: Call) -> Launch:
    return _mapping_bits(framework, call, lambda x: x)


def _cast(framework: Framework, call: Call) -> Launch:
    source, target = (spec.dtype for spec in call.specs)
    return _mapping_bits(
        framework, call, lambda x: _dtypes.cast(_dtypes.value(x, source), source, target)
    )


def _where(framework: Framework, call: Call) -> Launch:
    def choose(condition: Array, a: Array, b: Array) -> Array:
        dtype = a.dtype if a.dtype.floating else INT64
        return where(condition.to(BOOL), a.to(dtype), b.to(dtype))

    return _mapping_bits(framework, call, choose)


@computing
def _arithmetic(framework: Framework, call: Call) -> Launch | None:
    op, dtype = call.op, call.specs[0].dtype
    if dtype.floating:
        function = partial(apply, op) if op in framework.functions else _floats.FORMULAS[op]
        return _mapping_bits(framework, call, function)
    if (formula := _integers.FORMULAS.get(op)) is None:
        return None
    return _mapping_bits(
        framework, call, lambda *bits: formula(dtype, *[_dtypes.value(x, dtype) for x in bits])
    )


def kernels(framework: Framework) -> dict[str, Kernel]:
    """Return the elementwise kernels, which are more if the framework has more functions."""
    names = {*framework.functions, *_floats.FORMULAS, *_integers.FORMULAS} - _HELPERS
    moves = {"fill": _fill, "copy": _copy, "cast": _cast, "where": _where}
    return dict.fromkeys(names, _arithmetic) | moves
