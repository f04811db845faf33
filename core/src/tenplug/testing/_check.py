"""`check`: one case, in this process, for a test runner or a debugger."""

from __future__ import annotations

import textwrap
import unittest

import tenplug as tp
from tenplug.testing._case import Case, OpCase, Scenario
from tenplug.testing._catalogue import BY_NAME, require
from tenplug.testing._runner import Progress, run
from tenplug.testing._trials import DEPTHS, STANDARD


def check(
    case: Case | str,
    device: tp.Device | str | None = None,
    *,
    depth: str = STANDARD,
    only: str | None = None,
) -> None:
    """Raise AssertionError, naming the op at fault, unless a case holds on a device.

    A case for an optional part of the contract that the backend lacks raises `unittest.SkipTest`,
    which pytest reports as skipped. No other thread may use the backend meanwhile.

    Args:
        case: One of `CASES`, or its name.
        depth: How many dtypes, layouts and sizes to try: "quick", "standard" or "full".
        only: The one trial to run, as a failure's reproducer names it.
    """
    __tracebackhide__ = True
    if isinstance(case, str):
        require("case", [case], BY_NAME, "tenplug.testing.CASES has them all")
        case = BY_NAME[case]
    if not isinstance(case, OpCase | Scenario):
        raise TypeError(f"check: expected one of CASES or its name, not {case!r}.")
    if not isinstance(depth, str):
        raise TypeError(f"check: depth must be one of {', '.join(DEPTHS)}, not {depth!r}.")
    require("depth", [depth], DEPTHS, f"There are {', '.join(DEPTHS)}")
    where = tp.device(device)
    outcome, error = run(case, where, depth, Progress(), only)
    if outcome.skipped:
        raise unittest.SkipTest(outcome.skipped)
    if failure := outcome.failure:
        trial = f", {failure.trial}" if failure.trial else ""
        program = textwrap.indent(failure.reproducer(str(where)), "    ")
        raise AssertionError(
            f"{failure.culprit} is wrong on {where}: {failure.message}\n"
            f"Found by the case {failure.case!r}{trial}. To repeat it:\n{program}"
        ) from error
