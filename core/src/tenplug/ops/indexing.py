"""`x[key]` and `x[key] = value`, as in NumPy.

Integers, slices, `None` and `...` make a view. With arrays of integers or masks in the key, the
axes from the first array to the last are merged into one, and the key's parts for them into one
index, so that a read is one gather and a write is one scatter in place.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple, cast

import numpy as np

from tenplug import ops
from tenplug.ops import arguments, spans
from tenplug.ops.views import Pick
from tenplug.plugin._dtypes import bool_, int64
from tenplug.plugin._errors import DeviceError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.numbers import Symbolic, number_dtype
from tenplug.tensor.op import Op
from tenplug.tensor.rules import stretches
from tenplug.tensor.tensor import Tensor


class _Parsed(NamedTuple):
    picks: list[Pick]  # An axis that an array indexes is picked whole.
    arrays: dict[int, Tensor]  # By their place in `picks`.
    adjacent: bool  # Whether no slice, None or `...` parts the key's integers and arrays.


class _Lookup(NamedTuple):
    """A key with arrays, as a gather at `positions` along `axis` of `view` reshaped to `merged`."""

    view: Tensor
    merged: Shape
    axis: int
    positions: Tensor
    moved: int  # How many of their axes NumPy puts at the front of the result.

    @property
    def gathered(self) -> Shape:
        return (*self.merged[: self.axis], *self.positions.shape, *self.merged[self.axis + 1 :])

    @property
    def order(self) -> list[int]:
        """The axes of `gathered`, as the result has them."""
        axes, end = list(range(len(self.gathered))), self.axis + self.moved
        return axes[self.axis : end] + axes[: self.axis] + axes[end:]


def _item(op: str, x: Tensor, item: Any) -> Any:
    """Return one part of a key as an int, a slice, None, `...` or a tensor."""
    if type(item) is int or item is None or item is ... or isinstance(item, slice | Symbolic):
        return item
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        item = ops.creation.asarray(item, device=x.device)
        item = item.to(int64) if item.dtype.floating and not item.size else item
    if not isinstance(item, Tensor):
        if hasattr(item, "__index__"):
            return operator.index(item)
        raise IndexError(f"{op}: {item!r} is not an integer, a slice, None, ... or an array.")
    if not (item.dtype.integral or item.dtype is bool_):
        raise IndexError(f"{op}: an array index must hold integers or bool, not {item.dtype}.")
    if not item.shape:
        return item.to(x.device)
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
    pointed: list[int] = []  # The places of ints and arrays in the key.
    axis = 0
    for turn, item in enumerate(items):
        if isinstance(item, int | Symbolic):
            item = cast(int, item)
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(
                    f"{op}: index {item} is out of range for axis {axis} of shape {shape}."
                )
            pointed.append(turn)
            picks.append(item + shape[axis] if item < 0 else item)
            axis += 1
        elif type(item) is slice:
            try:
                picks.append(spans.sliced(shape[axis], item))
            except (TypeError, ValueError) as error:
                raise type(error)(f"{op}: bad {item}: {error}.") from None
            axis += 1
        elif item is None:
            picks.append(None)
        elif item is ...:
            picks += map(spans.whole, shape[axis : axis + len(shape) - used])
            axis += len(shape) - used
        else:
            pointed.append(turn)
            arrays.update(enumerate(_positions(op, item, shape, axis), len(picks)))
            picks += [*map(spans.whole, shape[axis : axis + _axes_used(item)])] or [None]
            axis += _axes_used(item)
    return _Parsed(picks, arrays, not pointed or pointed[-1] - pointed[0] < len(pointed))


def _view(op: str, x: Tensor, picks: list[Pick]) -> Tensor:
    view = ops.views.select(x, picks)
    if None in picks:
        arguments.check_limits(op, view.shape)
    return view


def _positions(op: str, item: Tensor, shape: Shape, axis: int) -> tuple[Tensor, ...]:
    if item.dtype is not bool_:
        return (ops.gathering.int64_indices(op, item),)
    # The standard and NumPy let a size of 0 fit any axis.
    if any(size not in (0, full) for size, full in zip(item.shape, shape[axis:], strict=False)):
        raise IndexError(f"{op}: a mask of shape {item.shape} does not fit {shape} at axis {axis}.")
    return ops.gathering.nonzero(item if item.shape else item[None])


def _lookup(op: str, x: Tensor, parsed: _Parsed) -> _Lookup:
    picks, arrays, adjacent = parsed
    first, end = min(arrays), max(arrays) + 1
    # The view leaves the axes between the arrays whole, for then they can be merged in place.
    sizes = iter(x.shape)
    whole = [None if pick is None else spans.whole(next(sizes)) for pick in picks]
    view = _view(op, x, picks[:first] + whole[first:end] + picks[end:])
    axis = sum([pick is None or isinstance(pick, spans.Run) for pick in picks[:first]])
    lengths = view.shape[axis : axis + end - first]
    try:
        shape = ops.views.common_shape(op, *[array.shape for array in arrays.values()])
    except ShapeError as error:
        raise IndexError(str(error)) from None
    if len(arrays) == 1:
        index = arrays[first]
    else:
        parts = [arrays.get(place, picks[place]) for place in range(first, end)]
        index = _flat_index(op, parts, lengths, shape)
    merged = (*view.shape[:axis], math.prod(lengths), *view.shape[axis + len(lengths) :])
    return _Lookup(view, merged, axis, index, 0 if adjacent or not axis else len(shape))


def _flat_index(op: str, parts: list[Tensor | Pick], lengths: Shape, shape: Shape) -> Tensor:
    """Return positions in axes of `lengths` merged: the arrays' `shape`, then an axis a slice."""
    flat: Any = None
    slices = 0
    for part, length in zip(parts, lengths, strict=True):
        if isinstance(part, Tensor):
            # An index that is broadcast to nothing is not looked at.
            used = part.expand(shape) if 0 in shape else part
            positions = ops.gathering.checked(op, used, length, wrap=True)
            positions = positions.reshape(*used.shape, *[1] * slices)
            flat = positions if flat is None else flat * length + positions
        elif isinstance(part, int | Symbolic):
            flat = flat * length + part
        else:
            steps = range(1) if part is None else part
            step = steps.step if abs(steps.step) < 2**63 else 0  # Such a step is never taken.
            positions = ops.creation.iota(spans.length(steps), flat.device) * step + steps.start
            flat = flat[..., None] * length + positions
            slices += 1
    return flat  # type: ignore[no-any-return]


def _plain_picks(shape: Shape, key: Any) -> list[Pick] | None:
    """Return the picks of a valid key of ints and slices, the commonest kind, or else None."""
    items = key if type(key) is tuple else (key,)
    if len(items) > len(shape):
        return None
    picks: list[Pick] = []
    for item in items:
        size = shape[len(picks)]
        if type(item) is int and -size <= item < size:
            picks.append(item + size if item < 0 else item)
        elif type(item) is not slice:
            return None
        else:
            try:
                picks.append(spans.sliced(size, item))
            except (TypeError, ValueError):
                return None
    return picks


def read(x: Tensor, key: Any) -> Tensor:
    if (picks := _plain_picks(x._spec.shape, key)) is not None:
        return ops.views.select(x, picks)
    parsed = _parse("index", x, key)
    if not parsed.arrays:
        return _view("index", x, parsed.picks)
    lookup = _lookup("index", x, parsed)
    arguments.check_limits("index", lookup.gathered)
    out = ops.gathering.taken(
        "index", lookup.view.reshape(lookup.merged), lookup.positions, lookup.axis
    )
    return out.permute(lookup.order) if lookup.moved else out


def write(x: Tensor, key: Any, value: Any) -> None:
    op = "index assignment"
    if not isinstance(value, Tensor) and not number_dtype(value):
        value = ops.creation.asarray(value, dtype=x.dtype, device=x.device)
    is_mask = isinstance(key, Tensor) and key.dtype is bool_ and key.device is x.device
    if is_mask and key.shape == x.shape[: key.ndim] and not getattr(value, "shape", ()):
        # One value needs no count of the places, so nothing waits for the device.
        mask = key.reshape(*key.shape, *[1] * (x.ndim - key.ndim))
        ops.autograd.assign(op, x, ops.comparisons.where(mask, _like(op, x, value), x))
        return
    parsed = _parse(op, x, key)
    if parsed.arrays:
        _scatter(ops.gathering.SCATTER, op, _lookup(op, x, parsed), _like(op, x, value))
    else:
        ops.autograd.assign(op, _view(op, x, parsed.picks), value)


def put(x: Tensor, indices: Any, values: Tensor, accumulate: bool) -> Tensor:
    """Do `x[indices] = values`, or add every value, also where an index repeats."""
    op = "index_put_"
    parsed = _parse(op, x, tuple(indices))
    if not parsed.arrays:
        raise IndexError(f"{op}: the indices must be tensors, not {indices!r}.")
    kind = ops.gathering.SCATTER_ADD if accumulate else ops.gathering.SCATTER
    _scatter(kind, op, _lookup(op, x, parsed), _like(op, x, values))
    return x


def _like(op: str, x: Tensor, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(x.dtype)
    return arguments.speaking_as(op, x.new_full, (), value)


def _scatter(kind: Op, op: str, lookup: _Lookup, value: Tensor) -> None:
    view, merged, axis, index, _ = lookup
    order, gathered = lookup.order, lookup.gathered
    selected = tuple([gathered[each] for each in order])
    while value.ndim > len(selected) and value.shape[0] == 1:
        value = value[0]
    if not stretches(value.shape, selected):
        raise ShapeError(f"{op}: cannot write shape {value.shape} to shape {selected}.")
    index = ops.gathering.spread(index, merged, axis)
    if value.shape:
        value = value.expand(selected).movedim(range(len(order)), order).reshape(index.shape)
    try:
        target = ops.views.reshape(view, merged, copy=False)
    except ShapeError:  # Its strides keep the axes apart.
        target = view.reshape(merged)
        ops.gathering.write_at(kind, op, target, index, value, axis, True)
        ops.autograd.assign(op, view, target.reshape(view.shape))
    else:
        ops.gathering.write_at(kind, op, target, index, value, axis, True)
