"""A row of the table of results."""

from __future__ import annotations

import math
from typing import NamedTuple


class Row(NamedTuple):
    """Two figures, in seconds or else in bytes, and the most that their ratio and ours may be."""

    title: str
    ours: float
    peer: str
    theirs: float
    target: float
    limit: float = math.inf
    in_bytes: bool = False

    def __str__(self) -> str:
        ratio, shown = self.ours / self.theirs, _size if self.in_bytes else _time
        target = f"{self.target}" + (f" and {shown(self.limit)}" if self.limit < math.inf else "")
        missed = ", missed" if ratio > self.target or self.ours > self.limit else ""
        ratio_text = f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.3f}"
        cells = self.title, shown(self.ours), self.peer, shown(self.theirs), ratio_text
        return f"| {' | '.join(cells)} | {target}{missed} |"


def _time(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def _size(nbytes: float) -> str:
    return f"{nbytes / 1e6:.0f} MB"
