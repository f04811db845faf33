"""The cases of convolution and pooling. Checking gradients is what exercises the backward ops."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

import tenplug as tp
import tenplug.nn.functional as F
from tenplug.testing._case import Accuracy, Arg, Array, OpCase, Shape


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
) -> OpCase:
    groups = x[1] // weight[1]

    def expected(x: Array, w: Array, b: Array | None = None) -> Array:
        windows = _windows(x, w.shape[2:], stride, padding, dilation)
        pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
        out = np.concat([np.einsum("nchwij,ocij->nohw", *pair, optimize=True) for pair in pairs], 1)
        return out if b is None else out + b[:, None, None]

    function = partial(F.conv2d, stride=stride, padding=padding, dilation=dilation, groups=groups)
    name = f"conv2d of {x} by {weight}, stride {stride}, padding {padding}, dilation {dilation}"
    return OpCase(name, function, expected, [[x, weight, weight[:1]][: 2 + bias]])


def _conv_transpose(
    x: Shape, weight: Shape, stride: Shape, dilation: Shape, extra: Shape
) -> OpCase:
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
    return OpCase(name, function, expected, [[x, weight]], about="conv2d_backward_input")


def _pools(kernel: Shape, stride: Shape, padding: Shape, dilation: Shape) -> list[OpCase]:
    inputs, label = (
        [[Arg((2, 3, 9, 8))], [Arg((1, 35, 6, 7))]],
        f"{kernel}, stride {stride}, padding {padding}",
    )
    return [
        OpCase(
            f"max_pool2d {label}",
            lambda x: F.max_pool2d(x, kernel, stride, padding, dilation),
            lambda x: _windows(x, kernel, stride, padding, dilation, -np.inf).max((4, 5)),
            inputs,
            special=True,
        ),
        OpCase(
            f"avg_pool2d {label}",
            lambda x: F.avg_pool2d(x, kernel, stride, padding),
            lambda x: _windows(x, kernel, stride, padding, (1, 1)).mean((4, 5)),
            inputs,
            about="sum_pool2d",
        ),
    ]


def _overhanging(x: Array, fill: float) -> Array:
    """Return the windows of `ceil_mode`, for sizes at which the last hangs over by one."""
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=fill)
    return _windows(padded, (3, 3), (2, 2), (0, 0), (1, 1))


def _first_of_ties(x: Array, grad: Array) -> Array:
    out = np.zeros_like(x)
    for n, c, i, j in np.ndindex(grad.shape):
        row, column = divmod(int(x[n, c, i : i + 2, j : j + 2].argmax()), 2)
        out[n, c, i + row, j + column] += grad[n, c, i, j]
    return out


def _max_pool_gradient(x: tp.Tensor, grad: tp.Tensor) -> tp.Tensor | None:
    x = x.detach().requires_grad_()
    F.max_pool2d(x, 2, 1).backward(grad)
    return x.grad


CASES = [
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
    # Sizes for tensor cores, and a filter that Winograd's method leaves alone.
    replace(_conv((2, 64, 6, 6), (16, 64, 2, 2), bias=False), accuracy=Accuracy.ACCUMULATED),
    OpCase(
        "max_pool2d with ceil_mode",
        lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True),
        lambda x: _overhanging(x, -np.inf).max((4, 5)),
        [[Arg((2, 3, 8, 6), -9, -1)], [(3, 5, 40, 42)]],
        [tp.float32],
    ),
    OpCase(
        "avg_pool2d with ceil_mode",
        lambda x: F.avg_pool2d(x, 3, 2, ceil_mode=True, divisor_override=4),
        lambda x: _overhanging(x, 0).sum((4, 5)) / 4,
        [[(2, 3, 8, 6)], [(3, 5, 40, 42)]],
        [tp.float32],
        about="sum_pool2d",
    ),
    OpCase(
        "max_pool2d_backward among ties",
        _max_pool_gradient,
        _first_of_ties,
        [[Arg((2, 3, 5, 6), -1, 1, then=np.round), (2, 3, 4, 5)]],
        [tp.float32],
        gradient=False,
    ),
]
