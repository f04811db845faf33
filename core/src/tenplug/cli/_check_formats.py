"""The report of `tenplug check` for people: as text, and as Markdown."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tenplug.cli._terminal import styled, table

Report = Mapping[str, Any]
Rows = list[Sequence[str]]

_WORDS = {"host": "on the host"}
_MOST_KERNELS = 5


def text(report: Report) -> str:
    """Return the report for a terminal or a log."""
    parts = [styled(_title(report), "bold"), *map(table, _tables(report)), *_advice(report)]
    for failure in report["failures"]:
        details = "\n".join(
            [failure["message"], _origin(failure), _indented(failure["reproducer"])]
        )
        parts.append(styled(f"{failure['culprit']} is wrong:\n", "red") + _indented(details))
    return "\n\n".join([*parts, styled(_verdict(report), "green" if report["passed"] else "red")])


def markdown(report: Report) -> str:
    """Return the report for a README or the summary of a CI job."""
    parts = [f"# {_title(report)}", _verdict(report), *map(_pipes, _tables(report))]
    parts += _advice(report)
    for failure in report["failures"]:
        parts += [f"## `{failure['culprit']}` is wrong", f"```text\n{failure['message']}\n```"]
        parts += [_origin(failure), f"```python\n{failure['reproducer']}\n```"]
    return "\n\n".join(parts)


def _label(report: Report) -> str:
    return f"{report['backend']}{' (emulated)' * report['emulated']}"


def _title(report: Report) -> str:
    device = report["device"]
    architecture = f", {device['architecture']}" if device["architecture"] else ""
    return f"{_label(report)} {report['version']} on {device['name']}{architecture}"


def _tables(report: Report) -> list[Rows]:
    ops: Rows = [("op", "status", "transfers", "exceptions")]
    for op, entry in report["ops"].items():
        ops.append((op, _worded(entry["status"]), f"{entry['transfers']:,}", _exceptions(entry)))
    sections: Rows = [("section", "status", "passed", "failed", "not applicable")]
    for section, entry in report["sections"].items():
        reasons = Counter(entry["skipped"].values())
        skipped = "; ".join(f"{count}: {reason}" for reason, count in reasons.items())
        sections.append(
            (section, entry["status"], str(entry["passed"]), str(entry["failed"]), skipped)
        )
    return [rows for rows in (ops, sections) if len(rows) > 1]


def _exceptions(entry: Report) -> str:
    """Return the dtypes that take another route than an op's status says."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for dtype, status in entry["dtypes"].items():
        if status not in (entry["status"], "not applicable") and entry["status"] != "wrong":
            groups[_worded(status)].append(dtype)
        elif status != "host" and "host" in entry["routes"][dtype]:
            groups["at times on the host"].append(dtype)
    return "; ".join(f"{words}: {', '.join(dtypes)}" for words, dtypes in groups.items())


def _advice(report: Report) -> list[str]:
    lines = []
    if report["fallbacks"]:
        first, *others = report["fallbacks"][:_MOST_KERNELS]
        total, users = sum(each["calls"] for each in report["fallbacks"]), len(first["needed_by"])
        line = (
            f"A kernel for {first['op']} ({', '.join(first['dtypes'])}) would remove the most host"
            f" fallbacks: {first['calls']:,} of {total:,}"
        )
        line += f", some inside {_counted(users, 'other op')}." if users else "."
        rest = ", ".join(f"{each['op']} ({each['calls']:,})" for each in others)
        lines.append(f"{line} Then: {rest}." if rest else line)
    if report["ignored_ops"]:
        lines.append(f"Kernels for unknown ops are ignored: {', '.join(report['ignored_ops'])}.")
    return lines


def _origin(failure: Report) -> str:
    trial = f", {failure['trial']}" if failure["trial"] else ""
    return f"Found by the case {failure['case']!r}{trial}. To repeat it:"


def _verdict(report: Report) -> str:
    counts = Counter(entry["status"] for entry in report["ops"].values())
    ops = ", ".join(f"{count} {_worded(status)}" for status, count in counts.most_common())
    scope = f"{_counted(report['trials'], 'trial')} at {report['depth']} depth"
    skipped = sum(len(entry["skipped"]) for entry in report["sections"].values())
    cases = _counted(report["cases"] - skipped, "case" if report["complete"] else "chosen case")
    if skipped == report["cases"]:
        outcome = "was not tried: none of the chosen cases applies to it"
    elif report["passed"]:
        outcome = f"passes {cases} ({scope})"
    else:
        culprits = ", ".join(dict.fromkeys(failure["culprit"] for failure in report["failures"]))
        outcome = f"FAILS {len(report['failures'])} of {cases} ({scope}). Wrong: {culprits}"
    return f"{_label(report)} {outcome}." + (f" Ops: {ops}." if ops else "")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _worded(status: str) -> str:
    return _WORDS.get(status, status)


def _indented(lines: str) -> str:
    return textwrap.indent(lines, "    ")


def _pipes(rows: Rows) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))
