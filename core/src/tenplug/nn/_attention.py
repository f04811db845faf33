"""Attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn import init
from tenplug.nn._dropout import dropout
from tenplug.nn._linear import Linear
from tenplug.nn._module import Module, shown
from tenplug.nn._parameter import Parameter
from tenplug.ops import Tensor, arguments
from tenplug.ops.matmul import linear
from tenplug.plugin import DType
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.rules import stretches


def additive(op: str, mask: Tensor, like: Tensor, attend: bool) -> Tensor:
    """Return a mask as numbers to add to the scores. In a bool one, `attend` lets a key through."""
    if arguments.tensor(op, mask, "a mask").dtype is bool_:
        zero = ops.creation.zeros((), dtype=like.dtype, device=like.device)
        return ops.comparisons.where(mask, *((zero, -math.inf) if attend else (-math.inf, zero)))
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


class MultiheadAttention(Module):
    """Attention in several heads, between a projection in and one out.

    Inputs are (L, N, E), or (N, L, E) with `batch_first`, or (L, E). Unlike in
    `scaled_dot_product_attention`, True in a bool mask hides a key.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        name = "MultiheadAttention"
        if 0 in arguments.shape(name, (embed_dim, num_heads)) or embed_dim % num_heads:
            raise ValueError(f"{name}: {num_heads} heads do not divide a width of {embed_dim}.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first = (
            arguments.number(name, "dropout", dropout, 0, 1),
            batch_first,
        )
        weight = ops.creation.empty((3 * embed_dim, embed_dim), dtype=dtype, device=device)
        self.in_proj_weight = Parameter(init.xavier_uniform_(weight))
        self.in_proj_bias = Parameter(ops.creation.zeros_like(weight[:, 0])) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the result and, if `need_weights`, the weights, which the fused kernel skips."""
        shapes = [
            arguments.tensor("MultiheadAttention", x, "an input").shape for x in (query, key, value)
        ]
        alike = query.ndim == key.ndim in (2, 3) and key.shape == value.shape
        if not (alike and query.shape[-1] == key.shape[-1] == self.embed_dim):
            raise ShapeError(
                f"MultiheadAttention: query, key and value of shapes {shapes} do not fit each"
                f" other and a width of {self.embed_dim}."
            )
        q, k, v = map(self._heads, self._projected(query, key, value))
        mask = self._mask(q, k, attn_mask, key_padding_mask)
        p, weights = self.dropout if self.training else 0.0, None
        causal = is_causal and attn_mask is None  # Beside a mask, it is only a hint.
        if need_weights:
            weights = dropout(ops.attention.weights(q, k, mask, self.head_dim**-0.5, causal)[0], p)
            out = weights @ v
            weights = weights.mean(-3) if average_attn_weights else weights
        else:
            out = scaled_dot_product_attention(q, k, v, mask, p, causal)
        out = (
            out.transpose(-3, -2) if self.batch_first or out.ndim == 3 else out.permute(2, 0, 1, 3)
        )
        return self.out_proj(out.flatten(-2)), weights

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        if query is key is value:
            return linear(query, self.in_proj_weight, self.in_proj_bias).chunk(3, -1)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(linear, (query, key, value), self.in_proj_weight.chunk(3), biases))

    def _heads(self, x: Tensor) -> Tensor:
        """Return a projection as (N, heads, L, head_dim), without N if it has no batch."""
        x = x.reshape(*x.shape[:-1], self.num_heads, self.head_dim)
        return x.transpose(-3, -2) if self.batch_first or x.ndim == 3 else x.permute(1, 2, 0, 3)

    def _mask(
        self, q: Tensor, k: Tensor, attn_mask: Tensor | None, padding: Tensor | None
    ) -> Tensor | None:
        name, mask = "MultiheadAttention", None
        batch, scores = q.shape[:-3], (q.shape[-2], k.shape[-2])
        if k.shape[:-3] != batch:
            raise ShapeError(
                f"{name}: the query has a batch of {batch}, but the key {k.shape[:-3]}."
            )
        if attn_mask is not None:
            mask = additive(name, attn_mask, q, attend=False)
            per_head = (math.prod(q.shape[:-2]), *scores)
            if mask.shape not in (scores, per_head):
                raise ShapeError(
                    f"{name}: attn_mask has shape {mask.shape}, not {scores} or {per_head}."
                )
            mask = mask if mask.ndim == 2 else mask.reshape(*q.shape[:-2], *scores)
        if padding is not None:
            padding = additive(name, padding, q, attend=False)
            if padding.shape != (wanted := (*batch, scores[1])):
                raise ShapeError(
                    f"{name}: key_padding_mask has shape {padding.shape}, not {wanted}."
                )
            padding = padding[..., None, None, :]
            mask = padding if mask is None else mask + padding
        return mask

    def extra_repr(self) -> str:
        return shown(self, "embed_dim", "num_heads", "dropout", "batch_first")
