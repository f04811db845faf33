"""Which combinations of inputs, dtype, layout and values a case is tried on.

Each depth is a subset of the next. A backend that compiles its kernels pays for every op, dtype
and class of layout, so the standard depth tries awkward layouts once for each width of element.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import tenplug as tp
from tenplug.plugin import DType
from tenplug.testing._case import SCHEMAS, Accuracy, Arg, OpCase, Shape, ops_of
from tenplug.testing._inputs import LARGE, LAYOUTS

DEPTHS = QUICK, STANDARD, FULL = "quick", "standard", "full"

_ONE_OF_EACH_WIDTH = (tp.uint8, tp.float16, tp.int64)
_LARGE_LAYOUTS = ("transposed", "channels last", "offset")


class Trial(NamedTuple):
    """One run of a case. Its label seeds its inputs, so it can be repeated alone.

    Attributes:
        size: The most elements that an input has.
    """

    args: Sequence[Arg | Shape]
    shapes: Sequence[Shape]
    size: int
    dtype: DType
    layout: str
    special: bool
    gradient: bool

    def __str__(self) -> str:
        words = self.dtype, *self.shapes, self.layout, *["special"] * self.special
        return " ".join(map(str, words))


def trials(case: OpCase, depth: str) -> list[Trial]:
    """Return the trials of a case, the plainest and smallest first: so is the first that fails."""
    main = next((t for t in (tp.float32, tp.int64) if t in case.dtypes), case.dtypes[0])
    chosen = _full(case, main)
    if depth != FULL:
        chosen = list(_standard(case, chosen, main))
    if depth == QUICK:
        chosen = _quick(chosen, main)
    return sorted(
        chosen, key=lambda t: (t.size > LARGE, t.dtype is not main, t.layout != LAYOUTS[0], t.size)
    )


def _combinations(case: OpCase) -> Iterator[Trial]:
    values = (False, True) if case.special else (False,)
    for args in case.inputs:
        shapes = [arg.shape if isinstance(arg, Arg) else arg for arg in args]
        size = max(map(math.prod, shapes), default=1)
        for dtype, layout, special in itertools.product(case.dtypes, LAYOUTS, values):
            # A broadcast input is full of ties, where some gradients are not defined.
            smooth = dtype.floating and not special and layout != "broadcast"
            yield Trial(args, shapes, size, dtype, layout, special, case.gradient and smooth)


def _full(case: OpCase, main: DType) -> list[Trial]:
    candidates = [trial for trial in _combinations(case) if not _is_redundant(trial)]
    only_large = all(trial.size > LARGE for trial in candidates)

    def is_wanted(trial: Trial) -> bool:
        plain, ordinary = trial.layout == "contiguous", not trial.special
        if trial.size <= LARGE:
            usual = plain or trial.layout == "transposed" or (trial.layout == "offset" and ordinary)
            return usual or trial.dtype in (main, tp.int64)
        if trial.dtype is main:
            return plain or (ordinary and trial.layout in _LARGE_LAYOUTS)
        return plain and ordinary and (only_large or trial.dtype in _ONE_OF_EACH_WIDTH)

    return list(filter(is_wanted, candidates))


def _is_redundant(trial: Trial) -> bool:
    """Return whether another trial gives its inputs the same strides, or as good as."""
    if trial.size == 0 or not trial.args:
        return trial.layout != "contiguous" or trial.special
    least_rank = {"contiguous": 0, "offset": 0, "transposed": 2, "channels last": 3}
    return max(map(len, trial.shapes)) < least_rank.get(trial.layout, 1)


def _standard(case: OpCase, full: list[Trial], main: DType) -> Iterator[Trial]:
    """Try everything in the main dtype, and the others where their kernels are likely to differ."""
    elementwise = case.accuracy is Accuracy.POINTWISE and not ops_of(case)
    elementwise |= {SCHEMAS[op].elementwise for op in ops_of(case)} == {True}
    backward = any("backward" in op for op in ops_of(case))
    typical = max((trial.size for trial in full if trial.size <= LARGE), default=0)
    for trial in full:
        plain, ragged = trial.layout == "contiguous", trial.size == typical
        if trial.dtype is main:
            keep = plain or (ragged if trial.special else trial.size > 1 or ragged)
        elif trial.size > LARGE:
            keep = not elementwise and (trial.dtype is tp.float16 or not typical)
        elif plain:
            keep = ragged or not (elementwise or trial.size == 0)
        else:
            keep = ragged and trial.dtype in _ONE_OF_EACH_WIDTH and not trial.special
            keep &= trial.layout in ("transposed", "offset")
        if keep:
            # Without backward ops, a gradient is made of ops that have cases of their own.
            usual = ragged and trial.dtype in (main, tp.float64)
            heavy = trial.size > LARGE and trial.dtype not in (main, tp.float16)
            yield trial._replace(gradient=trial.gradient and (usual or (backward and not heavy)))


def _quick(standard: list[Trial], main: DType) -> list[Trial]:
    """Keep ragged inputs, plain and strided, and one large: where memory errors are."""
    ordinary = [trial for trial in standard if trial.dtype is main and not trial.special]
    small = [trial for trial in ordinary if trial.size <= LARGE]
    largest = max((trial.size for trial in small), default=0)
    layouts = "contiguous", "stepped", "offset"
    ragged = [trial for trial in small if trial.size == largest and trial.layout in layouts]
    return [*ragged[:3], *[trial for trial in ordinary if trial.size > LARGE][:1]]
