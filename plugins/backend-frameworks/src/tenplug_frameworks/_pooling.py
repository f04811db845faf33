"""Pooling, as a reduction of gathered windows.

The frameworks' own pools lack dilation, and follow their own rules for NaN, ties and padding.
"""

from __future__ import annotations

import math

from tenplug.plugin import Call, Launch, Spec
from tenplug_frameworks._array import Array, where
from tenplug_frameworks._framework import Framework
from tenplug_frameworks._launch import Kernel, computing, launching, repeatable
from tenplug_frameworks._reductions import extreme, first, is_extreme, places, total
from tenplug_frameworks._windows import Windows, by_pixel


def _windows(framework: Framework, call: Call, image: Spec, pooled: Spec) -> Windows:
    names = [name for name in ("kernel", "stride", "padding", "dilation") if name in call.attrs]
    return Windows(framework, image.shape[2:], pooled.shape[2:], *[call.attrs[n] for n in names])


@computing
def _max_pool(framework: Framework, call: Call) -> Launch:
    x, out = call.specs
    windows = _windows(framework, call, x, out)

    def pool(image: Array) -> Array:
        return extreme("max", windows.unfold(image, -math.inf), x.dtype)

    return launching(framework, call, pool, [by_pixel(x).read], by_pixel(out))


@computing
def _max_pool_backward(framework: Framework, call: Call) -> Launch | None:
    if not repeatable(framework, call):
        return None
    grad, x, out = call.specs
    windows = _windows(framework, call, x, grad)

    def backward(pooled: Array, image: Array) -> Array:
        taps = windows.unfold(image, -math.inf)
        # Padding ties with a window that holds nothing but -inf, and must not win.
        inside = windows.rows.reshape(-1, 1) < windows.pixels
        best = is_extreme("max", taps, x.dtype).reshape(inside.size, -1) & inside
        winner = first(best.reshape(*taps.shape))
        return windows.fold(where(places(taps) == winner, pooled.reshape(1, 1, -1), 0))

    readers = [by_pixel(grad).read, by_pixel(x).read]
    return launching(framework, call, backward, readers, by_pixel(out))


@computing
def _sum_pool(framework: Framework, call: Call) -> Launch:
    x, out = call.specs
    windows = _windows(framework, call, x, out)

    def pool(image: Array, scale: float) -> Array:
        return total(windows.unfold(image)) * scale

    return launching(framework, call, pool, [by_pixel(x).read], by_pixel(out))


@computing
def _sum_pool_backward(framework: Framework, call: Call) -> Launch | None:
    if not repeatable(framework, call):
        return None
    grad, out = call.specs
    windows = _windows(framework, call, out, grad)

    def backward(pooled: Array, scale: float) -> Array:
        return windows.fold((pooled * scale).broadcast(windows.taps, *pooled.shape))

    return launching(framework, call, backward, [by_pixel(grad).read], by_pixel(out))


KERNELS: dict[str, Kernel] = {
    "max_pool2d": _max_pool,
    "max_pool2d_backward": _max_pool_backward,
    "sum_pool2d": _sum_pool,
    "sum_pool2d_backward": _sum_pool_backward,
}
