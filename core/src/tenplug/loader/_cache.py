"""Remembers what the probe found, so that a start costs a child only when something has changed.

There is a file for each installed copy of a plugin. It holds its last few reports, since jobs on
different machines or devices may share a home. The cache is never needed: whatever is missing,
damaged or read-only costs a probe, and of two writers the last wins.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from typing import Any

from tenplug.loader._discovery import Plugin
from tenplug.loader._fingerprint import Fingerprint, digest
from tenplug.loader._places import write_atomically
from tenplug.loader._status import AVAILABLE, FAULTS, UNTRIED, Report
from tenplug.plugin._folders import cache_root

FAULT_SECONDS = 300
"""How long a fault is remembered. Its cause may pass, or be mended where no fingerprint looks."""

_FORMAT = 3
_MOST_ENTRIES = 32

_Entry = dict[str, Any]

_unwritten: dict[Plugin, list[_Entry]] = {}
"""Stands in for a file that cannot be written, so that a process still probes only once."""


def probed(
    plugin: Plugin, timeout: float, *, ranking: bool = False, afresh: bool = False
) -> Report | None:
    """Return what `probe` says or has said, or None if no child process can tell."""
    try:
        fingerprint = Fingerprint(plugin)
    except ImportError:
        return None
    if not afresh and (entry := _find(plugin, fingerprint)):
        report = Report.from_json(entry["report"])
        if (ranking and report.info) or _is_current(entry, report, timeout):
            return report

    from tenplug.loader._probe import probe

    fresh = probe(plugin, timeout, ranking=ranking)
    if fresh:
        _store(
            plugin, fingerprint, fresh, timeout, drop_failures=afresh or fresh.state == AVAILABLE
        )
    return fresh


def _is_current(entry: _Entry, report: Report, timeout: float) -> bool:
    # A plugin that gave up before it said who it is has not said what its verdict depends on.
    if report.state in FAULTS or report.transient or report.info is None:
        return bool(
            abs(time.time() - entry["time"]) < FAULT_SECONDS and timeout <= entry["timeout"]
        )
    return report.state != UNTRIED


def _find(plugin: Plugin, fingerprint: Fingerprint) -> _Entry | None:
    for entry in _entries(plugin):
        if fingerprint.under(Report.from_json(entry["report"])) in entry["digests"]:
            return entry
    return None


def _store(
    plugin: Plugin, fingerprint: Fingerprint, report: Report, timeout: float, *, drop_failures: bool
) -> None:
    digests = [fingerprint.under(report), fingerprint.under(report, whole_seconds=True)]
    entry = {
        "digests": digests,
        "time": time.time(),
        "timeout": timeout,
        "report": report.to_json(),
    }
    others = [other for other in _entries(plugin) if other["digests"] != digests]
    if drop_failures:  # Whatever was mended may have been their cause too.
        others = [other for other in others if other["report"]["state"] in (AVAILABLE, UNTRIED)]
    entries = [entry, *others][:_MOST_ENTRIES]
    body = json.dumps(entries)
    _unwritten[plugin] = entries
    if path := _path(plugin):
        with contextlib.suppress(OSError):
            if os.path.exists(path) and not os.access(path, os.W_OK):
                os.unlink(path)  # Another user's, in a folder that is shared.
            write_atomically(path, f"{digest(body)}\n{body}".encode())
            del _unwritten[plugin]


def _entries(plugin: Plugin) -> list[_Entry]:
    if plugin in _unwritten:
        return _unwritten[plugin]
    # The check sum stands in for a check of every field.
    with contextlib.suppress(OSError, ValueError), open(_path(plugin) or "", "rb") as file:
        check, body = file.read().decode().split("\n")
        if digest(body) == check:
            return list(json.loads(body))
    return []


def _path(plugin: Plugin) -> str | None:
    folder = cache_root()
    copy = digest((_FORMAT, sys.prefix, os.path.dirname(plugin.metadata), plugin.name))
    label = "".join(filter(str.isalnum, plugin.name))
    return folder and os.path.join(folder, f"{label}-{copy}.probe")
