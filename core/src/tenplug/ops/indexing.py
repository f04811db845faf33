"""`x[key]` and `x[key] = value`, as in NumPy.

Integers, slices, `None` and `...` make a view. Arrays of integers and masks then become one
gather from that view, or one scatter into it.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from tenplug import ops
from tenplug.ops import arguments
from tenplug.ops.views import Pick
from tenplug.plugin._dtypes import bool_, int64
from tenplug.plugin._errors import DeviceError, ShapeError
from tenplug.tensor.numbers import converter, number_dtype
from tenplug.tensor.rules import stretches
from tenplug.tensor.tensor import Tensor


class _Parsed(NamedTuple):
    view: Tensor
    arrays: dict[int, Tensor]  # By the axis of `view` that each one indexes.
    place: int  # Where the arrays' axes go in the result.


def _item(op: str, x: Tensor, item: Any) -> Any:
    """Return one part of a key as an int, a slice, None, `...` or a tensor."""
    if type(item) is int or item is None or item is ... or type(item) is slice:
        return item
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        item = ops.creation.asarray(item, device=x.device)
        item = item.to(int64) if item.dtype.floating and not item.size else item
    if not isinstance(item, Tensor):
        if hasattr(item, "__index__"):
            return operator.index(item)
        raise IndexError(f"{op}: {item!r} is not an integer, a slice, None, ... or an array.")
    if item.dtype.floating:
        raise IndexError(f"{op}: an array index must hold integers or bool, not {item.dtype}.")
    if item.dtype.integral and not item.shape:  # As an int, so that `x[i][0] = 1` writes through.
        return operator.index(item)
    if item.device is not x.device:
        raise DeviceError(
            f"{op}: the index is on {item.device} and the tensor on {x.device}. Move it with"
            f" .to({str(x.device)!r})."
        )
    return item


def _axes_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is bool_:
        return len(item.shape)
    return 0 if item is None or item is ... else 1


def _parse(op: str, x: Tensor, key: Any) -> _Parsed:
    items = [_item(op, x, item) for item in (key if isinstance(key, tuple) else (key,))]
    shape, used = x.shape, sum(map(_axes_used, items))
    if used > len(shape):
        raise IndexError(f"{op}: {used} indices are too many for shape {shape}.")
    if sum([item is ... for item in items]) > 1:
        raise IndexError(f"{op}: a key can have only one `...`.")
    picks: list[Pick] = []
    arrays: dict[int, Tensor] = {}
    pointed: list[tuple[int, int]] = []  # For ints and arrays: place in the key, and in the view.
    axis = kept = 0  # Axes of `x` passed, and axes of the view made.
    for turn, item in enumerate(items):
        new: list[Pick]
        if type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(
                    f"{op}: index {item} is out of range for axis {axis} of shape {shape}."
                )
            pointed.append((turn, kept))
            picks.append(item % shape[axis])
            axis += 1
            continue
        if item is None:
            new = [None]
        elif item is ...:
            new = [*map(range, shape[axis : axis + len(shape) - used])]
        elif type(item) is slice:
            try:
                new = [range(shape[axis])[item]]
            except (TypeError, ValueError) as error:
                raise type(error)(f"{op}: bad {item}: {error}.") from None
        else:
            pointed.append((turn, kept))
            new = [*map(range, shape[axis : axis + _axes_used(item)])] or [None]
            arrays.update(enumerate(_positions(op, item, shape, axis), kept))
        picks += new
        kept += len(new)
        axis += len(new) - new.count(None)
    view = ops.views.select(x, picks)
    if None in picks:
        arguments.check_limits(op, view.shape)
    adjacent = bool(pointed) and pointed[-1][0] - pointed[0][0] < len(pointed)
    return _Parsed(view, arrays, pointed[0][1] if adjacent else 0)


def _positions(op: str, item: Tensor, shape: tuple[int, ...], axis: int) -> tuple[Tensor, ...]:
    if item.dtype is not bool_:
        return (ops.gathering.int64_indices(op, item),)
    if item.shape != shape[axis : axis + item.ndim]:
        raise IndexError(f"{op}: a mask of shape {item.shape} does not fit {shape} at axis {axis}.")
    return ops.gathering.nonzero(item if item.shape else item[None])


def _merged(op: str, parsed: _Parsed) -> tuple[Tensor, tuple[int, ...], Tensor]:
    """Return the view with the indexed axes adjacent, its shape with them merged, and one index."""
    view, arrays, place = parsed
    if len(arrays) == 1 and place in arrays:
        return view, view.shape, arrays[place]
    try:
        shape = ops.views.common_shape(op, *[array.shape for array in arrays.values()])
    except ShapeError as error:
        raise IndexError(str(error)) from None
    sizes = [view.shape[axis] for axis in arrays]
    flat = None
    for size, array in zip(sizes, arrays.values(), strict=True):
        # Looking an index up among the valid ones checks it and wraps it, all on the device.
        used = array.expand(shape) if 0 in shape else array
        checked = ops.gathering.taken(op, ops.creation.iota(size, view.device), used, 0)
        flat = checked if flat is None else flat * size + checked
    assert flat is not None
    view = ops.views.moveaxis(view, list(arrays), range(place, place + len(arrays)))
    return view, (*view.shape[:place], math.prod(sizes), *view.shape[place + len(arrays) :]), flat


def read(x: Tensor, key: Any) -> Tensor:
    if type(key) is int and x.shape and 0 <= key < x.shape[0]:
        return ops.views.select(x, (key,))
    parsed = _parse("index", x, key)
    if not parsed.arrays:
        return parsed.view
    view, shape, index = _merged("index", parsed)
    return ops.gathering.taken("index", view.reshape(shape), index, parsed.place)


def write(x: Tensor, key: Any, value: Any) -> None:
    op = "index assignment"
    if not isinstance(value, Tensor) and not number_dtype(value):
        value = ops.creation.asarray(value, dtype=x.dtype, device=x.device)
    whole_mask = isinstance(key, Tensor) and key.dtype is bool_ and key.shape == x.shape
    if whole_mask and not isinstance(value, Tensor):  # This needs no count, so nothing waits.
        ops.autograd.assign(op, x, x.masked_fill(key, converter(op, x.dtype)(value)))
        return
    parsed = _parse(op, x, key)
    if not parsed.arrays:
        ops.autograd.assign(op, parsed.view, value)
        return
    view, shape, index = _merged(op, parsed)
    axis = parsed.place
    selected = (*shape[:axis], *index.shape, *shape[axis + 1 :])
    if not isinstance(value, Tensor):
        value = ops.creation.full((), converter(op, x.dtype)(value), dtype=x.dtype, device=x.device)
    while value.ndim > len(selected) and value.shape[0] == 1:
        value = value[0]
    if not stretches(value.shape, selected):
        raise ShapeError(f"{op}: cannot write shape {value.shape} to shape {selected}.")
    if 0 in selected:  # Nothing changes, but a loss made from `x` must still reach `value`.
        nowhere = x[None][:0]
        ops.autograd.assign(op, nowhere, value.expand(selected).reshape(nowhere.shape))
        return
    index = ops.gathering.spread(index, shape, axis)
    args = index, value.to(x.dtype).expand(selected).reshape(index.shape), axis, True, op
    try:
        target = view.view(shape)
    except ShapeError:
        changed = ops.gathering.SCATTER(view.reshape(shape), *args)
        ops.autograd.assign(op, view, changed.reshape(view.shape))
    else:
        ops.autograd.update(ops.gathering.SCATTER, target, *args)
