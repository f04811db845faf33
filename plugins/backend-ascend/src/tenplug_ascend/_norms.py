"""Softmax and the normalisations. As torch_npu does, they give CANN every optional tensor."""

from __future__ import annotations

import math

from tenplug_ascend._copies import cast, reshape, store
from tenplug_ascend._dtypes import FLOAT32
from tenplug_ascend._recipe import Kernel, Number, Recipe
from tenplug_ascend._views import View

_ALL_GRADIENTS = (True, True, True)


def _rows(r: Recipe, x: View) -> View:
    return reshape(r, x, x.size // x.shape[-1], x.shape[-1])


def _column(r: Recipe, statistic: View) -> View:
    return reshape(r, statistic, statistic.size, 1)


def _vector(r: Recipe, given: View | None, x: View, value: float) -> View:
    """Return a tensor with one element for each position on axis 1 of `x`."""
    return given or r.full((x.shape[1],), value, x.dtype)


def _gradients(r: Recipe, x: View, wanted: tuple[View | None, ...]) -> list[View]:
    """Return where to write the gradients of the input, the weight and the bias."""
    shapes = x.shape, x.shape[1:2], x.shape[1:2]
    return [
        out.reshaped(*shape) if out else r.empty(shape, x.dtype)
        for out, shape in zip(wanted, shapes, strict=True)
    ]


def along_rows(name: str) -> Kernel:
    """Return the kernel of softmax, its logarithm, or the gradient of either."""

    def kernel(r: Recipe, *tensors: View) -> None:
        *inputs, out = (_rows(r, x) for x in tensors)
        r.call(name, *inputs, 1, out)

    return kernel


def layer_norm(
    r: Recipe, x: View, weight: View | None, bias: View | None, eps: Number, out: View, *saved: View
) -> None:
    x = _rows(r, x)
    affine = _vector(r, weight, x, 1.0), _vector(r, bias, x, 0.0)
    statistics = (_column(r, each) for each in saved)
    r.call("LayerNorm", x, x.shape[1:], *affine, eps, _rows(r, out), *statistics)


def layer_norm_backward(
    r: Recipe,
    grad: View,
    x: View,
    weight: View | None,
    mean: View,
    rstd: View,
    eps: Number,
    *wanted: View | None,
) -> None:
    x = _rows(r, x)
    r.call(
        "LayerNormBackward",
        *(_rows(r, grad), x, x.shape[1:], _column(r, mean), _column(r, rstd)),
        *(_vector(r, weight, x, 1.0), _vector(r, None, x, 0.0)),
        _ALL_GRADIENTS,
        *_gradients(r, x, wanted),
    )


def rms_norm(r: Recipe, x: View, weight: View | None, eps: Number, out: View, rstd: View) -> None:
    x = _rows(r, x)
    r.call("RmsNorm", x, _vector(r, weight, x, 1.0), eps, _rows(r, out), _column(r, rstd))


def rms_norm_backward(
    r: Recipe,
    grad: View,
    x: View,
    weight: View | None,
    rstd: View,
    eps: Number,
    grad_x: View | None,
    grad_weight: View | None,
) -> None:
    x = _rows(r, x)
    inputs = _rows(r, grad), x, _column(r, rstd), _vector(r, weight, x, 1.0)
    by_x = _rows(r, grad_x) if grad_x else r.empty(x.shape, x.dtype)
    by_weight = r.new("RmsNormGrad", x.shape[1:], FLOAT32, *inputs, by_x)
    if grad_weight:
        store(r, cast(r, by_weight, x.dtype), grad_weight)


def _image(r: Recipe, x: View) -> View:
    if x.rank != 4:
        x = reshape(r, x, *x.shape[:2], 1, math.prod(x.shape[2:]))
    return x.as_image()


def _running(r: Recipe, x: View) -> tuple[View, View]:
    """Return a mean and a variance for CANN to update. The core keeps the real ones."""
    return _vector(r, None, x, 0.0), _vector(r, None, x, 1.0)


# On A2 and A3, what these two call `saveInvstd` is the variance.
def batch_norm(
    r: Recipe, x: View, weight: View | None, bias: View | None, eps: Number, out: View, *saved: View
) -> None:
    affine = _vector(r, weight, x, 1.0), _vector(r, bias, x, 0.0)
    r.call(
        "BatchNorm", _image(r, x), *affine, *_running(r, x), True, 0.1, eps, _image(r, out), *saved
    )


def batch_norm_backward(
    r: Recipe,
    grad: View,
    x: View,
    weight: View | None,
    mean: View,
    variance: View,
    eps: Number,
    *wanted: View | None,
) -> None:
    x = _image(r, x)
    grad_x, *by_affine = _gradients(r, x, wanted)
    r.call(
        "BatchNormBackward",
        *(_image(r, grad), x, _vector(r, weight, x, 1.0), *_running(r, x), mean, variance),
        *(True, eps, _ALL_GRADIENTS, grad_x.as_image(), *by_affine),
    )
