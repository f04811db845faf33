"""Convolution and pooling."""

from __future__ import annotations

import math
from functools import cache

from tenplug.plugin import Call, DeviceId
from tenplug_ascend import _native
from tenplug_ascend._copies import cast, reshape, store
from tenplug_ascend._dtypes import BOOL, FLOAT32, INT32, INT64
from tenplug_ascend._products import KEEP_DTYPE, cube_math
from tenplug_ascend._recipe import Number, Recipe, require
from tenplug_ascend._views import Shape, View

_LARGEST_FLOAT32 = float.fromhex("0x1.fffffep127")
_INVALID_PARAMETER = "error 161002"


def _geometry(r: Recipe, kernel: Shape, *images: View) -> tuple[Shape, Shape, Shape]:
    """Return the stride, padding and dilation, if they are within CANN's narrowest limits."""
    stride, padding, dilation = (
        r.attrs["stride"],
        r.attrs["padding"],
        r.attrs.get("dilation", (1, 1)),
    )
    require(max(stride) <= 63 and max(*kernel, *padding, *dilation) <= 255)
    require(all(p <= d * (k - 1) for p, d, k in zip(padding, dilation, kernel, strict=True)))
    require(max(size for x in images for size in x.shape) <= 1_000_000)
    require(r.attrs.get("groups", 1) <= 65_535)
    return stride, padding, dilation


@cache
def _convolves_float32(device: DeviceId) -> bool:
    """Ask CANN. The page of aclnnConvolution says no, while its source and torch_npu say yes."""
    r = Recipe(Call("conv2d", device, (), (), {}))
    x, weight = (r.full((1, 16, 3, 3), 0.0, FLOAT32).as_image() for _ in range(2))
    out = r.empty((1, 1, 1, 1), FLOAT32).as_image()
    r.call(
        "Convolution", x, weight, None, (1, 1), (0, 0), (1, 1), False, (0, 0), 1, out, KEEP_DTYPE
    )
    try:
        r.finish()(_native.take_stream(device.index))
    except RuntimeError as error:
        if _INVALID_PARAMETER not in str(error):
            raise
        return False
    return True


def conv2d(r: Recipe, x: View, weight: View, bias: View | None, out: View) -> None:
    geometry, cube = _geometry(r, weight.shape[2:], x, weight), cube_math(r, x)
    require(x.dtype is not FLOAT32 or cube != KEEP_DTYPE or _convolves_float32(r.device))
    inputs = x.as_image(), weight.as_image(), bias
    r.call(
        "Convolution", *inputs, *geometry, False, (0, 0), r.attrs["groups"], out.as_image(), cube
    )


def _convolution_backward(
    r: Recipe, grad: View, x: View, weight: View, grad_x: View | None, grad_weight: View | None
) -> None:
    mask = grad_x is not None, grad_weight is not None, False
    r.call(
        "ConvolutionBackward",
        *(grad.as_image(), x.as_image(), weight.as_image(), weight.shape[:1]),
        *_geometry(r, weight.shape[2:], x, weight),
        *(False, (0, 0), r.attrs["groups"], mask, cube_math(r, x)),
        (grad_x or r.empty(x.shape, x.dtype)).as_image(),
        (grad_weight or r.empty(weight.shape, x.dtype)).as_image(),
        r.empty(weight.shape[:1], x.dtype),
    )


# CANN wants the tensor whose gradient it computes, though only its shape matters.
def conv2d_backward_input(r: Recipe, grad: View, weight: View, out: View) -> None:
    _convolution_backward(r, grad, r.empty(out.shape, out.dtype), weight, out, None)


def conv2d_backward_weight(r: Recipe, grad: View, x: View, out: View) -> None:
    _convolution_backward(r, grad, x, r.empty(out.shape, out.dtype), None, out)


def _pooling(r: Recipe, x: View, pooled: View) -> tuple[Shape, Shape, Shape, bool]:
    """Return the kernel, stride and padding, and whether the last window hangs over."""
    kernel = r.attrs["kernel"]
    stride, padding, dilation = _geometry(r, kernel, x)
    require(max(dilation) == 1)
    axes = zip(x.shape[2:], kernel, stride, padding, strict=True)
    whole = tuple((size + 2 * pad - width) // step + 1 for size, width, step, pad in axes)
    require(min(whole) > 0)
    return kernel, stride, padding, whole != pooled.shape[2:]


def _winners(r: Recipe, x: View, pooled: View) -> tuple[View, View]:
    """Return what was pooled in place of `x`, and the place of each maximum in its plane.

    CANN's pooling takes neither NaN nor -inf. So infinities count as the largest finite numbers,
    and NaN as +inf.
    """
    *windows, ceil_mode = _pooling(r, x, pooled)
    require(math.prod(x.shape[2:]) < 2**31)
    finite = r.map("Clamp", x, -_LARGEST_FLOAT32, _LARGEST_FLOAT32)
    keys = r.map("SWhere", r.map("EqTensor", x, x, dtype=BOOL), finite, math.inf).as_image()
    peaks, places = (r.empty(pooled.shape, dtype).as_image() for dtype in (x.dtype, INT32))
    r.call("MaxPool2dWithIndices", keys, *windows, (1, 1), ceil_mode, peaks, places)
    return keys, places


def max_pool2d(r: Recipe, x: View, out: View) -> None:
    planes = math.prod(x.shape[:2])
    places = cast(r, _winners(r, x, out)[1]._replace(image=False), INT64)
    x, places, out = (reshape(r, each, planes, each.size // planes) for each in (x, places, out))
    r.call("Gather", x, 1, places, out)


def max_pool2d_backward(r: Recipe, grad: View, x: View, out: View) -> None:
    *windows, ceil_mode = _pooling(r, x, grad)
    tensors = grad.as_image(), *_winners(r, x, grad)
    r.call("MaxPool2dWithIndicesBackward", *tensors, *windows, (1, 1), ceil_mode, out.as_image())


_SUMMING = True, 1, KEEP_DTYPE
"""The last arguments of average pooling: count the padding, and divide by 1."""


def sum_pool2d(r: Recipe, x: View, scale: Number, out: View) -> None:
    sums = r.empty(out.shape, out.dtype)
    r.call("AvgPool2d", x.as_image(), *_pooling(r, x, out), *_SUMMING, sums.as_image())
    store(r, r.map("Muls", sums, scale), out)


def sum_pool2d_backward(r: Recipe, grad: View, scale: Number, out: View) -> None:
    tensors = r.map("Muls", grad, scale).as_image(), r.empty(out.shape, out.dtype).as_image()
    r.call("AvgPool2dBackward", *tensors, *_pooling(r, out, grad), *_SUMMING, out.as_image())
