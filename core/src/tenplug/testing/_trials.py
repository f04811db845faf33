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
    """One run of a case. Its label seeds its inputs, so it can be repeated alone."""

    args: Sequence[Arg | Shape]
    dtype: DType
    layout: str
    special: bool

    @property
    def shapes(self) -> list[Shape]:
        return [arg.shape if isinstance(arg, Arg) else arg for arg in self.args]

    @property
    def size(self) -> int:
        return max(map(math.prod, self.shapes), default=1)

    @property
    def rank(self) -> int:
        return max(map(len, self.shapes), default=0)

    def __str__(self) -> str:
        words = self.dtype, *self.shapes, self.layout, *["special"] * self.special
        return " ".join(map(str, words))


def trials(case: OpCase, depth: str) -> list[Trial]:
    """Return the trials of a case, the plainest and smallest first: so is the first that fails."""
    main = next((t for t in (tp.float32, tp.int64) if t in case.dtypes), case.dtypes[0])
    chosen = list(_full(case, main))
    if depth != FULL:
        chosen = list(_standard(case, chosen, main))
    if depth == QUICK:
        chosen = _quick(chosen, main)
    return sorted(
        chosen, key=lambda t: (t.size > LARGE, t.dtype is not main, t.layout != LAYOUTS[0], t.size)
    )


def _full(case: OpCase, main: DType) -> Iterator[Trial]:
    values = (False, True) if case.special else (False,)
    only_large = all(Trial(args, main, "", False).size > LARGE for args in case.inputs)
    for trial in map(Trial._make, itertools.product(case.inputs, case.dtypes, LAYOUTS, values)):
        _, dtype, layout, special = trial
        if _is_redundant(trial):
            continue
        if trial.size <= LARGE:
            if dtype in (main, tp.int64) or layout in ("contiguous", "transposed", "offset"):
                yield trial
        elif layout == "contiguous":
            if dtype is main or (not special and (only_large or dtype in _ONE_OF_EACH_WIDTH)):
                yield trial
        elif layout in _LARGE_LAYOUTS and dtype is main and not special:
            yield trial


def _is_redundant(trial: Trial) -> bool:
    """Return whether another trial gives its inputs the same strides, or as good as."""
    if trial.size == 0 or not trial.args:
        return trial.layout != "contiguous" or trial.special
    least_rank = {"contiguous": 0, "offset": 0, "transposed": 2, "channels last": 3}
    return trial.rank < least_rank.get(trial.layout, 1)


def _standard(case: OpCase, full: list[Trial], main: DType) -> Iterator[Trial]:
    """Try everything in the main dtype, and the others where their kernels are likely to differ."""
    elementwise = case.accuracy is Accuracy.POINTWISE and not ops_of(case)
    elementwise |= {SCHEMAS[op].elementwise for op in ops_of(case)} == {True}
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
            yield trial


def _quick(standard: list[Trial], main: DType) -> list[Trial]:
    """Keep ragged inputs, plain and strided, and one large: where memory errors are."""
    ordinary = [trial for trial in standard if trial.dtype is main and not trial.special]
    small = [trial for trial in ordinary if trial.size <= LARGE]
    largest = max((trial.size for trial in small), default=0)
    layouts = "contiguous", "stepped", "offset"
    ragged = [trial for trial in small if trial.size == largest and trial.layout in layouts]
    return [*ragged[:3], *[trial for trial in ordinary if trial.size > LARGE][:1]]
