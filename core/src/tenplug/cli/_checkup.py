"""Gathers what `tenplug doctor` shows, as the document that `--json` prints."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tenplug
from tenplug import _graph_mode
from tenplug.loader import _registry
from tenplug.loader._discovery import Plugin, installed
from tenplug.loader._names import INSTALL_HINTS, canonical
from tenplug.loader._places import user_settings_file
from tenplug.loader._selection import Search
from tenplug.loader._settings import SETTINGS, lookup
from tenplug.loader._status import AVAILABLE, Report, plain
from tenplug.plugin import CONTRACT
from tenplug.plugin._errors import BackendError, SettingsError
from tenplug.plugin._folders import cache_root

Document = dict[str, Any]


def checkup(required: Sequence[str]) -> Document:
    """Try every backend afresh, each in a child process, and work out which would be chosen."""
    settings, errors = _settings()
    plugins = installed().plugins
    required = [canonical(name, plugins) for name in required]
    reports = {
        name: _registry.examine(name, afresh_within=settings["probe_timeout"]["value"])
        for name in dict.fromkeys([*plugins, *INSTALL_HINTS, *required])
    }
    chosen: str | None = None
    warnings: list[str] = []
    try:
        if not errors:
            chosen, warnings = _choice(settings, reports)
    except BackendError as error:
        errors.append(str(error))

    backends = [_backend(name, report) for name, report in reports.items()]
    backends.sort(
        key=lambda b: (b["name"] != chosen, b["state"] != AVAILABLE, not b["distribution"])
    )
    unmet = [name for name in required if reports[name].state != AVAILABLE]
    document: Document = plain(
        {
            "ok": chosen is not None and not unmet,
            "chosen": chosen,
            "chosen_by": settings["backend"]["source"],
            "unmet": unmet,
            "errors": errors,
            "warnings": warnings,
            **_mode(),
            "backends": backends,
            "settings": settings,
            "system": _system(),
        }
    )
    return document


def _settings() -> tuple[Document, list[str]]:
    settings, errors = {}, []
    for key, entry in SETTINGS.items():
        try:
            value, source = lookup(key)
        except SettingsError as error:
            value, source = entry.default, "unreadable"
            errors.append(str(error))
        settings[key] = {"value": value, "source": source}
    return settings, list(dict.fromkeys(errors))


def _mode() -> Document:
    try:
        mode, reason = _graph_mode.mode()
    except SettingsError:
        return {"mode": "unknown", "mode_reason": "the settings cannot be read"}
    return {"mode": mode, "mode_reason": reason}


def _choice(settings: Document, reports: dict[str, Report]) -> tuple[str, list[str]]:
    def report_on(name: str) -> Report:
        return reports.get(name) or _registry.examine(name)

    wanted = settings["backend"]
    search = Search(wanted["value"], wanted["source"], settings["strict"]["value"], report_on)
    name = search.first(report_on)
    return name, search.warning(name).splitlines()


def _backend(name: str, report: Report) -> Document:
    plugin = installed().plugins.get(name) or Plugin(name, "", "")
    return {
        **vars(_registry.status_of(name, report)),
        "priority": report.info and report.info.priority,
        "contract": report.info and report.info.contract,
        "ignored_rivals": plugin.rivals if report.state == AVAILABLE else (),
        "libraries": report.libraries,
        "environment": {
            variable: os.environ[variable]
            for variable in (report.info.environment if report.info else ())
            if variable in os.environ
        },
        "trace": report.trace,
    }


def _system() -> Document:
    numpy = None
    with suppress(Exception):  # Corrupt metadata is just what the doctor is called for.
        numpy = importlib.metadata.version("numpy")
    return {
        "tenplug": tenplug.__version__,
        "contract": CONTRACT,
        "python": platform.python_version(),
        "executable": sys.executable,
        "numpy": numpy,
        "platform": platform.platform(),
        "user_settings": user_settings_file(),
        "cache": cache_root(),
    }
