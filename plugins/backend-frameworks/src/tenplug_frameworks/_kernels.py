"""The table of kernels: every primitive, convolution, pooling, and a few more for speed."""

from __future__ import annotations

from functools import partial

from tenplug.plugin import Call, Launch, Prepare, Prepared
from tenplug_frameworks import (
    _convolution,
    _elementwise,
    _indexing,
    _pooling,
    _products,
    _reductions,
    _sources,
)
from tenplug_frameworks._framework import Framework
from tenplug_frameworks._launch import Kernel

_MOST_ELEMENTS = 2**31 - 1
"""Some kernels of each framework count in 32 bits, so a larger tensor is left to the host."""


def _prepare(kernel: Kernel, framework: Framework, call: Call) -> Launch | Prepared | None:
    if any(spec.size > _MOST_ELEMENTS for spec in call.specs):
        return None
    return kernel(framework, call)


def kernels(framework: Framework) -> dict[str, Prepare]:
    table = {
        **_sources.KERNELS,
        **_elementwise.kernels(framework),
        **_reductions.KERNELS,
        **_indexing.KERNELS,
        **_products.KERNELS,
        **_convolution.KERNELS,
        **_pooling.KERNELS,
    }
    return {op: partial(_prepare, kernel, framework) for op, kernel in table.items()}
