"""Which function prepares each op. An op that a later core adds is decomposed, not claimed."""

from __future__ import annotations

from collections.abc import Callable

from tenplug.plugin import Prepare
from tenplug_cuda import (
    _attention,
    _cudnn,
    _elementwise,
    _indexing,
    _norms,
    _optimizers,
    _pooling,
    _products,
    _reductions,
    _softmax,
    _sorting,
)
from tenplug_cuda._recipe import following, is_half

ELEMENTWISE = (
    *("negative", "abs", "sign", "copysign", "floor", "ceil", "trunc", "round"),
    *("where", "clip", "maximum", "minimum", "sqrt", "rsqrt", "hypot", "erf"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "pow"),
    *("equal", "not_equal", "less", "less_equal"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift"),
)

ACTIVATIONS = (
    *("sigmoid", "relu", "silu", "gelu", "gelu_tanh"),
    *("relu_backward", "silu_backward", "gelu_backward", "gelu_tanh_backward"),
)


def _without_half(prepare: Prepare) -> Prepare:
    return lambda call: None if is_half(call.specs[0].dtype) else prepare(call)


def _floats_only(prepare: Prepare) -> Prepare:
    return lambda call: prepare(call) if call.specs[0].dtype.floating else None


def _with_backward(prepare: Prepare, *ops: str) -> dict[str, Prepare]:
    return {op + suffix: prepare for op in ops for suffix in ("", "_backward")}


ARRAY_OPS: dict[str, Prepare] = {
    "fill": _elementwise.fill,
    "iota": _elementwise.iota,
    **dict.fromkeys(("random_bits", "random_uniform"), _elementwise.random),
    **dict.fromkeys(("copy", "cast"), _elementwise.convert),
    "concat": _elementwise.concat,
    **dict.fromkeys(ELEMENTWISE, _elementwise.elementwise),
    "nextafter": _without_half(_elementwise.elementwise),
    **dict.fromkeys(("sum", "prod", "max", "min"), _reductions.fold),
    **dict.fromkeys(("argmax", "argmin"), _reductions.locate),
    **dict.fromkeys(("cumulative_sum", "cumulative_prod"), _reductions.cumulative),
    **dict.fromkeys(("argsort", "argtopk"), _sorting.argsort),
    "searchsorted": _sorting.searchsorted,
    "gather": _indexing.gather,
    **dict.fromkeys(("scatter", "scatter_add"), _indexing.scatter),
    "matmul": following(_products.matmul),
}

JOINED: dict[str, Callable[..., None]] = {
    "cross_entropy": _softmax.cross_entropy,
    "cross_entropy_backward": _softmax.cross_entropy,
    "layer_norm": _norms.layer_norm,
    "layer_norm_backward": _norms.layer_norm_backward,
    "rms_norm": _norms.layer_norm,
    "rms_norm_backward": _norms.layer_norm_backward,
    "batch_norm": _norms.batch_norm,
    "batch_norm_backward": _norms.batch_norm_backward,
}
"""The ops that a graph may fuse with their neighbours, and what adds the steps of each."""

_NN_OPS: dict[str, Prepare] = {
    **dict.fromkeys(ACTIVATIONS, _elementwise.elementwise),
    **_with_backward(following(_softmax.softmax), "softmax", "log_softmax"),
    **{op: following(add_steps) for op, add_steps in JOINED.items()},
    "linear": following(_products.linear),
    "embedding": _indexing.embedding,
    "embedding_backward": _indexing.embedding_backward,
    **_cudnn.PREPARE,
    "attention": _attention.attention,
    "max_pool2d": _pooling.max_pool,
    "max_pool2d_backward": _pooling.max_pool_backward,
    **_with_backward(_pooling.sum_pool, "sum_pool2d"),
    **dict.fromkeys(("sgd_step", "adam_step"), _optimizers.step),
}

NN_OPS = {op: _floats_only(prepare) for op, prepare in _NN_OPS.items()}
