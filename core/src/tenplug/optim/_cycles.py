"""Schedules that follow a cosine (Loshchilov and Hutter, 2017) or one cycle (Smith, 2018)."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tenplug.optim._optimizer import Optimizer
from tenplug.optim._scheduler import LRScheduler, Relative


def _cosine(progress: float) -> float:
    """Return a curve from 1 at no progress to 0 at a progress of 1, level at both ends."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(Relative):
    """Takes the rate down half a cosine to `eta_min` in `T_max` steps, and then up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = self._count("T_max", T_max, 1), self._number("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def _begin(self) -> None:
        super()._begin()
        if self.last_epoch:
            self._set(self._between(self.base_lrs, _cosine(self.last_epoch / self.T_max)))

    def _between(self, rates: Sequence[float], share: float) -> list[float]:
        return [self.eta_min + (rate - self.eta_min) * share for rate in rates]

    def get_lr(self) -> list[float]:
        if not self.last_epoch:
            return self.get_last_lr()
        now, before = (
            _cosine(step / self.T_max) for step in (self.last_epoch, self.last_epoch - 1)
        )
        if not before:  # At the bottom, the current rates no longer tell how high the curve is.
            return self._between(self.base_lrs, now)
        return self._between(self.get_last_lr(), now / before)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Takes the rate down half a cosine towards `eta_min`, again and again.

    The first descent takes `T_0` steps, and each later one `T_mult` times as many as the last.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self.T_0, self.T_mult = self._count("T_0", T_0, 1), self._count("T_mult", T_mult, 1)
        self.eta_min = self._number("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def _rates_at(self, position: float) -> list[float]:
        period = self.T_0
        while position >= period and self.T_mult > 1:
            position, period = position - period, period * self.T_mult
        share = _cosine(position % period / period)
        return [self.eta_min + (base - self.eta_min) * share for base in self.base_lrs]

    def get_lr(self) -> list[float]:
        return self._rates_at(self.last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Move on to the next step, or to `epoch`, which may lie between two."""
        if epoch is None:
            super().step()
        else:
            self._set(self._rates_at(self._number("epoch", epoch)))
            self.last_epoch = math.floor(epoch)


class OneCycleLR(LRScheduler):
    """Takes the rate up to `max_lr` and far down again, and the momentum the other way.

    Args:
        total_steps: The length of the cycle; or else give `epochs` and `steps_per_epoch`.
        pct_start: The share of the steps on the way up.
        anneal_strategy: The shape of each stretch: "cos" or "linear".
        cycle_momentum: Move the momentum, or Adam's first beta, between `max_momentum` and
            `base_momentum`. The optimizer then runs as several ops, not as one fused op.
        div_factor: The rate starts at `max_lr` over this.
        final_div_factor: It ends at the starting rate over this.
        three_phase: Come down to the starting rate as fast as it went up, and only then further.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR: give total_steps, or epochs and steps_per_epoch.")
            total_steps = self._count("epochs", epochs, 1)
            total_steps *= self._count("steps_per_epoch", steps_per_epoch, 1)
        self.total_steps = self._count("total_steps", total_steps, 1)
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                f"OneCycleLR: anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}."
            )
        if not (self._number("div_factor", div_factor) and final_div_factor > 0):
            raise ValueError("OneCycleLR: div_factor and final_div_factor must be above 0.")
        if cycle_momentum and not {"momentum", "betas"} & optimizer.defaults.keys():
            raise ValueError(
                f"OneCycleLR: {optimizer._name} has no momentum; pass cycle_momentum=False."
            )
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        top = self._number("pct_start", pct_start, 1) * total_steps - 1
        # The steps at which the curve turns. Each group has a rate and a momentum for each.
        self.corners = [0, top, *[2 * top] * three_phase, total_steps - 1]
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        columns = [[self._number(k, x) for x in self._per_group(k, v)] for k, v in given.items()]
        self.rates, self.momenta = [], []
        for peak, low, high in zip(*columns, strict=True):
            start = peak / div_factor
            self.rates.append([start, peak, *[start] * three_phase, start / final_div_factor])
            self.momenta.append([high, low, *[high] * three_phase, high])
        if last_epoch == -1:
            for group, rates in zip(optimizer.param_groups, self.rates, strict=True):
                group["initial_lr"] = rates[0]
        super().__init__(optimizer, last_epoch)

    def _along(self, values: Sequence[float]) -> float:
        step = min(self.last_epoch, self.total_steps - 1)
        stretches = list(itertools.pairwise(zip(self.corners, values, strict=True)))
        (begin, first), (end, last) = next((s for s in stretches if step <= s[1][0]), stretches[-1])
        progress = (step - begin) / (end - begin) if end > begin else 1
        share = _cosine(progress) if self.anneal_strategy == "cos" else 1 - progress
        return last + (first - last) * share

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(f"OneCycleLR: the cycle has only {self.total_steps} steps.")
        return list(map(self._along, self.rates))

    def _set(self, rates: Sequence[float]) -> None:
        super()._set(rates)
        if not self.cycle_momentum:
            return
        for group, momenta in zip(self.optimizer.param_groups, self.momenta, strict=True):
            key, momentum = "betas" if "betas" in group else "momentum", self._along(momenta)
            group[key] = (momentum, *group[key][1:]) if key == "betas" else momentum
            if key not in group.varying:
                group.vary(key)
                self.optimizer._prepare(group)
