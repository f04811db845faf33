"""Adam (Kingma and Ba, 2015), AdamW (Loshchilov and Hutter, 2019) and LAMB (You et al., 2020)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.ops.optimizers import adam_direction, moving_average
from tenplug.optim._group import Group
from tenplug.optim._optimizer import Hints, Optimizer, Params, State, decayed
from tenplug.tensor.batch import Batch


class _TwoMoments(Optimizer):
    """What keeps moving averages of the gradient and of its square."""

    def _check(self, options: Mapping[str, Any]) -> None:
        self._check_numbers(options, "lr", "eps", "weight_decay")
        betas = options["betas"]
        if (
            not isinstance(betas, tuple | list)
            or len(betas) != 2
            or not all(0 <= arguments.number(self._name, "a beta", beta) < 1 for beta in betas)
        ):
            raise ValueError(f"{self._name}: betas must be two numbers in [0, 1), not {betas!r}.")

    def _moments(self, group: Group) -> tuple[str, ...]:
        if group.get("amsgrad"):
            return "exp_avg", "exp_avg_sq", "max_exp_avg_sq"
        return "exp_avg", "exp_avg_sq"

    def _betas(self, param: Tensor, group: Group) -> tuple[float | Tensor, float]:
        first, second = group["betas"]
        varying = "betas" in group.varying
        return group.tensor_for("betas", param) if varying else float(first), float(second)


class Adam(_TwoMoments):
    """Adam. Its weight decay is added to the gradient, unless it is decoupled as in `AdamW`.

    With `amsgrad` (Reddi et al., 2018), steps are scaled by the largest mean square so far.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        switches = {"amsgrad": amsgrad, "maximize": maximize}
        switches["decoupled_weight_decay"] = decoupled_weight_decay
        super().__init__(params, numbers | switches, **hints)

    def _operands(self, param: Tensor, state: State, group: Group) -> tuple[Any, ...]:
        tensors = state["exp_avg"], state["exp_avg_sq"], group.rate_for(param), state["step"]
        numbers = *self._betas(param, group), float(group["eps"]), float(group["weight_decay"])
        # AdamW stays AdamW when it continues from the state of an Adam.
        return *tensors, *numbers, isinstance(self, AdamW) or bool(group["decoupled_weight_decay"])

    def _update(
        self, param: Tensor, grad: Tensor, state: State, group: Group, batch: Batch
    ) -> None:
        if group["amsgrad"] or "betas" in group.varying:  # The fused op does neither.
            super()._update(param, grad, state, group, batch)
        else:
            rest = self._operands(param, state, group)
            batch.into(ops.optimizers.ADAM_STEP, (param, *rest[:2]), param, grad, *rest)

    def _advance(self, param: Tensor, grad: Tensor, state: State, group: Group) -> Sequence[Tensor]:
        peak = state["max_exp_avg_sq"] if group["amsgrad"] else None
        rest: tuple[Any, ...] = (*self._operands(param, state, group), peak)
        return ops.optimizers.adam(param, grad, *rest)


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        **hints: Unpack[Hints],
    ) -> None:
        options = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *options, maximize=maximize, decoupled_weight_decay=True, **hints)


class LAMB(_TwoMoments):
    """AdamW for large batches: each tensor moves by `lr` times its own norm.

    A tensor whose norm is zero, or whose update has a norm of zero, takes AdamW's step.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 1e-2,
        *,
        maximize: bool = False,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**numbers, "maximize": maximize})

    def _advance(self, param: Tensor, grad: Tensor, state: State, group: Group) -> Sequence[Tensor]:
        beta1, beta2 = self._betas(param, group)
        average = moving_average(state["exp_avg"], grad, beta1)
        square = moving_average(state["exp_avg_sq"], grad * grad, beta2)
        direction = adam_direction(average, square, state["step"], beta1, beta2, group["eps"])
        direction = decayed(param, direction, group)
        size, length = ops.clipping.norm(param), ops.clipping.norm(direction)
        measured = (size > 0) & (length > 0)
        trust = ops.comparisons.where(measured, size, 1) / ops.comparisons.where(
            measured, length, 1
        )
        return param - group.rate_for(param) * trust * direction, average, square
