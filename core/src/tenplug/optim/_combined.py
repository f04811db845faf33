"""Schedules that are made of others."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from tenplug.optim._optimizer import Optimizer
from tenplug.optim._plateau import ReduceLROnPlateau
from tenplug.optim._scheduler import LRScheduler
from tenplug.plugin._errors import StateDictError


class _Combined(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")

    def _adopt(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        self._schedulers = list(schedulers)
        if not self._schedulers:
            raise ValueError(f"{self._name}: there must be at least one schedule.")
        for each in self._schedulers:
            if not isinstance(each, LRScheduler) or isinstance(each, ReduceLROnPlateau):
                raise TypeError(f"{self._name}: it cannot step a {type(each).__name__}.")
        self._attach(optimizer or self._schedulers[0].optimizer)
        if any(each.optimizer is not self.optimizer for each in self._schedulers):
            raise ValueError(f"{self._name}: the schedules must belong to one optimizer.")

    def state_dict(self) -> dict[str, Any]:
        parts = [each.state_dict() for each in self._schedulers]
        return super().state_dict() | {"_schedulers": parts}

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        if len(parts := state["_schedulers"]) != len(self._schedulers):
            raise StateDictError(
                f"load_state_dict: the state is of {len(parts)} schedules, not"
                f" {len(self._schedulers)}."
            )
        for each, part in zip(self._schedulers, parts, strict=True):
            each._check_state(part)

    def _load(self, state: Mapping[str, Any]) -> None:
        for each, part in zip(self._schedulers, state["_schedulers"], strict=True):
            each._load(part)
        super()._load(state)

    def _resume(self, rates: Sequence[float]) -> None:
        for each in self._running():
            each._resume(rates)

    def _running(self) -> Sequence[LRScheduler]:
        return self._schedulers


class SequentialLR(_Combined):
    """Runs `schedulers` in turn. At each milestone the next starts, from the initial rate.

    A warm-up before a decay is `SequentialLR(optimizer, [LinearLR(...), decay], [warm_up_steps])`.
    """

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        self._adopt(schedulers, optimizer)
        self._milestones = [self._count("a milestone", each, 0) for each in milestones]
        if len(milestones) != len(schedulers) - 1 or self._milestones != sorted(self._milestones):
            raise ValueError(
                f"SequentialLR: {len(schedulers)} schedules need {len(schedulers) - 1} milestones"
                f" in rising order, not {self._milestones}."
            )
        super().__init__(optimizer)

    def _running(self) -> Sequence[LRScheduler]:
        return [self._schedulers[bisect.bisect(self._milestones, self.last_epoch)]]

    def step(self) -> None:
        step = self.last_epoch + 1
        current = self._schedulers[bisect.bisect(self._milestones, step)]
        if step in (0, *self._milestones):
            self._set(current.base_lrs)
            current._restart()
        else:
            current.step()
        self.last_epoch = step


class ChainedScheduler(_Combined):
    """Steps all of `schedulers` at every step, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._adopt(schedulers, optimizer)
        self.base_lrs, self.last_epoch = list(self._schedulers[0].base_lrs), 0

    def _restart(self) -> None:
        self.last_epoch = 0
        for each in self._schedulers:
            each._restart()

    def step(self) -> None:
        self.last_epoch += 1
        for each in self._schedulers:
            each.step()
