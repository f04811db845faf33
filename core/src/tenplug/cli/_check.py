"""`tenplug check`: runs the conformance kit on a backend, and reports."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence

from tenplug import loader
from tenplug.cli import _check_formats
from tenplug.hal._device import check_index
from tenplug.loader._status import AVAILABLE
from tenplug.loader._wording import sentences
from tenplug.plugin._errors import BackendError, DeviceError, TenplugError

_WRONG, _NOT_RUN = 1, 2


def run(
    name: str,
    *,
    ops: Sequence[str],
    sections: Sequence[str],
    depth: str,
    jobs: int,
    timeout: float,
    style: str,
) -> int:
    """Return 0 if every chosen case holds, 1 if any does not, and 2 if they could not be run."""
    from tqdm import tqdm

    from tenplug.testing import _catalogue, _pool, _report, _worker

    try:
        cases = _catalogue.select(ops, sections)
        backend, index = _target(name)
        order = _worker.Order(f"{backend.name}:{index}", depth, timeout)
        finished = _pool.run_all(cases, order, jobs)
        outcomes = dict(tqdm(finished, name, len(cases), leave=False, disable=None, unit="case"))
    except (TenplugError, ValueError) as error:
        print(f"tenplug: error: {error}", file=sys.stderr)
        return _NOT_RUN
    report = _report.report(backend, index, depth, outcomes, () if "ops" in sections else ops)
    if style == "json":
        print(json.dumps(report, indent=1))
    else:
        print(
            _check_formats.markdown(report) if style == "markdown" else _check_formats.text(report)
        )
    return 0 if report["passed"] else _WRONG


def _target(name: str) -> tuple[loader.BackendStatus, int]:
    """Return the backend and the index in a name such as `cuda:1`, loading nothing here."""
    spelling, colon, number = (part.strip() for part in name.partition(":"))
    if colon and not number.isdecimal():
        raise DeviceError(f"{name!r} is not a backend's name and one index, as in 'cuda:0'.")
    backend = loader.describe(spelling)
    if backend.state != AVAILABLE:
        raise BackendError(
            f"{backend.name} is not usable: {sentences(backend.reason, backend.fix)}"
        )
    check_index(backend.name, index := int(number or 0), len(backend.devices))
    return backend, index
