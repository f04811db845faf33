"""Running one case in this process, and saying who is to blame if it fails."""

from __future__ import annotations

import contextlib
import json
import os
import unittest
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import tenplug as tp
from tenplug.tensor.grad_mode import Scope
from tenplug.testing._audit import Auditor
from tenplug.testing._case import Case, OpCase, Scenario, ops_of
from tenplug.testing._guards import guarded
from tenplug.testing._inputs import LARGE
from tenplug.testing._mode_cases import matmul_precision
from tenplug.testing._monitor import LAUNCHING, Monitor, Tally
from tenplug.testing._tolerance import Wrong
from tenplug.testing._trials import FULL, trials
from tenplug.testing._values import Experiment


class Failure(NamedTuple):
    """A case that does not hold.

    Attributes:
        trial: The label of the first of its trials that fails; "" for a scenario.
        culprit: The op whose kernel is at fault, or else a section.
    """

    case: str
    trial: str
    culprit: str
    message: str

    def reproducer(self, device: str) -> str:
        """Return a program that fails in the same way."""
        case, device, trial = map(json.dumps, (self.case, device, self.trial))
        only = f", only={trial}" if self.trial else ""
        return f"from tenplug.testing import check\ncheck({case}, {device}{only})"


@dataclass
class Outcome:
    """How a case went. `skipped` says why it does not apply to the backend, if it does not."""

    tally: Tally = field(default_factory=Tally)
    failure: Failure | None = None
    skipped: str = ""


class Progress:
    """Is told what is about to run."""

    def trial(self, label: str) -> None:
        pass

    def op(self, name: str) -> None:
        pass


class _Pass(NamedTuple):
    label: str
    body: Callable[[tp.Device], None]
    guarded: bool


def run(
    case: Case, device: tp.Device, depth: str, progress: Progress, only: str | None = None
) -> tuple[Outcome, Exception | None]:
    """Run a case up to its first failure. Return how it went, and the error behind that."""
    outcome = Outcome()
    monitor = Monitor(device, outcome.tally, progress.op)
    monitor.patient = isinstance(case, OpCase)  # Waiting would hide what streams get wrong.
    with (
        device,
        tp.enable_grad(),
        Scope("autocast", None),
        matmul_precision("highest"),
        _fallbacks_allowed(),
    ):
        for each in _passes(case, depth, only):
            progress.trial(each.label)
            outcome.tally.trials += 1
            try:
                _run_pass(each, monitor)
            except unittest.SkipTest as reason:
                return Outcome(skipped=str(reason)), None
            except Exception as error:
                outcome.failure = Failure(
                    case.name, each.label, *_blame(case, each, monitor, error)
                )
                return outcome, error
    return outcome, None


@contextlib.contextmanager
def _fallbacks_allowed() -> Iterator[None]:
    variable = "TENPLUG_FALLBACK"
    before, os.environ[variable] = os.environ.get(variable), "allow"
    try:
        yield
    finally:
        del os.environ[variable]
        os.environ.update({} if before is None else {variable: before})


def _passes(case: Case, depth: str, only: str | None) -> Iterator[_Pass]:
    if isinstance(case, Scenario) and only is None:
        yield _Pass("", case.function, guarded=False)
        if case.guarded:
            yield _Pass("", case.function, guarded=True)
        return
    chosen = trials(case, depth if only is None else FULL) if isinstance(case, OpCase) else []
    chosen = [trial for trial in chosen if only in (None, str(trial))]
    if not chosen:
        raise ValueError(f"check: the case {case.name!r} has no trial {only!r}.")
    assert isinstance(case, OpCase)
    for trial in chosen:
        body = Experiment(case, trial).run
        yield _Pass(str(trial), body, guarded=True)
        # Between guards every tensor is a view, which is not the path that users' tensors take.
        whole = trial.layout == "contiguous" or (
            trial.layout == "transposed" and trial.size < LARGE
        )
        if whole and not trial.special:
            yield _Pass(str(trial), body, guarded=False)


def _run_pass(each: _Pass, monitor: Monitor) -> None:
    device = monitor.device
    with guarded(device) if each.guarded else contextlib.nullcontext() as guards:
        try:
            with monitor.watching(guards):
                each.body(device)
        except Wrong:
            if guards:
                guards.check()  # A stray write says more than the values that it spoilt.
            raise
        if guards:
            guards.check()


def _blame(case: Case, each: _Pass, monitor: Monitor, error: Exception) -> tuple[str, str]:
    """Return the culprit, and what it did."""
    if not (monitor.raised and monitor.raised[0] is error):
        auditor = Auditor(monitor.device, Tally(), monitor.announce)
        try:
            _run_pass(each, auditor)
        except Exception as again:
            if auditor.raised and auditor.raised[0] is again:
                return auditor.raised[1], _summary(again)
        return suspect(case, monitor.tally, _summary(error)), _summary(error)
    return monitor.raised[1], _summary(error)


def suspect(case: Case, tally: Tally, message: str) -> str:
    """Return the likeliest culprit, where no single launch has been caught in the act."""
    if case.section != "ops":
        return case.section
    launched = [op for op, _, route in tally.routes if route in (*LAUNCHING, "widened")]
    backward = "gradient" in message
    own = sorted(ops_of(case), key=lambda op: (op not in launched, ("backward" in op) != backward))
    return next(iter([*own, *launched]), "hal")


def _summary(error: Exception) -> str:
    return str(error) if isinstance(error, Wrong) else f"{type(error).__name__}: {error}"
