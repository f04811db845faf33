"""Limiting gradients before a step, without reading anything on the host."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tenplug import ops
from tenplug.ops import arguments
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.rules import statistics_dtype
from tenplug.tensor.tensor import Tensor


def _grads(op: str, parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    # A tied weight that is listed twice must still count, and shrink, once.
    distinct = dict.fromkeys(arguments.tensor(op, x, "each parameter") for x in given)
    return [x.grad for x in distinct if x.grad is not None and x.size]


def norm(x: Tensor, order: float = 2.0) -> Tensor:
    """Return a norm of all elements, in float32 at least."""
    x = x.to(statistics_dtype(x.dtype))
    if order == 2:
        return (x * x).sum().sqrt()
    if order == math.inf:
        return ops.reductions.max(abs(x))
    return abs(x).sum() if order == 1 else (abs(x) ** order).sum() ** (1 / order)


@no_grad
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients in place so that, as one vector, their norm is at most `max_norm`.

    Return the norm that they had, as a 0-d tensor. `norm_type` is a positive number or "inf".
    Only `error_if_nonfinite` waits for the device; it raises before any gradient changes.
    """
    op = "clip_grad_norm_"
    limit = arguments.number(op, "max_norm", max_norm, 0)
    order = math.inf if norm_type == "inf" else arguments.number(op, "norm_type", norm_type)
    if order <= 0:
        raise ValueError(f"{op}: norm_type must be positive, not {norm_type!r}.")
    grads = _grads(op, parameters)
    if not grads:
        return ops.creation.zeros(())
    total = norm(ops.joining.stack([norm(g, order).to(grads[0].device) for g in grads]), order)
    if error_if_nonfinite and not ops.comparisons.isfinite(total):
        raise RuntimeError(
            f"{op}: the norm of the gradients is {total.item()}, so none is clipped."
        )
    factor = ops.comparisons.minimum(limit / (total + 1e-6), 1.0)
    for grad in grads:
        grad *= factor.to(grad.device)
    return total


@no_grad
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of the gradients, in place, to [-clip_value, clip_value]."""
    limit = arguments.number("clip_grad_value_", "clip_value", clip_value, 0)
    for grad in _grads("clip_grad_value_", parameters):
        grad.copy_(ops.comparisons.clip(grad, -limit, limit))
