"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from tenplug import ops
from tenplug.ops import Tensor
from tenplug.optim._group import Group
from tenplug.optim._optimizer import Hints, Optimizer, Params, State
from tenplug.tensor.batch import Batch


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
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        numbers = {"momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        switches = {"nesterov": nesterov, "maximize": maximize}
        super().__init__(params, {"lr": lr, **numbers, **switches}, **hints)

    def _check(self, options: Mapping[str, Any]) -> None:
        self._check_numbers(options, "lr", "momentum", "dampening", "weight_decay")
        if options["nesterov"] and (not options["momentum"] or options["dampening"]):
            raise ValueError("SGD: nesterov needs a momentum, and no dampening.")

    def _moments(self, group: Group) -> tuple[str, ...]:
        return ("momentum_buffer",) if group["momentum"] else ()

    def _operands(
        self, param: Tensor, state: State, group: Group, momentum: Any
    ) -> tuple[Any, ...]:
        tensors = state.get("momentum_buffer"), group.rate_for(param), state.get("step")
        decay, dampening = float(group["weight_decay"]), float(group["dampening"])
        return *tensors, decay, momentum, dampening, bool(group["nesterov"])

    def _update(
        self, param: Tensor, grad: Tensor, state: State, group: Group, batch: Batch
    ) -> None:
        if "momentum" in group.varying:  # The fused op takes it as a number.
            super()._update(param, grad, state, group, batch)
        else:
            rest = self._operands(param, state, group, float(group["momentum"]))
            batch.into(ops.optimizers.SGD_STEP, (param, rest[0]), param, grad, *rest)

    def _advance(self, param: Tensor, grad: Tensor, state: State, group: Group) -> Sequence[Tensor]:
        rest = self._operands(param, state, group, group.tensor_for("momentum", param))
        return [x for x in ops.optimizers.sgd(param, grad, *rest) if x is not None]
