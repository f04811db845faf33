"""`tenplug doctor`: each backend's state, with cause and fix, and which one is chosen."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence

from tenplug.cli._checkup import Document, checkup
from tenplug.cli._terminal import labelled, styled, symbol, table
from tenplug.loader._settings import DEFAULT, SETTINGS, as_text
from tenplug.loader._status import AVAILABLE, FAULTS
from tenplug.loader._wording import sentences

_LABEL_WIDTH = 11
_TRACE_LINES = 8
_MODES = {
    "full": "full: tp.compile and tp.export are available",
    "runtime-only": "runtime-only, because {}: tp.compile and tp.export are unavailable",
    "broken": "the compiler is installed but broken: {}. Reinstall tenplug.",
    "unknown": "unknown, because {}",
}


def run(*, as_json: bool, require: Sequence[str]) -> int:
    """Print the report. Fail if a program could not start, or a required backend does not work."""
    required = SETTINGS["backend"].parse(require, "--require") if require else ()
    document = checkup(required)
    print(json.dumps(document, indent=2) if as_json else "\n".join(_report(document)))
    for backend in document["backends"]:
        if backend["name"] in document["unmet"]:
            cause = sentences(backend["reason"], backend["fix"])
            print(f"tenplug: error: {backend['name']} is required: {cause}", file=sys.stderr)
    if required:
        for error in document["errors"]:
            print(f"tenplug: error: {error}", file=sys.stderr)
    return 0 if document["ok"] else 1


def _report(document: Document) -> Iterator[str]:
    system = document["system"]
    yield styled(f"tenplug {system['tenplug']}", "bold") + f", contract {system['contract']}"
    yield _row("python", f"{system['python']} at {system['executable']}")
    yield _row("numpy", system["numpy"] or "not found")
    yield _row("system", system["platform"])
    yield _row("cache", system["cache"] or "none")
    yield _row("mode", _MODES[document["mode"]].format(document["mode_reason"]))

    yield _heading("Backends")
    width = max(len(_title(backend)) for backend in document["backends"])
    for index, backend in enumerate(document["backends"]):
        if index:
            yield ""
        yield _headline(backend, width, chosen=backend["name"] == document["chosen"])
        yield from (_row(label, text, indent=6) for label, text in _facts(backend) if text)
        trace = [line for line in backend["trace"].splitlines() if line.strip()]
        for line in trace[-_TRACE_LINES:]:
            yield styled(f"      {symbol('│', '|')} {line}", "dim")

    yield _heading("Settings")
    settings = document["settings"].items()
    yield table([(key, as_text(s["value"]), s["source"]) for key, s in settings], indent=2)

    yield _heading("Choice")
    if document["chosen"]:
        yield f"  {styled(document['chosen'], 'bold')} is chosen by {_chooser(document)}."
    yield from (_row("warning", warning) for warning in document["warnings"])
    for error in document["errors"]:
        for index, line in enumerate(error.splitlines()):
            yield _row("" if index else "error", line.strip())


def _headline(backend: Document, width: int, *, chosen: bool) -> str:
    if backend["state"] == AVAILABLE:
        mark, colour = symbol("✓", "+"), "green"
    elif backend["state"] in FAULTS:
        mark, colour = symbol("✗", "x"), "red"
    else:
        mark, colour = "-", "yellow" if backend["distribution"] else "dim"
    title = styled(_title(backend).ljust(width), "bold")
    state = styled(backend["state"], colour) + ", chosen" * chosen
    return f"  {styled(mark, colour)} {title}   {state}"


def _facts(backend: Document) -> Iterator[tuple[str, str]]:
    if backend["distribution"]:
        yield "plugin", backend["distribution"] + _ranking(backend)
    for index, device in enumerate(backend["devices"]):
        yield f"device {index}", _device(device)
    yield "built for", ", ".join(backend["architectures"])
    yield "variables", " ".join(f"{key}={text}" for key, text in backend["environment"].items())
    for library in backend["libraries"]:
        if library["problem"] != backend["reason"] or library["path"]:
            yield "library", library["path"] or f"not loaded: {library['problem']}"
    if backend["ignored_ops"]:
        yield "ignored", f"ops that this tenplug does not know: {', '.join(backend['ignored_ops'])}"
    if backend["ignored_rivals"]:
        yield "ignored", f"claims to this name by {', '.join(backend['ignored_rivals'])}"
    if backend["distribution"]:
        yield "cause", sentences(backend["reason"])
    yield "fix", backend["fix"]


def _ranking(backend: Document) -> str:
    if backend["contract"] is None:
        return ""
    priority = backend["priority"]
    rank = "used only when named" if priority is None else f"priority {priority}"
    return f", contract {backend['contract']}, {rank}"


def _device(device: Document) -> str:
    parts = [device["name"], device["architecture"]]
    if device["capability"]:
        parts.append("capability " + ".".join(map(str, device["capability"])))
    if size := device["total_memory"]:
        parts.append(f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.3g} MiB")
    return ", ".join(filter(None, parts))


def _chooser(document: Document) -> str:
    wanted = as_text(document["settings"]["backend"]["value"])
    if document["chosen_by"] == DEFAULT:
        return f"the default, {wanted}: the highest priority that works"
    return f"{document['chosen_by']}, which asks for {wanted}"


def _title(backend: Document) -> str:
    return f"{backend['name']} {backend['version']}".strip()


def _heading(text: str) -> str:
    return "\n" + styled(text, "bold")


def _row(label: str, text: str, *, indent: int = 2) -> str:
    return labelled(label, text, indent=indent, label_width=_LABEL_WIDTH)
