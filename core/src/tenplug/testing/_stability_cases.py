"""Cases for what gradients do not show of layers: their statistics, and inputs that are hard.

A backward op on one backend may get the statistics of a forward op on another route, so they must
be right even if the backend's own backward kernel would undo a mistake.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import tenplug as tp
import tenplug.nn.functional as F
from tenplug.ops.attention import ATTENTION
from tenplug.ops.norms import BATCH_NORM, LAYER_NORM, RMS_NORM
from tenplug.testing._case import Accuracy, Arg, Array, OpCase, Shape
from tenplug.testing._nn_cases import ACTIVATIONS, log_softmax

_EPS = 0.01
_SCALE = 0.7

_forward = partial(OpCase, gradient=False)


def _normalised(x: Array, axes: Shape) -> tuple[Array, Array, Array]:
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + _EPS), mean.squeeze(axes), variance.squeeze(axes)


def _layer_norm(x: Array) -> tuple[Array, Array, Array]:
    out, mean, variance = _normalised(x, (-1,))
    return out, mean, 1 / np.sqrt(variance + _EPS)


def _rms_norm(x: Array) -> tuple[Array, Array]:
    rstd = 1 / np.sqrt((x * x).mean(-1) + _EPS)
    return x * rstd[..., None], rstd


def _attention(q: Array, k: Array, v: Array, mask: Array) -> tuple[Array, Array]:
    scores = _SCALE * q @ k.mT + mask
    total = np.logaddexp.reduce(scores, -1)
    total[total == -np.inf] = np.inf
    return np.exp(scores - total[..., None]) @ v, total


def _blanked(values: Array) -> Array:
    """Make a third of the values -inf, and the start of each row, but never a whole row."""
    hidden = values < -1
    hidden[..., : values.shape[-1] // 2], hidden[..., -1] = True, False
    return np.where(hidden, -np.inf, values)


def _with_a_blind_row(values: Array) -> Array:
    values = _blanked(values)
    values[..., 1, :] = -np.inf
    return values


def _saturated(name: str, function: Callable[..., Any], expected: Callable[..., Any]) -> OpCase:
    inputs = [[Arg((3, 67), -100, 100)], [Arg((67,), -1e4, 1e4)]]
    label = f"{name} far from 0"
    return OpCase(label, function, expected, inputs, [tp.float32], Accuracy.POINTWISE)


_NORMS: list[tuple[str, Callable[..., Any], Callable[..., Any]]] = [
    ("layer_norm", lambda x: LAYER_NORM.apply(x, None, None, _EPS), _layer_norm),
    (
        "batch_norm",
        lambda x: BATCH_NORM.apply(x, None, None, _EPS),
        lambda x: _normalised(x, (0, 2)),
    ),
    ("rms_norm", lambda x: RMS_NORM.apply(x, None, _EPS), _rms_norm),
]
_BLANKED = [[Arg((5, 10), then=_blanked)], [Arg((3, 1031), then=_blanked)]]

CASES = [
    *(_saturated(name, *functions) for name, functions in ACTIVATIONS.items()),
    *(
        _forward(f"{name} with its statistics", function, expected, [[(5, 3, 67)]])
        for name, function, expected in _NORMS
    ),
    # The mean of the squares less the square of the mean is all rounding error here.
    *(
        _forward(
            f"{name} far from 0", function, expected, [[Arg((5, 3, 67), 3000, 3003)]], [tp.float32]
        )
        for name, function, expected in _NORMS[:2]
    ),
    # The squares of these do not fit half precision.
    *(
        _forward(
            f"{name} of large values",
            function,
            expected,
            [[Arg((5, 3, 67), -900, 900)]],
            [tp.float16],
        )
        for name, function, expected in _NORMS
    ),
    OpCase(
        "softmax with -inf", F.softmax, lambda x: np.exp(log_softmax(x)), _BLANKED, [tp.float32]
    ),
    _forward("log_softmax with -inf", F.log_softmax, log_softmax, _BLANKED, [tp.float32]),
    OpCase(
        "softmax far from 0",
        F.softmax,
        lambda x: np.exp(log_softmax(x)),
        [[Arg((5, 67), 1000, 1005)], [Arg((5, 66), -1005, -1000)]],
        [tp.float32],
    ),
    _forward(
        "attention with its logsumexp",
        lambda *inputs: ATTENTION.apply(*inputs, _SCALE, False),
        _attention,
        [
            [
                *(Arg((2, 2, rows, 8), -1, 1) for rows in (5, 70, 70)),
                Arg((2, 2, 5, 70), then=_with_a_blind_row),
            ]
        ],
    ),
]
