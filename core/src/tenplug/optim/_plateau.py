"""The schedule that follows a metric instead of the step count."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from tenplug.optim._optimizer import Optimizer
from tenplug.optim._scheduler import LRScheduler


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for over `patience` steps.

    Args:
        mode: Whether the best value of the metric is the "min" or the "max".
        threshold: How much better than the best a value must be to count: as a share of the best
            if `threshold_mode` is "rel", and as a difference if it is "abs".
        cooldown: How many steps after a reduction do not count against the patience.
        min_lr: The rate is not reduced below this; one value, or one per group.
        eps: A reduction by less than this is not made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                f"{self._name}: mode must be 'min' or 'max' and threshold_mode 'rel' or 'abs', not"
                f" {mode!r} and {threshold_mode!r}."
            )
        if self._number("factor", factor) >= 1:
            raise ValueError(f"{self._name}: factor must be below 1, not {factor}.")
        self.mode, self.threshold_mode, self.factor = mode, threshold_mode, factor
        self.threshold, self.eps = self._number("threshold", threshold), self._number("eps", eps)
        self.patience = self._count("patience", patience, 0)
        self.cooldown = self._count("cooldown", cooldown, 0)
        self.min_lrs = [self._number("min_lr", x) for x in self._per_group("min_lr", min_lr)]
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, value: float) -> bool:
        sign = 1 if self.mode == "max" else -1
        margin = sign * self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return sign * value > sign * bar

    def get_lr(self) -> list[float]:
        rates = self.get_last_lr()
        if self.num_bad_epochs <= self.patience:
            return rates
        floors = self.min_lrs[:1] * len(rates) if len(set(self.min_lrs)) == 1 else self.min_lrs
        lower = [max(rate * self.factor, floor) for rate, floor in zip(rates, floors, strict=True)]
        return [new if old - new > self.eps else old for old, new in zip(rates, lower, strict=True)]

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Take the latest value of the metric, and reduce the rate if it is time to."""
        if self._improves(value := float(metrics)):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        super().step()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
