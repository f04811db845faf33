"""A row of the table of results."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple


class Work(NamedTuple):
    """What a case cannot avoid: floating-point operations, or else bytes to read and to write."""

    flops: float = 0
    read: int = 0
    written: int = 0


class Row(NamedTuple):
    """Two figures, in seconds or else in bytes, and the most that their ratio and ours may be."""

    title: str
    ours: float
    peer: str
    theirs: float
    target: float
    limit: float = math.inf
    in_bytes: bool = False
    work: Work | None = None
    others: Mapping[str, float] | None = None  # The peers that were not the best.

    @classmethod
    def of(cls, title: str, figures: Mapping[str, float], target: float, **rest: object) -> Row:
        """Return the row that holds tenplug to the best other library. There may be none."""
        others = {name: figure for name, figure in figures.items() if name != "tenplug"}
        peer = min(others, key=others.__getitem__, default="")
        theirs = others.pop(peer, math.nan)
        return cls(title, figures["tenplug"], peer, theirs, target, others=others, **rest)

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def missed(self) -> bool:
        return self.ratio > self.target or self.ours > self.limit

    def __str__(self) -> str:
        shown = _size if self.in_bytes else _time
        target = f"{self.target}" + (f" and {shown(self.limit)}" if self.limit < math.inf else "")
        ratio = shown_ratio(self.ratio)
        compared = (self.peer, shown(self.theirs), ratio) if self.peer else ("", "", "")
        cells = self.title, shown(self.ours), *compared, target + ", missed" * self.missed
        return f"| {' | '.join(cells)} |"


def shown_ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.3f}"


def _time(seconds: float) -> str:
    rounded = float(f"{seconds:.3g}")
    scale, unit = (1e6, "µs") if rounded < 1e-3 else (1e3, "ms") if rounded < 1 else (1, "s")
    return f"{rounded * scale:.3g} {unit}"


def _size(nbytes: float) -> str:
    return f"{nbytes / 1e6:.{1 if nbytes < 1e8 else 0}f} MB"
