"""Optimizers that divide each element's step by the size of its past gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.ops.optimizers import moving_average
from tenplug.optim._group import Group
from tenplug.optim._optimizer import Hints, Optimizer, Params, State, decayed


class Adagrad(Optimizer):
    """Adagrad (Duchi et al., 2011): divides by the root of the sum of all squared gradients."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        numbers = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        numbers["initial_accumulator_value"] = initial_accumulator_value
        super().__init__(params, {**numbers, "maximize": maximize}, **hints)

    def _check(self, options: Mapping[str, Any]) -> None:
        self._check_numbers(
            options, "lr", "lr_decay", "eps", "weight_decay", "initial_accumulator_value"
        )

    def _moments(self, group: Group) -> tuple[str, ...]:
        return ("sum",)

    def _new_moment(self, param: Tensor, group: Group) -> Tensor:
        return ops.creation.full_like(param, group["initial_accumulator_value"])

    def _advance(self, param: Tensor, grad: Tensor, state: State, group: Group) -> Sequence[Tensor]:
        grad = decayed(param, grad, group)
        total = state["sum"] + grad * grad
        rate = group.rate_for(param) / (1 + (state["step"] - 1) * group["lr_decay"])
        return param - rate * grad / (total.sqrt() + group["eps"]), total


class RMSprop(Optimizer):
    """RMSprop (Tieleman and Hinton, 2012): divides by the root of a moving mean square.

    Args:
        alpha: The share of the mean that each step keeps.
        centered: Divide by the gradient's standard deviation instead.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        numbers = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        switches = {"centered": centered, "maximize": maximize}
        super().__init__(params, {**numbers, "momentum": momentum, **switches}, **hints)

    def _check(self, options: Mapping[str, Any]) -> None:
        self._check_numbers(options, "lr", "eps", "weight_decay", "momentum")
        arguments.number(self._name, "alpha", options["alpha"], 0, 1)

    def _moments(self, group: Group) -> tuple[str, ...]:
        optional = {"grad_avg": group["centered"], "momentum_buffer": group["momentum"]}
        return "square_avg", *(name for name, used in optional.items() if used)

    def _advance(self, param: Tensor, grad: Tensor, state: State, group: Group) -> Sequence[Tensor]:
        grad = decayed(param, grad, group)
        spread = moving_average(state["square_avg"], grad * grad, group["alpha"])
        moments = [spread]
        if group["centered"]:
            moments.append(mean := moving_average(state["grad_avg"], grad, group["alpha"]))
            # Rounding can take the variance of a constant gradient below zero.
            spread = ops.comparisons.maximum(spread - mean * mean, 0.0)
        direction = grad / (spread.sqrt() + group["eps"])
        if momentum := group["momentum"]:
            if "momentum" in group.varying:
                momentum = group.tensor_for("momentum", param)
            moments.append(direction := momentum * state["momentum_buffer"] + direction)
        return param - group.rate_for(param) * direction, *moments


class Adadelta(Optimizer):
    """Adadelta (Zeiler, 2012): scales by the ratio of recent steps to recent gradients.

    Args:
        rho: The share of each moving mean square that a step keeps.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        numbers = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "maximize": maximize}, **hints)

    def _check(self, options: Mapping[str, Any]) -> None:
        self._check_numbers(options, "lr", "eps", "weight_decay")
        arguments.number(self._name, "rho", options["rho"], 0, 1)

    def _moments(self, group: Group) -> tuple[str, ...]:
        return "square_avg", "acc_delta"

    def _advance(self, param: Tensor, grad: Tensor, state: State, group: Group) -> Sequence[Tensor]:
        grad, rho, eps = decayed(param, grad, group), group["rho"], group["eps"]
        square = moving_average(state["square_avg"], grad * grad, rho)
        delta = ((state["acc_delta"] + eps) / (square + eps)).sqrt() * grad
        steps = moving_average(state["acc_delta"], delta * delta, rho)
        return param - group.rate_for(param) * delta, square, steps
