"""The results of a run, and the JSON file that keeps them."""

from __future__ import annotations

import dataclasses
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.rows import Row, Work

HEADER = (
    "| case | tenplug | peer | its figure | ratio | target | share of the peak |\n"
    "|---|--:|---|--:|--:|--:|--:|"
)


class Result(NamedTuple):
    case: str
    row: Row
    peak: float | None  # The machine's, in the unit of the row's work per second.

    def __str__(self) -> str:
        if not (self.peak and (work := self.row.work)):
            return f"{self.row} |"
        share = (work.flops or work.read + work.written) / self.row.ours / self.peak
        unit = "GFLOP/s" if work.flops else "GB/s"
        return f"{self.row} {share:.0%} of {self.peak / 1e9:.0f} {unit} |"


@dataclasses.dataclass
class Results:
    setting: str  # The machine, the options and the versions, in words.
    busy: bool  # Whether a busy process ran beside it.
    results: list[Result] = dataclasses.field(default_factory=list)
    failures: dict[str, str] = dataclasses.field(default_factory=dict)
    seconds: dict[str, int] = dataclasses.field(default_factory=dict)  # What each case took.

    def save(self, path: Path) -> None:
        """Replace the file at once, so that an interrupted run leaves a whole one."""
        saved = {**vars(self), "results": list(map(_encoded, self.results))}
        unfinished = path.with_name(f"{path.name}.part")
        unfinished.write_text(json.dumps(saved, indent=1, allow_nan=False) + "\n")
        unfinished.replace(path)

    @classmethod
    def load(cls, path: Path) -> Results:
        saved = json.loads(path.read_text())
        return cls(**saved | {"results": list(map(_decoded, saved["results"]))})


def _encoded(result: Result) -> dict[str, Any]:
    fields = {"case": result.case, **result.row._asdict(), "peak": result.peak}
    return {
        name: value
        for name, value in fields.items()
        if not isinstance(value, float) or math.isfinite(value)
    }


def _decoded(saved: dict[str, Any]) -> Result:
    fields = {"theirs": math.nan, **saved, "work": saved["work"] and Work(*saved["work"])}
    case, peak = fields.pop("case"), fields.pop("peak")
    return Result(case, Row(**fields), peak)
