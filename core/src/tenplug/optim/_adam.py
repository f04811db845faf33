"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.optim._optimizer import Group, Optimizer, Params, State


class Adam(Optimizer):
    """Adam. Its weight decay is added to the gradient."""

    _decoupled = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    def _check(self, options: Mapping[str, Any]) -> None:
        for name in ("eps", "weight_decay"):
            arguments.number(self._name, name, options[name], 0)
        betas = options["betas"]
        if (
            not isinstance(betas, tuple | list)
            or len(betas) != 2
            or not all(0 <= arguments.number(self._name, "a beta", beta) < 1 for beta in betas)
        ):
            raise ValueError(f"{self._name}: betas must be two numbers in [0, 1), not {betas!r}.")

    def _moments(self, group: Group) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    def _update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        moments = state["exp_avg"], state["exp_avg_sq"]
        inputs = param, grad, *moments, group.rate_for(param), state["step"]
        scalars = map(float, (*group["betas"], group["eps"], group["weight_decay"]))
        ops.optimizers.ADAM_STEP.into((param, *moments), *inputs, *scalars, self._decoupled)


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly."""

    _decoupled = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
