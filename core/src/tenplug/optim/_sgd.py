"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.optim._optimizer import Group, Optimizer, Params, State


class SGD(Optimizer):
    """Gradient descent, with optional momentum and weight decay."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params,
            {
                "lr": lr,
                "momentum": momentum,
                "dampening": dampening,
                "weight_decay": weight_decay,
                "nesterov": nesterov,
            },
        )

    def _check(self, options: Mapping[str, Any]) -> None:
        for name in ("momentum", "dampening", "weight_decay"):
            arguments.number("SGD", name, options[name], 0)
        if options["nesterov"] and (not options["momentum"] or options["dampening"]):
            raise ValueError("SGD: nesterov needs a momentum, and no dampening.")

    def _moments(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        velocity = state.get("momentum_buffer")
        inputs = param, grad, velocity, group.rate_for(param), state.get("step")
        scalars = map(float, (group["weight_decay"], group["momentum"], group["dampening"]))
        ops.optimizers.SGD_STEP.into((param, velocity), *inputs, *scalars, bool(group["nesterov"]))
