"""Scaled dot-product attention on tensors of any rank, with grouped heads."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.nn._dropout import dropout
from tenplug.ops import Tensor, arguments
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.rules import stretches


def additive(op: str, mask: Tensor, like: Tensor, attend: bool) -> Tensor:
    """Return a mask as numbers to add to the scores. In a bool one, `attend` lets a key through."""
    if arguments.tensor(op, mask, "a mask").dtype is bool_:
        zero = ops.creation.zeros((), dtype=like.dtype, device=like.device)
        return ops.comparisons.where(mask if attend else ~mask, zero, -math.inf)
    if not mask.dtype.floating:
        raise DTypeError(f"{op}: a mask must be bool or floating point, not {mask.dtype}.")
    return mask.to(like.dtype)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `softmax(scale * query @ key.mT + attn_mask) @ value`.

    The shapes are (..., L, E), (..., S, E) and (..., S, V), and `scale` defaults to 1 / sqrt(E).
    A bool mask is True where a query may attend. A query that may attend nowhere gives zeros.
    With `enable_gqa`, keys and values may have fewer heads (axis -3) than the query: each serves
    a group of neighbouring query heads, without being repeated in memory.
    """
    op = "scaled_dot_product_attention"
    q, k, v = (
        arguments.tensor(op, x, name).shape
        for name, x in {"query": query, "key": key, "value": value}.items()
    )
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2] or not q[-1]:
        raise ShapeError(
            f"{op}: query {q}, key {k} and value {v} are not (..., L, E), (..., S, E)"
            " and (..., S, V)."
        )
    grouped = enable_gqa and _has_groups(op, q, k, v)
    batch = ops.views.common_shape(
        op, q[:-2], *((*each[:-3], 1) if grouped else each[:-2] for each in (k, v))
    )
    scale = 1 / math.sqrt(q[-1]) if scale is None else arguments.number(op, "scale", scale)
    mask = None if attn_mask is None else additive(op, attn_mask, query, attend=True)
    if mask is not None and not stretches(mask.shape, scores := (*batch, q[-2], k[-2])):
        raise ShapeError(
            f"{op}: a mask of shape {mask.shape} does not fit scores of shape {scores}."
        )
    settings = arguments.number(op, "dropout_p", dropout_p, 0, 1), scale, bool(is_causal)
    if not grouped:
        return _attend(batch, query, key, value, mask, *settings)
    groups = math.lcm(k[-3], v[-3])
    query, key, value = (_in_groups(x, groups) for x in (query, key, value))
    mask = None if mask is None else _in_groups(mask, groups if mask.shape[-3:-2] > (1,) else 1)
    if q[-2] == 1 and not is_causal:
        # With one query per head, a group's heads can be the rows, which read each key just once.
        query, key, value = query[..., 0, :], key[..., 0, :, :], value[..., 0, :, :]
        mask = None if mask is None else mask[..., 0, :]
        out = _attend((*batch[:-1], groups), query, key, value, mask, *settings)
    else:
        out = _attend((*batch[:-1], groups, q[-3] // groups), query, key, value, mask, *settings)
    return out.reshape(*batch, q[-2], v[-1])


def _has_groups(op: str, q: Shape, k: Shape, v: Shape) -> bool:
    if min(len(q), len(k), len(v)) < 3:
        raise ShapeError(
            f"{op}: enable_gqa needs an axis of heads in query {q}, key {k} and value {v}."
        )
    if q[-3] == k[-3] == v[-3]:
        return False
    if 0 in (q[-3], k[-3], v[-3]) or q[-3] % k[-3] or q[-3] % v[-3]:
        raise ShapeError(
            f"{op}: {k[-3]} key heads and {v[-3]} value heads do not divide {q[-3]} query heads."
        )
    return True


def _in_groups(x: Tensor, groups: int) -> Tensor:
    """Return (..., heads, rows, columns) as (..., groups, heads in a group, rows, columns)."""
    *batch, heads, rows, columns = (1,) * (3 - x.ndim) + x.shape
    if heads < groups:  # Only where keys and values differ in their number of heads.
        x, heads = x.unsqueeze(-3).expand(*batch, heads, groups // heads, rows, columns), groups
    return x.reshape(*batch, groups, heads // groups, rows, columns)


def _attend(
    batch: Shape,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    scale: float,
    causal: bool,
) -> Tensor:
    """Return the attention of tensors whose leading axes broadcast to `batch`."""
    if (dropout_p or (mask is not None and mask.requires_grad)) and key.shape[-2]:
        weights, _ = ops.attention.weights(query, key, mask, scale, causal)
        return dropout(weights, dropout_p) @ value

    *outer, heads = batch or (1,)

    def four_axes(x: Tensor) -> Tensor:
        if len(batch) == 2 and x.shape[:-2] == batch:
            return x
        # Merging axes may copy, so the heads are stretched afterwards, and the op does the rest.
        last = (1, 1, 1, *x.shape)[-3:]
        merged = x.expand(*outer, *last).reshape(math.prod(outer), *last)
        return merged.expand(-1, heads, -1, -1)

    tensors = [None if x is None else four_axes(x) for x in (query, key, value, mask)]
    out = ops.attention.ATTENTION(*tensors, scale, causal)
    return out if len(batch) == 2 else out.reshape(*batch, *out.shape[2:])
