"""Print the table of saved results, or write it and its chart into a page."""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path

from benchmarks.catalog import CASES, GROUPS
from benchmarks.results import HEADER, Result, Results
from benchmarks.rows import shown_ratio

_INK, _MET, _MISSED = "#24292f", "#2f7ebc", "#d9822b"
_WIDEST = 1.5  # Longer bars are cut off.
_START, _END = "<!-- results -->\n", "<!-- end of results -->"


def merged(runs: list[Results]) -> list[Result]:
    """Return the rows in the order of the cases. Of a row in several runs, the last counts."""
    latest = {each.row.title: each for run in runs for each in run.results}
    return sorted(latest.values(), key=lambda each: list(CASES).index(each.case))


def table(runs: list[Results]) -> str:
    """Return the settings and the rows. Runs beside a busy process give a column of ratios."""
    quiet, busy = ([run for run in runs if run.busy is kind] for kind in (False, True))
    results = merged(quiet or busy)
    lines = [*HEADER.splitlines(), *map(str, results)]
    if quiet and busy:
        ratios = {x.row.title: shown_ratio(x.row.ratio) for x in merged(busy) if x.row.peer}
        cells = (
            "ratio beside a busy process",
            "--:",
            *(ratios.get(x.row.title, "") for x in results),
        )
        lines = [f"{line} {cell} |" for line, cell in zip(lines, cells, strict=True)]
    done = {each.case for each in results}
    if failed := {name for run in quiet or busy for name in run.failures} - done:
        lines += ["", f"Failed: {', '.join(sorted(failed))}"]
    return "\n".join([*dict.fromkeys(run.setting for run in quiet or busy), "", *lines])


def draw(results: list[Result], path: Path) -> None:
    """Write a bar for each ratio, and a mark at its target."""
    import matplotlib
    from matplotlib.figure import Figure

    group_of = {name: group for group, cases in GROUPS.items() for name in cases}
    rows, places = [], []
    for gaps, (_, members) in enumerate(itertools.groupby(results, lambda x: group_of[x.case])):
        for each in members:
            places.append(len(rows) + 0.6 * gaps)
            rows.append(each.row)

    figure = Figure((8, 0.9 + 0.17 * places[-1]), layout="constrained")
    axes = figure.subplots()
    lengths = [min(row.ratio, _WIDEST) for row in rows]
    axes.barh(places, lengths, 0.7, color=[_MISSED if row.missed else _MET for row in rows])
    axes.plot([row.target for row in rows], places, "|", color=_INK, markersize=9)
    axes.axvline(1, color=_INK, linewidth=0.6, alpha=0.4)
    axes.set(xlim=(0, _WIDEST), ylim=(places[-1] + 0.8, -0.8))
    axes.set_yticks(places, [row.title for row in rows])
    axes.set_title(
        "tenplug's time or memory over its best peer's: less is better.\n"
        "A mark is the target, and an orange bar misses it.",
        fontsize=9,
        loc="left",
    )
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(places, [f"{row.ratio:.2f} of {row.peer}" for row in rows])
    for each in (axes, figures):
        each.tick_params(labelsize=8, length=0)
        each.spines[:].set_visible(False)
    # Text stays text and names are not random, so the file is small and changes little.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tenplug"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="as `--save` wrote them")
    parser.add_argument("--into", type=Path, metavar="PAGE.md", help="the chart goes beside it")
    options = parser.parse_args()
    runs = list(map(Results.load, options.files))
    if not options.into:
        print(table(runs))
        return
    before, start, rest = options.into.read_text().partition(_START)
    if _END not in rest:
        parser.error(f"{options.into} must have the lines {_START.strip()} and {_END}")
    quiet = merged([run for run in runs if not run.busy])
    if not (shown := [each for each in quiet if each.row.peer and each.row.target <= _WIDEST]):
        parser.error("there is no ratio to draw")
    draw(shown, chart := options.into.with_suffix(".svg"))
    results = f"![A bar for each ratio of the table below]({chart.name})\n\n{table(runs)}\n\n"
    options.into.write_text(before + start + results + rest[rest.index(_END) :])


if __name__ == "__main__":
    main()
