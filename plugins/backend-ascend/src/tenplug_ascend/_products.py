"""Matrix products and attention."""

from __future__ import annotations

import math
from typing import Any

from tenplug_ascend._copies import clone, reshape, store
from tenplug_ascend._dtypes import BOOL, FLOAT32, INT64
from tenplug_ascend._recipe import Number, Recipe, require
from tenplug_ascend._views import View

KEEP_DTYPE = 0
_USE_HF32 = 3
_MOST_MATMUL_AXES = 6

_STATISTIC_COPIES = 8
"""Attention keeps each statistic of a row this many times over."""


def cube_math(r: Recipe, x: View) -> int:
    """Return the `cubeMathType`. HF32 is at least as precise as TF32."""
    return _USE_HF32 if r.modes.tf32 and x.dtype is FLOAT32 else KEEP_DTYPE


def matmul(r: Recipe, a: View, b: View, out: View) -> None:
    if out.rank > _MOST_MATMUL_AXES:
        a, b, out = (reshape(r, x, math.prod(x.shape[:-2]), *x.shape[-2:]) for x in (a, b, out))
    batch = range(out.rank - 2)
    b = b.unexpanded(batch)
    a = a.unexpanded(axis for axis in batch if b.shape[axis] > 1)
    r.call("Matmul", a, b, out, cube_math(r, a))


def linear(r: Recipe, x: View, weight: View, bias: View | None, out: View) -> None:
    if bias is None:
        r.call("Matmul", x, weight.permuted((1, 0)), out, cube_math(r, x))
    else:
        r.call("Addmm", bias, x, weight.permuted((1, 0)), 1, 1, out, cube_math(r, x))


def _settings(r: Recipe, query: View, value: View, mask: View | None) -> dict[str, Any]:
    """Return the arguments that attention and its gradient share."""
    # An additive mask can blank a row, and what CANN gives then is not defined.
    require(mask is None)
    (batch, heads, length, width), keys = query.shape, value.shape[2]
    require(width == value.shape[3] and width <= 512)
    require(batch <= 2_000_000 and heads <= 256 and max(length, keys) <= 1_000_000)
    hidden, everything = None, 2**31 - 1
    if r.attrs["causal"]:
        rows, columns = (r.new("Arange", (n,), INT64, 0, n, 1) for n in (length, keys))
        hidden = r.map("LtTensor", rows.reshaped(length, 1), columns, dtype=BOOL)
    return {
        "attenMaskOptional": hidden,
        "keepProb": 1.0,
        "preTokens": everything,
        "nextTokens": 0 if hidden else everything,
        "headNum": heads,
        "inputLayout": "BNSD",
        "innerPrecise": 0,
        "sparseMode": 0,
    }


def attention(
    r: Recipe,
    query: View,
    key: View,
    value: View,
    mask: View | None,
    scale: Number,
    out: View,
    logsumexp: View,
) -> None:
    peak, total = (r.empty((*logsumexp.shape, _STATISTIC_COPIES), FLOAT32) for _ in range(2))
    r.call(
        "FlashAttentionScore",
        query,
        key,
        value,
        scaleValue=scale,
        softmaxMaxOut=peak,
        softmaxSumOut=total,
        softmaxOutOut=r.empty((0,), out.dtype),
        attentionOutOut=out,
        **_settings(r, query, value, mask),
    )
    peak, total = (x.narrowed(3, 0, 1) for x in (peak, total))
    store(r, r.map("Add", peak, r.map("Log", total), 1), logsumexp)


def attention_backward(
    r: Recipe,
    grad: View,
    query: View,
    key: View,
    value: View,
    mask: View | None,
    out: View,
    logsumexp: View,
    scale: Number,
    *gradients: View,
) -> None:
    settings = _settings(r, query, value, mask)
    # The weights are exp(score - max) / sum, so the logsumexp and 1 serve as those two.
    shape = (*logsumexp.shape, _STATISTIC_COPIES)
    peak = clone(r, logsumexp._replace(shape=shape, strides=(*logsumexp.strides, 0)))
    r.call(
        "FlashAttentionScoreGrad",
        query,
        key,
        value,
        grad,
        softmaxMaxOptional=peak,
        softmaxSumOptional=r.full(shape, 1.0, FLOAT32),
        attentionInOptional=out,
        scaleValue=scale,
        dpseOut=r.empty((0,), out.dtype),
        **dict(zip(("dqOut", "dkOut", "dvOut"), gradients, strict=True)),
        **settings,
    )
