"""Schedules that multiply the rate by a factor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tenplug.optim._optimizer import Optimizer
from tenplug.optim._scheduler import LRScheduler, Relative


class _Multiplying(Relative):
    def _change(self, step: int) -> float:
        """Return the rate at `step` over the one before it."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        change = self._change(self.last_epoch)
        return [rate * change for rate in self.get_last_lr()]


class StepLR(_Multiplying):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = self._count("step_size", step_size, 1)
        self.gamma = self._number("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _change(self, step: int) -> float:
        return self.gamma if step and step % self.step_size == 0 else 1


class MultiStepLR(_Multiplying):
    """Multiplies the rate by `gamma` at each of the steps in `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = [self._count("a milestone", each, 0) for each in milestones]
        self.gamma = self._number("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _change(self, step: int) -> float:
        return self.gamma ** self.milestones.count(step)


class ExponentialLR(_Multiplying):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = self._number("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def _change(self, step: int) -> float:
        return self.gamma if step else 1


class _Curve(_Multiplying):
    def _factor(self, step: int) -> float:
        """Return the rate at `step` over the initial one. Once it is zero, it stays so."""
        raise NotImplementedError

    def _change(self, step: int) -> float:
        before = self._factor(step - 1) if step else 1
        return self._factor(step) / before if before else 1

    def _first_factor(self, name: str, value: float) -> float:
        if not self._number(name, value, 1):
            raise ValueError(f"{self._name}: {name} must be above 0; LambdaLR can start from 0.")
        return float(value)


class ConstantLR(_Curve):
    """Holds the rate at `factor` times itself for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.factor = self._first_factor("factor", factor)
        self.total_iters = self._count("total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1


class LinearLR(_Curve):
    """A warm-up or a decay: the factor goes evenly from one value to another, and stays there."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = self._first_factor("start_factor", start_factor)
        self.end_factor = self._number("end_factor", end_factor, 1)
        self.total_iters = self._count("total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        if step >= self.total_iters:
            return self.end_factor
        return self.start_factor + (self.end_factor - self.start_factor) * step / self.total_iters


class PolynomialLR(_Curve):
    """Takes the rate to zero by the factor `(1 - step / total_iters) ** power`."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters = self._count("total_iters", total_iters, 1)
        self.power = self._number("power", power)
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return float(max(1 - step / self.total_iters, 0) ** self.power)


class LambdaLR(LRScheduler):
    """Sets the rate to the initial one times `lr_lambda(step)`: one function, or one per group."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"LambdaLR: lr_lambda must be a function, not {lr_lambda!r}.")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]
