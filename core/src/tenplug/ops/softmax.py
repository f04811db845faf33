"""Softmax, its logarithm, and cross-entropy."""

from __future__ import annotations

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin import DType
from tenplug.tensor.op import Op
from tenplug.tensor.rules import (
    Type,
    Typing,
    as_indices,
    axis_of,
    cast_to,
    common_dtype,
    common_floating,
    floating,
)
from tenplug.tensor.spelling import either_axis
from tenplug.tensor.tensor import Tensor


def _rows_rule(*types: Type) -> Typing:
    dtype = floating(common_dtype(*types))
    return Typing(cast_to(dtype, *types), [Type(types[0].shape, dtype)])


def _shifted(x: Tensor) -> Tensor:
    return x - ops.reductions.max(x.detach(), -1, keepdims=True)


def _softmax(x: Tensor) -> Tensor:
    weights = _shifted(x).exp()
    return weights / weights.sum(-1, True)


def _log_softmax(x: Tensor) -> Tensor:
    shifted = _shifted(x)
    return shifted - shifted.exp().sum(-1, True).log()


SOFTMAX_BACKWARD = Op(
    "softmax_backward",
    _rows_rule,
    None,
    lambda grad, out: out * (grad - (grad * out).sum(-1, True)),
)
_SOFTMAX = Op("softmax", _rows_rule, lambda grad, out: SOFTMAX_BACKWARD(grad, out), _softmax)

_LOG_SOFTMAX_BACKWARD = Op(
    "log_softmax_backward",
    _rows_rule,
    None,
    lambda grad, out: grad - out.exp() * grad.sum(-1, True),
)
_LOG_SOFTMAX = Op(
    "log_softmax", _rows_rule, lambda grad, out: _LOG_SOFTMAX_BACKWARD(grad, out), _log_softmax
)


def _along(op: Op, x: Tensor, dim: int, axis: int | None, dtype: DType | None) -> Tensor:
    if not arguments.tensor(op.name, x).shape:
        return _along(op, x[None], dim, axis, dtype)[0]
    if dtype is not None:
        x = x.to(arguments.dtype(op.name, dtype, dtype))
    position = axis_of(op.name, either_axis(op.name, dim, axis, default=-1), x.ndim)
    return (
        op(x) if position == x.ndim - 1 else op(x.transpose(position, -1)).transpose(position, -1)
    )


def softmax(
    input: Tensor, dim: int = -1, *, dtype: DType | None = None, axis: int | None = None
) -> Tensor:
    """Return `exp(input)` scaled to sum to 1 along `dim`. The input is first cast to `dtype`."""
    return _along(_SOFTMAX, input, dim, axis, dtype)


def log_softmax(
    input: Tensor, dim: int = -1, *, dtype: DType | None = None, axis: int | None = None
) -> Tensor:
    """Return the logarithm of `softmax`, without its underflow."""
    return _along(_LOG_SOFTMAX, input, dim, axis, dtype)


def _cross_entropy_rule(logits: Type, target: Type, ignore_index: int) -> Typing:
    dtype = common_floating(input=logits)
    return Typing([logits, as_indices("the target", target)], [Type(target.shape, dtype)])


def _cross_entropy(logits: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    ignored, where = target == ignore_index, ops.comparisons.where
    index = where(ignored, 0, target)[:, None]
    return where(
        ignored,
        0,
        0 - ops.gathering.GATHER(_LOG_SOFTMAX(logits), index, 1, False, "cross_entropy")[:, 0],
    )


def _cross_entropy_backward(
    grad: Tensor, logits: Tensor, target: Tensor, ignore_index: int
) -> Tensor:
    one_hot = target[:, None] == ops.creation.iota(logits.shape[1], logits.device)
    rows = grad[:, None] * (_SOFTMAX(logits) - one_hot)
    return ops.comparisons.where((target == ignore_index)[:, None], 0, rows)


_CROSS_ENTROPY_BACKWARD = Op(
    "cross_entropy_backward",
    lambda grad, logits, target, ignore_index: Typing(
        [grad, logits, as_indices("the target", target)], [logits]
    ),
    None,
    _cross_entropy_backward,
)
CROSS_ENTROPY = Op(
    "cross_entropy",
    _cross_entropy_rule,
    (
        lambda grad, logits, target, ignore_index: _CROSS_ENTROPY_BACKWARD(
            grad, logits, target, ignore_index
        ),
        None,
    ),
    _cross_entropy,
)
