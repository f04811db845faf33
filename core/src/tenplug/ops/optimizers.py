"""Optimizer steps, each one op so that a backend can do it in one pass over memory."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, cast_to, common_floating, statistics_dtype
from tenplug.tensor.tensor import Tensor


def _rule(param: Type, grad: Type, *rest: Type | None) -> Typing:
    *state, lr, step = rest
    for other in (grad, *state):
        if other and other.shape != param.shape:
            raise ShapeError(
                f"a gradient or state of shape {other.shape} does not fit {param.shape}."
            )
    dtype = common_floating(param=param)
    tensors = cast_to(dtype, param, grad, *state)
    return Typing([*tensors, *cast_to(statistics_dtype(dtype), lr, step)], [param, *tensors[2:]])


def sgd(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor | None,
    lr: Tensor,
    step: Tensor,
    weight_decay: float,
    momentum: float | Tensor,
    dampening: float,
    nesterov: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return what `SGD_STEP` does, from other ops. Here the momentum may be a tensor."""
    if weight_decay:
        grad = grad + weight_decay * param
    if velocity is not None:
        velocity = ops.comparisons.where(
            step == 1, grad, momentum * velocity + (1 - dampening) * grad
        )
        grad = grad + momentum * velocity if nesterov else velocity
    return param - lr * grad, velocity


def moving_average(average: Tensor, value: Tensor, kept: float | Tensor) -> Tensor:
    """Return `average` moved towards `value`, with the share `kept` of what it was."""
    return kept * average + (1 - kept) * value


def _bias_correction(beta: float | Tensor, step: Tensor) -> Tensor:
    """Return `1 - beta**step`, of which float32 would lose five digits for a beta of 0.999."""
    if isinstance(beta, Tensor):
        return -ops.maths.expm1(step * beta.log())
    return -ops.maths.expm1(step * (math.log(beta) if beta else -math.inf))


def adam_direction(
    average: Tensor, square: Tensor, step: Tensor, beta1: float | Tensor, beta2: float, eps: float
) -> Tensor:
    """Return what Adam subtracts from a parameter at a learning rate of 1."""
    scale = (square / _bias_correction(beta2, step)).sqrt() + eps
    return average / _bias_correction(beta1, step) / scale


def adam(
    param: Tensor,
    grad: Tensor,
    average: Tensor,
    square: Tensor,
    lr: Tensor,
    step: Tensor,
    beta1: float | Tensor,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
    peak: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Return what `ADAM_STEP` does, from other ops. Here `beta1` may be a tensor.

    With `peak`, the largest square so far, it is AMSGrad, and the new peak is a fourth result.
    """
    if weight_decay and decoupled:
        param = param * (1 - lr * weight_decay)
    elif weight_decay:
        grad = grad + weight_decay * param
    moments = [moving_average(average, grad, beta1), moving_average(square, grad * grad, beta2)]
    if peak is not None:
        moments.append(ops.comparisons.maximum(peak, moments[1]))
    return param - lr * adam_direction(moments[0], moments[-1], step, beta1, beta2, eps), *moments


SGD_STEP = Op("sgd_step", lambda *args: _rule(*args[:-1]), None, sgd)
ADAM_STEP = Op("adam_step", lambda *args: _rule(*args[:-1]), None, adam)
