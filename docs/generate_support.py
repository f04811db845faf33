"""Puts reports of `tenplug check NAME --json` into docs/support.md, each as one column.

    tenplug check cpu --json | python docs/generate_support.py -

The page is its own store: the columns of other backends stay as they are.
"""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tenplug.plugin import ARRAY_OPS, DTYPES, NN_OPS, PRIMITIVES

PAGE = Path(__file__).with_name("support.md")

Column = dict[str, str]
"""The cells of one backend, by the labels of their rows."""

INTRODUCTION = """\
# What each backend supports

[`tenplug check`](conformance.md) made this page. Any backend runs every op: a *native* one as its
own kernel, a *decomposed* one as other ops on the device, and the rest on the *host*. A cell gives
the route in float32, or else in the op's first dtype, and then the dtypes that take another.
Complex numbers run on the host unless a backend asks for them, and are left out if it does not.
An *emulated* column was not run on the hardware. Primitives are in bold.

To add or refresh a column:

```sh
tenplug check NAME --json | python docs/generate_support.py -
```
"""

ORDER = ("cpu", "reference", "cuda")
"""Other backends follow these, by name."""

RUN = ("version", "device", "verdict")
SECTIONS = ("hal", "streams", "memory", "graphs", "modes", "sharing", "batches")
WORDS = {"not applicable": "n/a"}
FAMILIES = {
    "complex": {name for name, dtype in DTYPES.items() if dtype.complex},
    "integers": {name for name, dtype in DTYPES.items() if dtype.integral},
    "halves": {"float16", "bfloat16"},
}


def label(op: str) -> str:
    return f"**`{op}`**" if op in PRIMITIVES else f"`{op}`"


TABLES = {
    "Runs": RUN,
    "Beyond the ops": SECTIONS,
    "Array ops": [label(op) for op in ARRAY_OPS],
    "Neural-network ops": [label(op) for op in NN_OPS],
}


def cell(entry: Mapping[str, Any]) -> str:
    """Return an op's status, and the dtypes that have another."""
    parts = [WORDS.get(entry["status"], entry["status"])]
    for status in ("native", "decomposed", "host"):
        dtypes = [dtype for dtype, own in entry["dtypes"].items() if own == status]
        if dtypes and entry["status"] not in (status, "wrong"):
            for family, members in FAMILIES.items():
                if members <= set(dtypes):
                    dtypes = [*(dtype for dtype in dtypes if dtype not in members), family]
            parts.append(f"{status}: {', '.join(dtypes)}")
    return "; ".join(parts)


def column(report: Mapping[str, Any]) -> tuple[str, Column]:
    """Return the heading and the cells for a report."""
    if not report["complete"] or report["depth"] == "quick":
        raise ValueError("a column needs the whole kit: leave out --op, --section and --quick.")
    verdict = "passes" if report["passed"] else f"fails {len(report['failures'])} cases"
    run = report["version"], report["device"]["name"].replace("|", "/"), verdict
    cells = dict(zip(RUN, run, strict=True))
    for section in SECTIONS:
        status = report["sections"][section]["status"]
        cells[section] = WORDS.get(status, status)
    cells.update((label(op), cell(entry)) for op, entry in report["ops"].items())
    return report["backend"] + " (emulated)" * report["emulated"], cells


def read(page: str) -> dict[str, Column]:
    """Return the columns of a page, by their headings."""
    columns: dict[str, Column] = {}
    headings: list[str] = []
    for line in page.splitlines():
        if line.startswith("| "):
            first, *cells = (each.strip() for each in line[1:-1].split("|"))
            if not first:
                headings = cells
                continue
            for heading, text in zip(headings, cells, strict=True):
                columns.setdefault(heading, {})[first] = text
    return columns


def write(columns: Mapping[str, Column]) -> str:
    """Return the page with these columns."""

    def rank(heading: str) -> tuple[int, str]:
        backend = heading.split()[0]
        return ORDER.index(backend) if backend in ORDER else len(ORDER), heading

    def row(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    headings, lines = sorted(columns, key=rank), [INTRODUCTION]
    for title, labels in TABLES.items():
        lines += [f"## {title}\n", row(["", *headings]), "|---" * (len(headings) + 1) + "|"]
        lines += [row([name, *(columns[h].get(name, "") for h in headings)]) for name in labels]
        lines.append("")
    return "\n".join(lines)


def updated(page: str, report: Mapping[str, Any]) -> str:
    """Return a page with the column of one more report, in place of any for the same backend."""
    heading, cells = column(report)
    others = {old: kept for old, kept in read(page).items() if old.split()[0] != report["backend"]}
    return write({**others, heading: cells})


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reports", nargs="+", help="files of JSON, or - for standard input")
    for name in parser.parse_args(argv).reports:
        try:
            report = json.loads(sys.stdin.read() if name == "-" else Path(name).read_text("utf-8"))
            page = updated(PAGE.read_text("utf-8") if PAGE.exists() else "", report)
        except (OSError, ValueError) as error:
            parser.error(f"{name}: {error}")
        except (KeyError, TypeError):
            parser.error(f"{name} is not a report of tenplug check --json.")
        PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    main()
