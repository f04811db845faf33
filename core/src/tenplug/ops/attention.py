"""Scaled dot-product attention on (batch, heads, length, width) tensors."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.tensor.grad_mode import Scope
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, cast_to, common_floating, promote, statistics_dtype
from tenplug.tensor.tensor import Tensor


def weights(
    query: Tensor, key: Tensor, mask: Tensor | None, scale: float, causal: bool
) -> tuple[Tensor, Tensor]:
    """Return the attention weights and their logsumexp. A wholly masked row gets zeros."""
    where = ops.comparisons.where
    dtype = promote(query.dtype, key.dtype)
    wide = statistics_dtype(dtype)  # Scores overflow half precision long before weights do.
    with Scope("autocast", None):
        scores = (query.to(wide) * scale) @ key.mT.to(wide)
    if mask is not None:
        scores = scores + mask
    if causal:
        scores = where(ops.creation.diagonals(scores.shape, scores.device) <= 0, scores, -math.inf)
    peak = ops.reductions.max(scores.detach(), -1, keepdims=True)
    blind = peak == -math.inf
    powers = (scores - where(blind, 0, peak)).exp()
    total = where(blind, 1, powers.sum(-1, True))
    return (powers / total).to(dtype), where(blind, math.inf, peak + total.log())[..., 0]


def _inputs(query: Type, key: Type, value: Type, mask: Type | None) -> list[Type | None]:
    dtype = common_floating(query=query, key=key, value=value)
    scores = Type((*query.shape[:-1], key.shape[-2]), dtype)
    return [*cast_to(dtype, query, key, value), mask and scores]


def _rule(query: Type, key: Type, value: Type, mask: Type | None, causal: bool) -> Typing:
    dtype, rows = common_floating(query=query, key=key, value=value), query.shape[:-1]
    outputs = [Type((*rows, value.shape[-1]), dtype), Type(rows, statistics_dtype(dtype))]
    return Typing(_inputs(query, key, value, mask), outputs)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float, causal: bool
) -> tuple[Tensor, Tensor]:
    attended, logsumexp = weights(query, key, mask, scale, causal)
    return attended @ value, logsumexp


def _backward_rule(
    grad: Type,
    query: Type,
    key: Type,
    value: Type,
    mask: Type | None,
    out: Type,
    logsumexp: Type,
    causal: bool,
) -> Typing:
    inputs = _inputs(query, key, value, mask)
    return Typing([grad, *inputs, out, logsumexp], inputs[:3])


def _backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    out: Tensor,
    logsumexp: Tensor,
    scale: float,
    causal: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    attended, _ = weights(query, key, mask, scale, causal)
    scores = ops.softmax.SOFTMAX_BACKWARD(grad @ value.mT, attended) * scale
    return scores @ key, scores.mT @ query, attended.mT @ grad


def _gradient(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    out: Tensor,
    logsumexp: Tensor,
    scale: float,
    causal: bool,
) -> list[Tensor | None]:
    return [*_BACKWARD.apply(grad, query, key, value, mask, out, logsumexp, scale, causal), None]


_BACKWARD = Op("attention_backward", _backward_rule, None, _backward)
ATTENTION = Op("attention", _rule, _gradient, _attention)
"""It gives the mask no gradient: use `weights` for a mask that needs one."""
