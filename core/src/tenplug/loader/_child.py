"""The probe's child process: loads one plugin, and tells the parent each step before taking it."""

from __future__ import annotations

import faulthandler
import importlib.util
import json
import os
import resource
import sys
from typing import Any

from tenplug.loader._discovery import Plugin
from tenplug.loader._fingerprint import module_files
from tenplug.loader._registration import Registration
from tenplug.loader._status import UNTRIED, Report

MARK = "tenplug-probe "
"""Starts each message, to tell it from whatever `sitecustomize` has printed."""

_GRACE_SECONDS = 5


class _Narrated(Registration):
    """A registration whose last message says where it died."""

    def __init__(self, plugin: Plugin) -> None:
        super().__init__(plugin)
        self._channel = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)  # From here on, what the plugin prints goes with its errors.

    def enter(self, stage: str) -> None:
        super().enter(stage)
        self.send(stage=stage, report=Report(UNTRIED, info=self.info).to_json())

    def send(self, **message: Any) -> None:
        print(f"\n{MARK}{json.dumps(message)}", file=self._channel, flush=True)


def main(request: str) -> None:
    """Try the plugin in `request`, and end the process."""
    fields, timeout, ranking = json.loads(request)
    plugin = Plugin(*fields)
    if importlib.util.find_spec(plugin.package) is None:
        return  # Only an importer that the parent set up can find it, so the parent has to try.

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    # The parent keeps the deadline. This is for a hang that outlives a parent that was killed.
    faulthandler.dump_traceback_later(min(timeout, 1e6) + _GRACE_SECONDS, exit=True)

    registration = _Narrated(plugin)
    libraries, modules = _mapped_libraries(), set(sys.modules)
    try:
        registration.identify()
        if not ranking:
            registration.try_device()
        report = registration.report or Report(UNTRIED, info=registration.info)
        files = module_files(plugin, set(sys.modules) - modules)
        report = report._replace(mapped=(*sorted(_mapped_libraries() - libraries), *files))
        registration.send(report=report.to_json(), done=True)
    except KeyboardInterrupt:
        registration.send(interrupted=True, done=True)
    os._exit(0)  # The plugin's threads and exit handlers are not waited for.


def _mapped_libraries() -> set[str]:
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            return {
                line[line.index("/") :].rstrip() for line in maps if "/" in line and ".so" in line
            }
    except OSError:
        return set()
