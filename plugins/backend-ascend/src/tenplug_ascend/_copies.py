"""Moving elements: between any two layouts, and between dtypes."""

from __future__ import annotations

from tenplug.plugin import DType
from tenplug_ascend._dtypes import BOOL, FLOAT64, INT16, carrier
from tenplug_ascend._recipe import MOST_AXES, Number, Recipe
from tenplug_ascend._views import View, merged

MOST_BROADCAST_AXES = 5
"""CANN broadcasts no more in float64 or int16."""


def copy(r: Recipe, source: View, target: View) -> None:
    """Copy between tensors of one shape and width of element, whatever their ranks and strides."""
    dtype, turned = carrier(target.dtype), target.backwards
    source, target = merged([x.typed(dtype).flipped(turned) for x in (source, target)])
    compact = source.unexpanded()
    limited = dtype in (FLOAT64, INT16) and compact.shape != source.shape
    if target.rank > (MOST_BROADCAST_AXES if limited else MOST_AXES):
        axis = target.shape.index(min(target.shape))
        for start in range(target.shape[axis]):
            copy(r, source.narrowed(axis, start, 1), target.narrowed(axis, start, 1))
    elif axes := compact.backwards:
        store(r, r.new("Flip", compact.shape, dtype, compact.flipped(axes), axes), target)
    else:
        r.call("InplaceCopy", target, compact)


def store(r: Recipe, result: View, out: View) -> None:
    """Make `result` the value of `out`, which has its size or else broadcasts it."""
    if result.size == out.size and result.shape != out.shape:
        result = reshape(r, result, *out.shape)
    if not r.redirect(result, out):
        copy(r, result.expanded(out.shape), out)


def clone(r: Recipe, x: View) -> View:
    out = r.empty(x.shape, x.dtype)
    copy(r, x, out)
    return out


def contiguous(r: Recipe, x: View) -> View:
    return x if x.contiguous else clone(r, x)


def reshape(r: Recipe, x: View, *shape: int) -> View:
    return contiguous(r, x).reshaped(*shape)


def cast(r: Recipe, x: View, dtype: DType) -> View:
    """Return `x` in another dtype, which may be a view of it."""
    if dtype is x.dtype:
        return x
    if dtype is BOOL:
        return r.map("NeTensor", x.typed(carrier(x.dtype)), 0, dtype=BOOL)
    if x.dtype.integral and dtype.integral and dtype.itemsize <= x.dtype.itemsize:
        return x.typed(dtype)  # aclnnCast does not promise to wrap.
    target = dtype if x.dtype.floating else carrier(dtype)
    awkward = x.dtype is BOOL or carrier(x.dtype) is not x.dtype
    source = contiguous(r, x) if awkward else x
    return r.new("Cast", x.shape, target, source, target).typed(dtype)


def copy_kernel(r: Recipe, x: View | Number, out: View) -> None:
    if isinstance(x, Number):
        return fill(r, x, out)
    return copy(r, x, out)


def fill(r: Recipe, value: Number, out: View) -> None:
    (out,) = merged([out.flipped(out.backwards)])
    if out.rank > MOST_AXES:
        return copy(r, r.full((1,) * out.rank, value, out.dtype).expanded(out.shape), out)
    return r.call("InplaceFillScalar", out.typed(carrier(out.dtype)), value)


def iota(r: Recipe, out: View) -> None:
    r.call("Arange", 0, out.size, 1, out)


def concat(r: Recipe, *tensors: View) -> None:
    *parts, out = (x.typed(carrier(x.dtype)) for x in tensors)
    r.call("Cat", parts, r.attrs["axis"], out)
