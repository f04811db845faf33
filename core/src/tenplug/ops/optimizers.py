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


def _sgd(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor | None,
    lr: Tensor,
    step: Tensor,
    weight_decay: float,
    momentum: float,
    dampening: float,
    nesterov: bool,
) -> tuple[Tensor, Tensor | None]:
    if weight_decay:
        grad = grad + weight_decay * param
    if velocity is not None:
        velocity = ops.comparisons.where(
            step == 1, grad, momentum * velocity + (1 - dampening) * grad
        )
        grad = grad + momentum * velocity if nesterov else velocity
    return param - lr * grad, velocity


def _bias_correction(beta: float, step: Tensor) -> Tensor:
    """Return `1 - beta**step`, of which float32 would lose five digits for a beta of 0.999."""
    return -ops.maths.expm1(step * (math.log(beta) if beta else -math.inf))


def _adam(
    param: Tensor,
    grad: Tensor,
    average: Tensor,
    square: Tensor,
    lr: Tensor,
    step: Tensor,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    decoupled: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    if weight_decay and decoupled:
        param = param * (1 - lr * weight_decay)
    elif weight_decay:
        grad = grad + weight_decay * param
    average = beta1 * average + (1 - beta1) * grad
    square = beta2 * square + (1 - beta2) * grad * grad
    scale = (square / _bias_correction(beta2, step)).sqrt() + eps
    return param - lr / _bias_correction(beta1, step) * average / scale, average, square


SGD_STEP = Op("sgd_step", lambda *args: _rule(*args[:-1]), None, _sgd)
ADAM_STEP = Op("adam_step", lambda *args: _rule(*args[:-1]), None, _adam)
