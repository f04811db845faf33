"""Tries a plugin in a child process, so that a crash or a hang becomes a report."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
import time
from typing import Any

from tenplug.loader._child import MARK
from tenplug.loader._discovery import Plugin, search_path
from tenplug.loader._registration import reinstall, without_machinery
from tenplug.loader._status import CRASHED, Report

_BOOTSTRAP = (
    "import sys; request, *sys.path[:] = sys.argv[1:]; del sys.argv[1:];"
    " from tenplug.loader._child import main; main(request)"
)
_INHERITED_FLAGS = {
    "isolated": "-I",
    "ignore_environment": "-E",
    "no_site": "-S",
    "no_user_site": "-s",
    "dont_write_bytecode": "-B",
}
_FATAL_ERRORS = {
    "Segmentation fault": signal.SIGSEGV,
    "Illegal instruction": signal.SIGILL,
    "Bus error": signal.SIGBUS,
    "Floating": signal.SIGFPE,
    "Aborted": signal.SIGABRT,
}
"""How `faulthandler` starts to name each signal."""

_POLL_SECONDS = 0.05
_KEPT_OUTPUT_BYTES = 1 << 15
_KEPT_OUTPUT_LINES = 40


def probe(plugin: Plugin, timeout: float, *, ranking: bool = False) -> Report | None:
    """Return how loading `plugin` goes, or None if no child process can tell.

    With `ranking`, the plugin is only identified.
    """
    if not _can_start_python():
        return None
    flags = [flag for name, flag in _INHERITED_FLAGS.items() if getattr(sys.flags, name)]
    request = json.dumps([plugin, timeout, ranking])
    try:
        child = subprocess.Popen(
            [sys.executable, *flags, "-c", _BOOTSTRAP, request, *search_path()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # A plugin that uses tenplug as it loads would otherwise start children without end.
            env={**os.environ, "TENPLUG_PROBE": "0"},
            start_new_session=True,
        )
    except (OSError, ValueError):
        return None
    try:
        messages, output = _listen(child, time.monotonic() + timeout)
        status = child.returncode
    finally:
        _end(child)

    last = messages[-1] if messages else {}
    if last.get("interrupted"):
        raise KeyboardInterrupt
    if last.get("done"):
        return Report.from_json(last["report"])
    if not messages and status is not None:
        return None  # It never reached the plugin, which is thus not to blame.
    if status == 0:  # Also what `subprocess` says of a child that something else has reaped.
        fatal = (s for text, s in _FATAL_ERRORS.items() if f"Fatal Python error: {text}" in output)
        status = -next(fatal, 0)
    reason, fix = _cause_of_death(plugin, status, timeout, last.get("stage", "starting Python"))
    if status is not None and (words := _last_words(output)):
        reason = f"{reason}, after printing {words!r}"
    info = Report.from_json(last["report"]).info if last else None
    lines = output.partition("\nExtension modules:")[0].splitlines(keepends=True)
    trace = without_machinery(lines[-_KEPT_OUTPUT_LINES:])
    return Report(CRASHED, reason, fix, info, trace=trace)


def _can_start_python() -> bool:
    # In a frozen or embedding application, `sys.executable` would run the application again.
    program = (sys.executable or "").rpartition(os.sep)[2].lower()
    return not getattr(sys, "frozen", False) and ("python" in program or "pypy" in program)


def _listen(child: subprocess.Popen[bytes], deadline: float) -> tuple[list[dict[str, Any]], str]:
    """Return the child's messages and the end of its output, once it ends or the time is up."""
    assert child.stdout and child.stderr
    channel, output = bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ, channel)
        selector.register(child.stderr, selectors.EVENT_READ, output)
        while selector.get_map() and time.monotonic() < deadline:
            # The pipes stay open after its end if it has started a process of its own.
            ended = child.poll() is not None
            ready = selector.select(0 if ended else _POLL_SECONDS)
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
            del output[:-_KEPT_OUTPUT_BYTES]
            if ended and not ready:
                break
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(max(deadline - time.monotonic(), 0))
    whole_lines = channel.decode(errors="replace").split("\n")[:-1]
    messages = [json.loads(line[len(MARK) :]) for line in whole_lines if line.startswith(MARK)]
    return messages, output.decode(errors="replace")


def _end(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)
    for pipe in filter(None, (child.stdout, child.stderr)):
        pipe.close()
    # A process that is stuck inside a driver does not even heed SIGKILL.
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(1)


def _cause_of_death(
    plugin: Plugin, status: int | None, timeout: float, stage: str
) -> tuple[str, str]:
    if status is None:
        return (
            f"it timed out after {timeout:g} s while {stage}",
            "Check the device and its driver. If it is only slow, raise TENPLUG_PROBE_TIMEOUT.",
        )
    if status == 0 and signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL:
        return f"it ended while {stage}", reinstall(plugin)
    if status >= 0:
        return f"it exited with status {status} while {stage}", reinstall(plugin)
    name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
    fixes = {
        "SIGILL": f"Install a build of {plugin.distribution} that is made for this processor.",
        "SIGKILL": "The system may have run out of memory.",
    }
    meaning = (signal.strsignal(-status) or "unknown").lower()
    return f"it crashed with {name} ({meaning}) while {stage}", fixes.get(name, reinstall(plugin))


def _last_words(output: str) -> str:
    lines = output.partition("Fatal Python error")[0].strip().splitlines()
    return lines[-1].strip()[:200] if lines else ""
