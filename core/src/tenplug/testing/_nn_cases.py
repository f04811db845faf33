"""The cases of the neural-network ops. Checking gradients is what exercises the backward ops."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn, optim
from tenplug.testing._case import Accuracy, Arg, Array, OpCase, Shape
from tenplug.testing._maths_cases import erf, unary

_ROWS: list[Shape] = [(1, 1), (5, 10), (2, 3, 67), (0, 4), (33, 700), (70_000, 3), (2, 10_007)]
_NORMED: list[Shape] = [(5, 10), (2, 3, 67), (0, 4), (33, 700), (2, 4099)]


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2)


def log_softmax(x: Array, axis: int = -1) -> Array:
    return np.asarray(x - np.logaddexp.reduce(x, axis, keepdims=True))


def _cross_entropy(logits: Array, target: Array) -> Array:
    return np.where(target == 2, 0, -log_softmax(logits)[np.arange(len(target)), target])


def _normalised(x: Array, axes: Shape, weight: Any = 1, bias: Any = 0) -> Array:
    spread = np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    return np.asarray((x - x.mean(axes, keepdims=True)) / spread * weight + bias)


def _batch_norm(x: Array, *affine: Array) -> Array:
    aligned = [vector.reshape(-1, *[1] * (x.ndim - 2)) for vector in affine]
    return _normalised(x, (0, *range(2, x.ndim)), *aligned)


def _attention(
    q: Array, k: Array, v: Array, mask: Array | None = None, causal: bool = False
) -> Array:
    allowed = (
        np.tri(q.shape[-2], k.shape[-2], dtype=bool) if causal else True if mask is None else mask
    )
    weights = np.exp(q @ k.mT / np.sqrt(q.shape[-1])) * allowed
    return np.asarray(weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v)


def _optimizer(
    name: str, make: Callable[..., optim.Optimizer], expected: Callable[..., Array]
) -> OpCase:
    def three_steps(start: tp.Tensor, *grads: tp.Tensor) -> tp.Tensor:
        param = nn.Parameter(start.clone() if 0 in start.stride() else start)
        optimizer = make([param], lr=0.1, weight_decay=0.2)
        for param.grad in grads:
            optimizer.step()
        return param

    # Adam divides by the size of the gradient, so that is kept away from zero.
    inputs = [[Arg(shape), *[Arg(shape, 1)] * 3] for shape in [(), (7,), (3, 67), (263, 257)]]
    about = "sgd_step" if name.startswith("sgd") else "adam_step"
    return OpCase(name, three_steps, expected, inputs, gradient=False, about=about)


def _sgd(
    param: Array, *grads: Array, momentum: float = 0, dampening: float = 0, nesterov: bool = False
) -> Array:
    velocity = None
    for grad in grads:
        grad = grad + 0.2 * param
        velocity = grad if velocity is None else momentum * velocity + (1 - dampening) * grad
        param = param - 0.1 * (grad + momentum * velocity if nesterov else velocity)
    return param


def _adam(param: Array, *grads: Array, decoupled: bool) -> Array:
    average = square = np.zeros_like(param)
    for step, grad in enumerate(grads, 1):
        param, grad = (param * (1 - 0.1 * 0.2), grad) if decoupled else (param, grad + 0.2 * param)
        average, square = 0.9 * average + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        param = param - 0.1 * average / (1 - 0.9**step) / (
            np.sqrt(square / (1 - 0.999**step)) + 1e-8
        )
    return param


def _heads(batch: Shape, queries: int, keys: int, width: int, values: int) -> Sequence[Arg]:
    return [
        Arg((*batch, *shape), -1, 1) for shape in ((queries, width), (keys, width), (keys, values))
    ]


_HEADS = [
    _heads((2, 3), 5, 7, 4, 6),
    _heads((), 1, 9, 16, 16),
    _heads((1, 2), 131, 150, 32, 8),
    _heads((2,), 9, 4, 3, 3),
    _heads((1, 2), 24, 24, 64, 64),
    _heads((1, 2), 1, 1031, 64, 64),
]
_SGD_OPTIONS: list[dict[str, Any]] = [
    {},
    {"momentum": 0.9, "dampening": 0.3},
    {"momentum": 0.9, "nesterov": True},
]

ACTIVATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "sigmoid": (F.sigmoid, _sigmoid),
    "silu": (F.silu, lambda x: x * _sigmoid(x)),
    "gelu": (F.gelu, lambda x: x * (1 + erf(x / np.sqrt(2))) / 2),
    "gelu_tanh": (partial(F.gelu, approximate="tanh"), _gelu_tanh),
}

CASES = [
    unary("relu", F.relu, lambda x: np.maximum(x, 0)),
    unary("leaky_relu", F.leaky_relu, lambda x: np.where(x > 0, x, x / 100)),
    *(unary(name, *pair, special=name == "sigmoid") for name, pair in ACTIVATIONS.items()),
    OpCase(
        "softmax", F.softmax, lambda x: np.exp(log_softmax(x)), [[Arg(s, -20, 20)] for s in _ROWS]
    ),
    OpCase(
        "softmax along 0",
        partial(F.softmax, dim=0),
        lambda x: np.exp(log_softmax(x, 0)),
        [[(5, 4, 3)]],
    ),
    OpCase("log_softmax", F.log_softmax, log_softmax, [[Arg(s, 90, 110)] for s in _ROWS]),
    OpCase(
        "cross_entropy",
        partial(F.cross_entropy, ignore_index=2, reduction="none"),
        _cross_entropy,
        [[s, Arg(s[:1], 0, s[1], tp.int64)] for s in _ROWS if len(s) == 2],
    ),
    OpCase(
        "layer_norm",
        lambda x, *affine: F.layer_norm(x, x.shape[-1], *affine),
        lambda x, *affine: _normalised(x, (-1,), *affine),
        [[s, s[-1:], s[-1:]][:count] for s, count in itertools.product(_NORMED, (1, 2, 3))],
    ),
    OpCase(
        "rms_norm",
        lambda x, weight=None: F.rms_norm(x, x.shape[-1], weight, 1e-5),
        lambda x, weight=1: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight,
        [[s, s[-1:]][:count] for s, count in itertools.product([(9,), *_NORMED], (1, 2))],
    ),
    OpCase(
        "batch_norm",
        lambda x, weight=None, bias=None: F.batch_norm(x, None, None, weight, bias, training=True),
        _batch_norm,
        [
            [s, s[1:2], s[1:2]][:count]
            for s, count in itertools.product(
                [(9, 35), (4, 3, 19), (3, 18, 5, 4), (16, 8, 17, 17)], (1, 3)
            )
        ],
    ),
    OpCase(
        "linear",
        F.linear,
        lambda x, w, b=0: x @ w.T + b,
        [
            [(5, 7), (3, 7), (3,)],
            [(2, 3, 67), (35, 67)],
            [(130,), (70, 130), (70,)],
            [(97, 300), (131, 300), (131,)],
        ],
    ),
    OpCase(
        "linear in full precision",
        F.linear,
        lambda x, w: x @ w.T,
        [[(32, 512), (24, 512)]],
        accuracy=Accuracy.ACCUMULATED,
    ),
    OpCase(
        "embedding",
        F.embedding,
        lambda i, w: w[i],
        [
            [Arg((4, 9), 0, 7, tp.int64), (7, 33)],
            [Arg((0,), 0, 7, tp.int32), (7, 3)],
            [Arg((4099,), 0, 67, tp.int64), (67, 5)],
        ],
    ),
    OpCase("attention", F.scaled_dot_product_attention, _attention, _HEADS),
    OpCase(
        "causal attention",
        partial(F.scaled_dot_product_attention, is_causal=True),
        partial(_attention, causal=True),
        _HEADS,
        about="attention",
    ),
    OpCase(
        "masked attention",
        F.scaled_dot_product_attention,
        _attention,
        [
            [*_heads((2, 3), 9, 2, 4, 6), Arg((2, 1, 9, 2), dtype=tp.bool)],
            [*_heads((2,), 70, 131, 8, 8), Arg((131,), dtype=tp.bool)],
        ],
        about="attention",
    ),
    OpCase(
        "attention with grouped heads",
        partial(F.scaled_dot_product_attention, enable_gqa=True),
        lambda q, k, v: _attention(q, k.repeat(3, -3), v.repeat(3, -3)),
        [
            [_heads((2, 6), queries, 7, 4, 5)[0], *_heads((2, 2), queries, 7, 4, 5)[1:]]
            for queries in (1, 9)
        ],
    ),
    *(
        _optimizer(f"sgd {options}", partial(optim.SGD, **options), partial(_sgd, **options))
        for options in _SGD_OPTIONS
    ),
    _optimizer("adam", optim.Adam, partial(_adam, decoupled=False)),
    _optimizer("adamw", optim.AdamW, partial(_adam, decoupled=True)),
]
