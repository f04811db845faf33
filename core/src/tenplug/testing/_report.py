"""What the outcomes of all cases say about a backend, in types that JSON can hold."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import tenplug as tp
from tenplug.loader import BackendStatus
from tenplug.plugin import DTYPES
from tenplug.testing._case import SCHEMAS, Case, OpCase, ops_of
from tenplug.testing._catalogue import CASES, SECTIONS
from tenplug.testing._monitor import NOT_OFFERED, Tally
from tenplug.testing._runner import Failure, Outcome

Report = dict[str, Any]

NATIVE, DECOMPOSED, HOST = "native", "decomposed", "host"
NOT_APPLICABLE, WRONG, NOT_REACHED = "not applicable", "wrong", "not reached"
STATUSES = NATIVE, DECOMPOSED, HOST, NOT_APPLICABLE, WRONG, NOT_REACHED

# From the best route to the worst.
_STATUS_OF_ROUTE = {
    "native": NATIVE,
    "copied": NATIVE,
    "widened": NATIVE,
    "decomposed": DECOMPOSED,
    "host": HOST,
    NOT_OFFERED: NOT_APPLICABLE,
}
_BY_IMPORTANCE = ["float32", "int64", *DTYPES]


def report(
    backend: BackendStatus,
    index: int,
    depth: str,
    outcomes: Mapping[Case, Outcome],
    named_ops: Collection[str],
) -> Report:
    """Return the report. If ops were named, it lists only them, and any other that is wrong."""
    cases = [case for case in CASES if case in outcomes]
    failures = [failure for case in cases if (failure := outcomes[case].failure)]
    tally = Tally()
    for case in cases:
        if isinstance(case, OpCase):
            tally.add(outcomes[case].tally)
    listed = {*named_ops} or {op for case in cases for op in ops_of(case)}
    culprits = {failure.culprit for failure in failures}
    device = backend.devices[index]
    return {
        "tenplug": tp.__version__,
        "backend": backend.name,
        "version": backend.version,
        "device": {"index": index, "name": device.name, "architecture": device.architecture},
        "emulated": "emulated" in device.name.lower(),
        "depth": depth,
        "complete": len(cases) == len(CASES),
        "passed": not failures,
        "cases": len(cases),
        "trials": sum(outcome.tally.trials for outcome in outcomes.values()),
        "ops": {op: _op(op, tally, op in culprits) for op in SCHEMAS if op in listed | culprits},
        "sections": {
            section: _section({case: outcomes[case] for case in own})
            for section in SECTIONS
            if (own := [case for case in cases if case.section == section])
        },
        "fallbacks": _fallbacks(tally),
        "ignored_ops": list(backend.ignored_ops),
        "failures": [_failure(failure, f"{backend.name}:{index}") for failure in failures],
    }


def _op(op: str, tally: Tally, wrong: bool) -> Report:
    """An op's status is that of its best route in float32, or else in its first dtype."""
    routes: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for dtype in DTYPES:
        for route in _STATUS_OF_ROUTE:
            if calls := tally.routes[op, dtype, route]:
                routes[dtype][route] = calls
    best = {dtype: _STATUS_OF_ROUTE[next(iter(calls))] for dtype, calls in routes.items()}
    status = next((best[dtype] for dtype in _BY_IMPORTANCE if dtype in best), NOT_REACHED)
    return {
        "status": WRONG if wrong else status,
        "dtypes": best,
        "routes": dict(routes),
        "transfers": tally.transfers[op],
    }


def _section(outcomes: Mapping[Case, Outcome]) -> Report:
    failed = sum(outcome.failure is not None for outcome in outcomes.values())
    skipped = {case.name: outcome.skipped for case, outcome in outcomes.items() if outcome.skipped}
    passed = len(outcomes) - failed - len(skipped)
    status = WRONG if failed else "passed" if passed else NOT_APPLICABLE
    return {"status": status, "passed": passed, "failed": failed, "skipped": skipped}


def _fallbacks(tally: Tally) -> list[Report]:
    """Return the kernels that are missing, the one that would remove most fallbacks first."""
    calls: Counter[str] = Counter()
    for (op, _), count in sorted(tally.fallbacks.items()):
        calls[op] += count
    return [
        {
            "op": op,
            "calls": count,
            "dtypes": [dtype for dtype in DTYPES if tally.fallbacks[op, dtype]],
            "needed_by": sorted(user for user, part in tally.needs if part == op),
        }
        for op, count in calls.most_common()
    ]


def _failure(failure: Failure, device: str) -> Report:
    return {**failure._asdict(), "reproducer": failure.reproducer(device)}
