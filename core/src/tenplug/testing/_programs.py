"""Holding a whole program on a device to the same program on the reference backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

import tenplug as tp
from tenplug.plugin import DType
from tenplug.testing._case import Array, Shape
from tenplug.testing._inputs import laid_out
from tenplug.testing._tolerance import compare, doubled


class Source:
    """Random tensors on the current device, the same for every source of the same dtype.

    With `exact` they have the same values, but in double precision.
    """

    def __init__(self, dtype: DType, exact: bool = False) -> None:
        self._dtype, self._exact = dtype, exact
        self._rng = np.random.default_rng(0)

    def __call__(self, *shape: int, layout: str = "contiguous") -> tp.Tensor:
        values = np.asarray(self._rng.uniform(-1, 1, shape)).astype(self._dtype.numpy)
        wide = doubled(values, self._dtype) if self._exact else values
        return laid_out(wide, layout, tp.device())[0]

    def indices(self, shape: Shape, size: int) -> tp.Tensor:
        return tp.asarray(self._rng.integers(0, size, shape))


Program = Callable[[Source], Sequence[tp.Tensor]]


def exact_results(program: Program, dtype: DType = tp.float32) -> list[Array]:
    with tp.device("reference"):
        return [result.detach().numpy() for result in program(Source(dtype, exact=True))]


def hold(what: str, results: Sequence[tp.Tensor], expected: Sequence[Array]) -> None:
    """Raise `Wrong` unless each result is as expected, up to rounding."""
    for position, (result, exact) in enumerate(zip(results, expected, strict=True)):
        compare(f"Result {position} of {what}", result, exact)
