"""The table of kernels: every primitive, convolution, pooling, and a few more for speed."""

from __future__ import annotations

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


def kernels(framework: Framework) -> dict[str, Kernel]:
    return {
        **_sources.KERNELS,
        **_elementwise.kernels(framework),
        **_reductions.KERNELS,
        **_indexing.KERNELS,
        **_products.KERNELS,
        **_convolution.KERNELS,
        **_pooling.KERNELS,
    }
