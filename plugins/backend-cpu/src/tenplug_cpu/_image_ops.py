"""Preparing convolution, pooling and batch norm, whose kernels work in channels-last images."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tenplug.plugin import Call, Modes, Prepare, Prepared, Spec
from tenplug_cpu import _native
from tenplug_cpu._launch import (
    Layout,
    Shape,
    floats_only,
    launch,
    on_dense,
    strides_of,
    with_backward,
    without_half,
)

CHANNELS_LAST = (0, 2, 3, 1)


def _window(attrs: Mapping[str, Any], kernel: Shape) -> _native.Window:
    height, width = kernel
    dilation = attrs.get("dilation", (1, 1))
    return _native.Window((height, width), attrs["stride"], attrs["padding"], dilation)


def _options(attrs: Mapping[str, Any], weight: Spec, modes: Modes) -> _native.ConvolutionOptions:
    window = _window(attrs, weight.shape[2:])
    return _native.ConvolutionOptions(window, attrs["groups"], modes.winograd)


def convolution(
    x: Spec, weight: Spec, out: Spec | Layout, attrs: Mapping[str, Any], modes: Modes
) -> _native.Multiplication:
    """Return a convolution that is yet to get its epilogue and its packed weight."""
    return _native.conv2d(x, weight, out, _options(attrs, weight, modes))


def _giving_images(call: Call, kernel: _native.Kernel) -> Prepared:
    return Prepared(
        launch(call, kernel),
        scratch=kernel.scratch,
        input_strides=(None, None, *strides_of(call.inputs[2:])),
        output_strides=strides_of(call.outputs, CHANNELS_LAST),
    )


def _conv2d(call: Call) -> Prepared:
    x, weight, *_, out = call.specs
    multiplication = convolution(x, weight, out, call.attrs, call.modes)
    return _giving_images(call, multiplication.kernel(_native.Positions(0, 1, 2, 3), None))


def _conv2d_backward_input(call: Call) -> Prepared:
    grad, weight, out = call.specs
    options = _options(call.attrs, weight, call.modes)
    return _giving_images(call, _native.conv2d_backward_input(grad, weight, out, options))


def _conv2d_backward_weight(call: Call) -> Prepared:
    grad, x, out = call.specs
    kernel = _native.conv2d_backward_weight(grad, x, out, _options(call.attrs, out, call.modes))
    return Prepared(launch(call, kernel), scratch=kernel.scratch)


def _pool2d(call: Call) -> Prepared:
    x, pooled = call.specs[0], call.specs[-1]
    if call.op.endswith("_backward"):
        x, pooled = pooled, x
    kernel = getattr(_native, call.op)(x, pooled, _window(call.attrs, call.attrs["kernel"]))
    return on_dense(call, kernel, CHANNELS_LAST)


def _batch_norm(call: Call) -> Prepared:
    x = call.specs[0 if call.op == "batch_norm" else 1]
    count, channels, *plane = x.shape
    if x.strides[1] == 1:
        order, outer, inner = (0, *range(2, len(x.shape)), 1), count * math.prod(plane), 1
    else:
        order, outer, inner = tuple(range(len(x.shape))), count, math.prod(plane)
    return on_dense(call, getattr(_native, call.op)(x.dtype, outer, channels, inner), order)


_FULL_PRECISION: dict[str, Prepare] = {
    "conv2d": _conv2d,
    "conv2d_backward_input": _conv2d_backward_input,
    "conv2d_backward_weight": _conv2d_backward_weight,
    **with_backward(_pool2d, "max_pool2d", "sum_pool2d"),
    **with_backward(_batch_norm, "batch_norm"),
}

PREPARE = {op: floats_only(without_half(prepare)) for op, prepare in _FULL_PRECISION.items()}
