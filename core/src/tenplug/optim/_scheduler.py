"""What all learning-rate schedules share: counting steps, and saving the count."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tenplug.ops import arguments
from tenplug.optim._optimizer import Optimizer
from tenplug.plugin._errors import StateDictError


class LRScheduler:
    """The base of the schedules. A subclass of your own overrides `get_lr`, as in PyTorch.

    Args:
        last_epoch: To go on with an optimizer whose state has been loaded, the step before the
            one that it is at. Loading the schedule's state as well is simpler.

    Attributes:
        base_lrs: The rate that each group started with.
        last_epoch: How often `step` has been called.
    """

    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        self.last_epoch = self._count("last_epoch", last_epoch, -1)
        for group in optimizer.param_groups:
            if last_epoch == -1:
                group.setdefault("initial_lr", group["lr"])
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{self._name}: with last_epoch={last_epoch}, each group needs an 'initial_lr'."
                    " Load the optimizer's state first."
                )
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self._begin()

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{self._name}: expected an Optimizer, not {type(optimizer).__name__}.")
        self.optimizer = optimizer

    def _count(self, name: str, value: Any, least: int) -> int:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        return arguments.count(self._name, name, whole, least)

    def _number(self, name: str, value: Any, high: float = math.inf) -> float:
        return arguments.number(self._name, name, value, 0, high)

    def _per_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        if not isinstance(value, list | tuple):
            return [value] * count
        if len(value) != count:
            raise ValueError(f"{self._name}: {name} has {len(value)} values for {count} groups.")
        return list(value)

    def _begin(self) -> None:
        """Set the rates of the first step."""
        self.step()

    def _restart(self) -> None:
        """Go to the first step again, from the rates that the optimizer has now."""
        self.last_epoch = -1
        self._begin()

    def _set(self, rates: Sequence[float]) -> None:
        groups = self.optimizer.param_groups
        if len(rates) != len(groups):
            raise ValueError(
                f"{self._name}: it was made for {len(rates)} groups, but the optimizer has"
                f" {len(groups)} now."
            )
        for group, rate in zip(groups, rates, strict=True):
            group["lr"] = rate

    def get_lr(self) -> list[float]:
        """Compute the rate of each group for step `last_epoch`. To read it, use `get_last_lr`."""
        raise NotImplementedError(f"{self._name} does not define get_lr().")

    def get_last_lr(self) -> list[float]:
        """Return the rate that each group has now."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Move on to the next step's rates."""
        self.last_epoch += 1
        try:
            self._set(self.get_lr())
        except BaseException:
            self.last_epoch -= 1
            raise

    def state_dict(self) -> dict[str, Any]:
        """Return the options, the count and the current rates. Functions are left out."""
        state = {key: value for key, value in vars(self).items() if key not in self._unsaved}
        return copy.deepcopy(state) | {"_last_lr": self.get_last_lr()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned, and give the optimizer the rates it had."""
        self._check_state(state_dict)
        self._load(state_dict)
        self._resume(state_dict["_last_lr"])

    def _check_state(self, state: Mapping[str, Any]) -> None:
        problem = None
        if missing := sorted(self.state_dict().keys() - state.keys()):
            problem = f"{missing} are missing"
        elif (saved := len(state["_last_lr"])) != len(self.optimizer.param_groups):
            problem = f"the state is of {saved} groups, not {len(self.optimizer.param_groups)}"
        if problem:
            raise StateDictError(f"load_state_dict: {self._name} is unchanged, because {problem}.")

    def _load(self, state: Mapping[str, Any]) -> None:
        skipped = (*self._unsaved, "_last_lr")
        vars(self).update({key: copy.deepcopy(state[key]) for key in state if key not in skipped})

    def _resume(self, rates: Sequence[float]) -> None:
        """Give the optimizer `rates`, and whatever else the schedule sets at this step."""
        self._set(rates)


class Relative(LRScheduler):
    """A schedule that changes whatever rate it finds, so that several can act on one optimizer."""

    def _begin(self) -> None:
        if self.last_epoch == -1:
            self.step()
        else:  # The optimizer's rates are already those of this step.
            self.last_epoch += 1
