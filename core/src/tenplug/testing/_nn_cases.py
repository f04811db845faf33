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
from tenplug.testing._case import Arg, Array, Case, Shape
from tenplug.testing._maths_cases import erf, unary

_ROWS: list[Shape] = [(1, 1), (5, 10), (2, 3, 67), (0, 4), (33, 700), (70_000, 3)]


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2)


def _log_softmax(x: Array, axis: int = -1) -> Array:
    return np.asarray(x - np.logaddexp.reduce(x, axis, keepdims=True))


def _cross_entropy(logits: Array, target: Array) -> Array:
    return np.where(target == 2, 0, -_log_softmax(logits)[np.arange(len(target)), target])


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


def _windows(
    x: Array, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape, fill: float = 0
) -> Array:
    """Return (N, C, rows, columns, *kernel)."""
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding, strict=True)], constant_values=fill)
    reach = [gap * (size - 1) + 1 for gap, size in zip(dilation, kernel, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
    return np.asarray(every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]])


def _conv(
    x: Shape,
    weight: Shape,
    stride: Shape = (1, 1),
    padding: Shape = (0, 0),
    dilation: Shape = (1, 1),
    bias: bool = True,
) -> Case:
    groups = x[1] // weight[1]

    def expected(x: Array, w: Array, b: Array | None = None) -> Array:
        windows = _windows(x, w.shape[2:], stride, padding, dilation)
        pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
        out = np.concat([np.einsum("nchwij,ocij->nohw", *pair, optimize=True) for pair in pairs], 1)
        return out if b is None else out + b[:, None, None]

    function = partial(F.conv2d, stride=stride, padding=padding, dilation=dilation, groups=groups)
    name = f"conv2d of {x} by {weight}, stride {stride}, padding {padding}, dilation {dilation}"
    return Case(name, function, expected, [[x, weight, weight[:1]][: 2 + bias]])


def _conv_transpose(x: Shape, weight: Shape, stride: Shape, dilation: Shape, extra: Shape) -> Case:
    """A backward kernel as a layer: it must also write the edge that no window reaches."""

    def expected(x: Array, w: Array) -> Array:
        axes = list(zip(x.shape[2:], w.shape[2:], stride, dilation, extra, strict=True))
        sizes = [(n - 1) * step + gap * (k - 1) + 1 + more for n, k, step, gap, more in axes]
        out = np.zeros((len(x), w.shape[1], *sizes))
        for i, j in np.ndindex(w.shape[2:]):
            tap = out[:, :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
            tap[:, :, : x.shape[2], : x.shape[3]] += np.einsum("nchw,co->nohw", x, w[:, :, i, j])
        return out

    function = partial(F.conv_transpose2d, stride=stride, output_padding=extra, dilation=dilation)
    name = f"conv_transpose2d of {x} by {weight}, stride {stride}, dilation {dilation}"
    return Case(name, function, expected, [[x, weight]])


def _pools(kernel: Shape, stride: Shape, padding: Shape, dilation: Shape) -> list[Case]:
    inputs, label = (
        [[Arg((2, 3, 9, 8))], [Arg((1, 35, 6, 7))]],
        f"{kernel}, stride {stride}, padding {padding}",
    )
    return [
        Case(
            f"max_pool2d {label}",
            lambda x: F.max_pool2d(x, kernel, stride, padding, dilation),
            lambda x: _windows(x, kernel, stride, padding, dilation, -np.inf).max((4, 5)),
            inputs,
            special=True,
        ),
        Case(
            f"avg_pool2d {label}",
            lambda x: F.avg_pool2d(x, kernel, stride, padding),
            lambda x: _windows(x, kernel, stride, padding, (1, 1)).mean((4, 5)),
            inputs,
        ),
    ]


def _optimizer(
    name: str, make: Callable[..., optim.Optimizer], expected: Callable[..., Array]
) -> Case:
    def three_steps(start: tp.Tensor, *grads: tp.Tensor) -> tp.Tensor:
        param = nn.Parameter(start.clone() if 0 in start.stride() else start)
        optimizer = make([param], lr=0.1, weight_decay=0.2)
        for param.grad in grads:
            optimizer.step()
        return param

    # Adam divides by the size of the gradient, so that is kept away from zero.
    inputs = [[Arg(shape), *[Arg(shape, 1)] * 3] for shape in [(), (7,), (3, 67), (263, 257)]]
    return Case(name, three_steps, expected, inputs, gradient=False)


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
]
_SGD_OPTIONS: list[dict[str, Any]] = [
    {},
    {"momentum": 0.9, "dampening": 0.3},
    {"momentum": 0.9, "nesterov": True},
]

CASES = [
    unary("relu", F.relu, lambda x: np.maximum(x, 0)),
    unary("leaky_relu", F.leaky_relu, lambda x: np.where(x > 0, x, x / 100)),
    unary("sigmoid", F.sigmoid, _sigmoid),
    unary("silu", F.silu, lambda x: x * _sigmoid(x), special=False),
    unary("gelu", F.gelu, lambda x: x * (1 + erf(x / np.sqrt(2))) / 2, special=False),
    unary("gelu_tanh", partial(F.gelu, approximate="tanh"), _gelu_tanh, special=False),
    Case(
        "softmax", F.softmax, lambda x: np.exp(_log_softmax(x)), [[Arg(s, -20, 20)] for s in _ROWS]
    ),
    Case(
        "softmax along 0",
        partial(F.softmax, dim=0),
        lambda x: np.exp(_log_softmax(x, 0)),
        [[(5, 4, 3)]],
    ),
    Case("log_softmax", F.log_softmax, _log_softmax, [[Arg(s, 90, 110)] for s in _ROWS]),
    Case(
        "cross_entropy",
        partial(F.cross_entropy, ignore_index=2, reduction="none"),
        _cross_entropy,
        [[s, Arg(s[:1], 0, s[1], tp.int64)] for s in _ROWS if len(s) == 2],
    ),
    Case(
        "layer_norm",
        lambda x, *affine: F.layer_norm(x, x.shape[-1], *affine),
        lambda x, *affine: _normalised(x, (-1,), *affine),
        [
            [s, s[-1:], s[-1:]][:count]
            for s, count in itertools.product([(5, 10), (2, 3, 67), (0, 4), (33, 700)], (1, 2, 3))
        ],
    ),
    Case(
        "rms_norm",
        lambda x, weight=None: F.rms_norm(x, x.shape[-1], weight, 1e-5),
        lambda x, weight=1: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight,
        [
            [s, s[-1:]][:count]
            for s, count in itertools.product(
                [(9,), (5, 10), (2, 3, 67), (0, 4), (33, 700)], (1, 2)
            )
        ],
    ),
    Case(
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
    Case(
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
    Case(
        "embedding",
        F.embedding,
        lambda i, w: w[i],
        [[Arg((4, 9), 0, 7, tp.int64), (7, 33)], [Arg((0,), 0, 7, tp.int32), (7, 3)]],
    ),
    Case("attention", F.scaled_dot_product_attention, _attention, _HEADS),
    Case(
        "causal attention",
        partial(F.scaled_dot_product_attention, is_causal=True),
        partial(_attention, causal=True),
        _HEADS,
    ),
    Case(
        "masked attention",
        F.scaled_dot_product_attention,
        _attention,
        [
            [*_heads((2, 3), 9, 2, 4, 6), Arg((2, 1, 9, 2), dtype=tp.bool)],
            [*_heads((2,), 70, 131, 8, 8), Arg((131,), dtype=tp.bool)],
        ],
    ),
    Case(
        "attention with grouped heads",
        partial(F.scaled_dot_product_attention, enable_gqa=True),
        lambda q, k, v: _attention(q, k.repeat(3, -3), v.repeat(3, -3)),
        [
            [_heads((2, 6), queries, 7, 4, 5)[0], *_heads((2, 2), queries, 7, 4, 5)[1:]]
            for queries in (1, 9)
        ],
    ),
    _conv((2, 1, 8, 8), (16, 1, 3, 3), padding=(1, 1)),
    _conv((2, 5, 9, 7), (19, 5, 3, 2), stride=(2, 3), padding=(2, 0), bias=False),
    _conv((1, 6, 10, 11), (4, 3, 3, 3), stride=(2, 1), padding=(1, 3), dilation=(2, 3)),
    _conv((3, 17, 5, 5), (17, 1, 3, 3), padding=(1, 1)),
    _conv((2, 33, 6, 5), (70, 33, 1, 1)),
    _conv((2, 3, 7, 7), (4, 3, 1, 1), stride=(2, 2), padding=(1, 1)),
    _conv((1, 3, 20, 20), (8, 3, 7, 7), stride=(2, 2), padding=(3, 3)),
    _conv((8, 32, 14, 14), (64, 32, 3, 3), padding=(1, 1)),
    _conv_transpose((2, 5, 4, 3), (5, 19, 3, 2), (2, 3), (1, 1), (1, 2)),
    _conv_transpose((1, 17, 1, 6), (17, 3, 2, 3), (1, 1), (3, 2), (2, 0)),
    *_pools((2, 2), (2, 2), (0, 0), (1, 1)),
    *_pools((3, 3), (2, 2), (1, 1), (1, 1)),
    *_pools((2, 3), (1, 2), (1, 0), (2, 2)),
    *(
        _optimizer(f"sgd {options}", partial(optim.SGD, **options), partial(_sgd, **options))
        for options in _SGD_OPTIONS
    ),
    _optimizer("adam", optim.Adam, partial(_adam, decoupled=False)),
    _optimizer("adamw", optim.AdamW, partial(_adam, decoupled=True)),
]
