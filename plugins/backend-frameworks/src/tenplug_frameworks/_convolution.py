"""Convolution: the framework's own where it has one, or else a product of gathered windows."""

from __future__ import annotations

from collections.abc import Callable

from tenplug.plugin import Call, Launch, Prepared, Spec, dense_strides
from tenplug_frameworks._array import Array
from tenplug_frameworks._framework import Convolution, Framework, Native
from tenplug_frameworks._launch import Kernel, computing, launching, optional, repeatable
from tenplug_frameworks._layout import Layout, permuted
from tenplug_frameworks._windows import Windows, by_pixel

_ROLES = {
    "conv2d": ("image", "weight", "result"),
    "conv2d_backward_input": ("result", "weight", "image"),
    "conv2d_backward_weight": ("result", "image", "weight"),
}
"""The two factors and the output of each op, by the part that they play in `conv2d`."""


@computing
def _prepare(framework: Framework, call: Call) -> Launch | Prepared | None:
    if call.op != "conv2d" and not repeatable(framework, call):
        return None
    specs = dict(zip(_ROLES[call.op], (*call.specs[:2], call.specs[-1]), strict=True))
    geometry = Convolution(
        image=specs["image"].shape,
        weight=specs["weight"].shape,
        result=specs["result"].shape,
        dtype=call.specs[0].dtype,
        **{name: call.attrs[name] for name in ("stride", "padding", "dilation", "groups")},
    )
    if (function := framework.convolution(call.op, geometry)) is not None:
        return _native(framework, call, specs, function)
    return _unfolded(framework, call, specs, geometry)


def _native(
    framework: Framework, call: Call, specs: dict[str, Spec], function: Callable[..., Native]
) -> Prepared:
    orders = [framework.weight_order if r == "weight" else framework.image_order for r in specs]
    a, b, out = specs.values()
    if call.op != "conv2d_backward_weight":  # An image stays as it comes, for the next layer.
        out = Spec(out.shape, dense_strides(out.shape, orders[2]), out.dtype, out.device)
    *inputs, output = (
        Layout.of(spec, *[[axis] for axis in order])
        for spec, order in zip((a, b, out), orders, strict=True)
    )

    def convolve(x: Array, y: Array, bias: Array | None = None) -> Array:
        result = Array(framework, function(x.native, y.native), out.dtype, output.shape)
        if bias is None:
            return result
        return result + bias.reshape(*permuted((1, -1, 1, 1), framework.image_order))

    readers = [*[layout.read for layout in inputs], *map(optional, call.inputs[2:])]
    launch = launching(framework, call, convolve, readers, output)
    return Prepared(launch, output_strides=[out.strides])


def _unfolded(
    framework: Framework, call: Call, specs: dict[str, Spec], geometry: Convolution
) -> Launch:
    """Each factor becomes one matrix for each group, with a row for each window or filter."""
    image, weight, result, stride, padding, dilation, groups, _ = geometry
    windows = Windows(framework, image[2:], result[2:], weight[2:], stride, padding, dilation)
    filters, channels = weight[0] // groups, weight[1]

    def patches(x: Array) -> Array:
        taps = windows.unfold(x).reshape(windows.taps, -1, groups, channels)
        return taps.transpose(2, 1, 0, 3).reshape(groups, -1, windows.taps * channels)

    def grouped(grad: Array) -> Array:
        return grad.reshape(-1, groups, filters).transpose(1, 0, 2)

    def forward(x: Array, w: Array, bias: Array | None) -> Array:
        out = patches(x).matmul(w.reshape(groups, filters, -1), transpose_b=True).transpose(1, 0, 2)
        return out if bias is None else out + bias.reshape(groups, filters)

    def backward_input(grad: Array, w: Array) -> Array:
        shares = grouped(grad).matmul(w.reshape(groups, filters, -1))
        shares = shares.reshape(groups, -1, windows.taps, channels)
        return windows.fold(shares.transpose(2, 1, 0, 3))

    def backward_weight(grad: Array, x: Array) -> Array:
        return grouped(grad).matmul(patches(x), transpose_a=True)

    functions: dict[str, Callable[..., Array]] = {
        "conv2d": forward,
        "conv2d_backward_input": backward_input,
        "conv2d_backward_weight": backward_weight,
    }
    *inputs, output = (
        Layout.of(spec, (0, 2, 3, 1)) if role == "weight" else by_pixel(spec)
        for role, spec in specs.items()
    )
    readers = [*[layout.read for layout in inputs], *map(optional, call.inputs[2:])]
    return launching(framework, call, functions[call.op], readers, output)


KERNELS: dict[str, Kernel] = dict.fromkeys(_ROLES, _prepare)
