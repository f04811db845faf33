"""Attention in several heads, with its projections."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn import init
from tenplug.nn._attention import additive, scaled_dot_product_attention
from tenplug.nn._dropout import dropout
from tenplug.nn._linear import Linear, blank
from tenplug.nn._module import Module, shown
from tenplug.nn._parameter import Parameter
from tenplug.ops import Tensor, arguments
from tenplug.ops.matmul import linear
from tenplug.ops.padding import pad
from tenplug.plugin import DType
from tenplug.plugin._errors import ShapeError


class MultiheadAttention(Module):
    """Attention in several heads, between a projection in and one out.

    Inputs are (L, N, E), or (N, L, E) with `batch_first`, or (L, E). Unlike in
    `scaled_dot_product_attention`, True in a bool mask hides a key. Keys and values may have
    their own widths, `kdim` and `vdim`. `add_bias_kv` appends a learnt key and value that every
    query sees, and `add_zero_attn` a pair of zeros.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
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
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.add_zero_attn = add_zero_attn

        def make(wanted: bool, *shape: int) -> Parameter | None:
            return blank(arguments.shape(name, shape), device, dtype) if wanted else None

        joint = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = make(joint, 3 * embed_dim, embed_dim)
        self.q_proj_weight = make(not joint, embed_dim, embed_dim)
        self.k_proj_weight = make(not joint, embed_dim, self.kdim)
        self.v_proj_weight = make(not joint, embed_dim, self.vdim)
        self.in_proj_bias = make(bias, 3 * embed_dim)
        self.bias_k, self.bias_v = (make(add_bias_kv, 1, 1, embed_dim) for _ in range(2))
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        for fill, parameters in {
            init.xavier_uniform_: (self.in_proj_weight, *self._separate_weights()),
            init.xavier_normal_: (self.bias_k, self.bias_v),
            init.zeros_: (self.in_proj_bias, self.out_proj.bias),
        }.items():
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def _separate_weights(self) -> Sequence[Any]:
        return self.q_proj_weight, self.k_proj_weight, self.v_proj_weight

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
        alike = query.ndim == key.ndim in (2, 3) and key.shape[:-1] == value.shape[:-1]
        widths = [self.embed_dim, self.kdim, self.vdim]
        if not alike or [shape[-1] for shape in shapes] != widths:
            raise ShapeError(
                f"MultiheadAttention: query, key and value of shapes {shapes} do not fit each"
                f" other and the widths {widths}."
            )
        q, k, v = map(self._heads, self._projected(query, key, value))
        mask = self._mask(q, k, attn_mask, key_padding_mask)
        p, weights = self.dropout if self.training else 0.0, None
        causal = is_causal and attn_mask is None  # Beside a mask, it is only a hint.
        if self.bias_k is not None or self.add_zero_attn:
            if causal:  # The kernel's own causal mask would hide the appended keys.
                future = ops.creation.diagonals((q.shape[-2], k.shape[-2]), q.device) > 0
                mask, causal = self._mask(q, k, future, key_padding_mask), False
            length, k, v = k.shape[-2], self._longer(k, self.bias_k), self._longer(v, self.bias_v)
            mask = None if mask is None else pad(mask, (0, k.shape[-2] - length))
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
        joint = self.in_proj_weight
        if joint is not None and query is key is value:
            return linear(query, joint, self.in_proj_bias).chunk(3, -1)
        weights = self._separate_weights() if joint is None else joint.chunk(3)
        biases = [None] * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return list(map(linear, (query, key, value), weights, biases))

    def _longer(self, x: Tensor, learnt: Tensor | None) -> Tensor:
        """Return the heads of keys or values with the learnt one, then zeros, appended."""
        if learnt is not None:
            row = learnt.reshape(self.num_heads, 1, self.head_dim).to(x.dtype)
            x = ops.joining.concat([x, row.expand(*x.shape[:-2], 1, -1)], -2)
        return pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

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
