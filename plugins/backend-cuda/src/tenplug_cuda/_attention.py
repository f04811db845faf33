"""Attention: by kernels/decoding.cuh for a few queries, and by cuDNN for more."""

from __future__ import annotations

import math

from tenplug.plugin import Call, Prepared
from tenplug_cuda import _cudnn
from tenplug_cuda._nest import counter, divisor, nest, power_of_two
from tenplug_cuda._recipe import THREADS, Recipe, ceil_div, widened

_MOST_QUERIES = 8
"""The decoding kernel reads the keys and values once for each query."""


def attention(call: Call) -> Prepared | None:
    if call.specs[0].shape[2] <= _MOST_QUERIES:
        return _decode(call)
    return _cudnn.PREPARE["attention"](call)


def _decode(call: Call) -> Prepared:
    recipe = Recipe(call)
    query, key, value = recipe.views[:3]
    mask = recipe.inputs[3]
    out, logsumexp = map(recipe.lay_out, recipe.views[-2:])
    mask_strides = mask.strides if mask else (0, 0, 0, 0)
    heads = [(*x.strides[:2], 0) for x in (key, value)]
    strides = query.strides[:3], *heads, mask_strides[:3], counter(3, 2), logsumexp.strides
    queries = nest(logsumexp.shape, strides, lead=5)

    (keys, depth), width, wide = key.shape[2:], out.shape[3], widened(out.dtype)
    chunks = ceil_div(keys, THREADS)
    partial = [
        recipe.temporary(wide, (queries.count, chunks, size)).at if chunks > 1 else None
        for size in (2, width)
    ]
    attended = width, out.at, logsumexp.at
    recipe.kernel(
        f"AttendChunks<{queries.type}, {out.dtype}>",
        queries.count * chunks,
        (queries.fields, divisor(chunks), keys, depth, int(call.attrs["causal"])),
        power_of_two(width),
        (query.strides[3], key.strides[2:], value.strides[2:], mask_strides[3]),
        (recipe.scalars, query.at, key.at, value.at, mask and mask.at, partial, attended),
    )
    if chunks > 1:
        count = math.prod(out.shape)
        fields = count, divisor(width), chunks, partial, attended
        recipe.each(f"JoinChunks<{out.dtype}>", count, fields)
    return recipe.finish()
