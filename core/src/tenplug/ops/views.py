"""Views: other arrangements of the same memory. No backend is asked, so none needs a kernel."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenplug import ops
from tenplug.hal._context import current
from tenplug.hal._device import Device
from tenplug.ops import arguments
from tenplug.ops.spans import Run, between, diagonal_length, length, sliced, whole
from tenplug.plugin import Spec, dense_strides
from tenplug.plugin._dtypes import int64
from tenplug.plugin._errors import AxisError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor import host
from tenplug.tensor.memory import adopt, alias
from tenplug.tensor.numbers import Symbolic
from tenplug.tensor.plan import stretch
from tenplug.tensor.rules import (
    Axes,
    axes_of,
    axis_of,
    broadcast,
    integer,
    integers,
    several,
    stretches,
)
from tenplug.tensor.spelling import both_spellings
from tenplug.tensor.tape import Node, View, ViewStep
from tenplug.tensor.tensor import Tensor
from tenplug.tensor.tracing import Traced

Pick = int | Run | None
"""What to take of one axis: a position, several, or a new axis in front of it."""


_LONGEST_CHAIN = 64
"""Views of views remember each step, up to this many: `x = x[1:]` in a loop must not pile up."""

_Arrangement = tuple[ViewStep, Shape, Shape]
"""A step, with the shape and the strides that it gives."""

_remembered = functools.lru_cache(maxsize=1024)
"""For functions of a spec and of arguments that are known to be integers, since `1.0 == 1`."""

_stretched = _remembered(stretch)


def _view(x: Tensor, step: ViewStep, shape: Shape, strides: Shape, shift: int = 0) -> Tensor:
    context = current()
    if context.tracer is None:
        out = alias(x, shape, strides, shift)
    else:
        out = context.tracer.view(x, step, shape, strides, shift)
    if x._spec.dtype.floating:
        parent = x._node if type(x._node) is View else None
        base = x if parent is None else parent.base
        if base is not None and base._node is not None and not context.grad:
            base = None
        if base is not None and parent is not None and parent.depth >= _LONGEST_CHAIN:
            shift = (out._offset - base._offset) // x.dtype.itemsize
            out._node = View(base, None, _Strided(base._spec, out._spec, shift), base._spec)
        else:
            out._node = View(base, None if base is None else parent, step, x._spec)
    return out


def _source_shape(node: Node) -> Shape:
    return node.inputs[0].shape  # type: ignore[union-attr]


def _among_zeros(step: ViewStep, node: Node, grad: Tensor) -> Sequence[Tensor]:
    """Return the gradient of a view that leaves elements out."""
    out = ops.creation.zeros(_source_shape(node), dtype=grad.dtype, device=grad.device)
    ops.autograd.assign("index", step.forward(out), grad)
    return (out,)


class _Reshape(NamedTuple):
    shape: Shape

    def forward(self, x: Tensor) -> Tensor:
        return reshape(x, self.shape)

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor]:
        return (reshape(grad, _source_shape(node)),)


class _Permute(NamedTuple):
    axes: Shape

    def forward(self, x: Tensor) -> Tensor:
        return _view(x, *_permuted(x._spec, self.axes))

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor]:
        return (_view(grad, *_permuted(grad._spec, _inverse(self.axes))),)


@_remembered
def _permuted(spec: Spec, axes: Shape) -> _Arrangement:
    shape, strides = (tuple([each[axis] for axis in axes]) for each in (spec.shape, spec.strides))
    return _Permute(axes), shape, strides


@_remembered
def _inverse(axes: Shape) -> Shape:
    return tuple(map(axes.index, range(len(axes))))


class _Broadcast(NamedTuple):
    shape: Shape

    def forward(self, x: Tensor) -> Tensor:
        return _view(x, self, self.shape, _stretched(x._spec, self.shape).strides)

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor]:
        return (grad,)  # The backward pass sums over whatever was broadcast.


class _Select(NamedTuple):
    picks: tuple[Pick, ...]

    def forward(self, x: Tensor) -> Tensor:
        spec, shape, strides, shift, axis = x._spec, [], [], 0, 0
        for pick in self.picks:
            if pick is None:
                shape.append(1)
                strides.append(0)
                continue
            stride = spec.strides[axis]
            axis += 1
            if type(pick) is not int and isinstance(pick, Run):
                shape.append(count := length(pick))
                strides.append(stride * pick.step if count > 1 else stride)
                shift += stride * pick.start
            else:
                shift += stride * pick
        return _view(x, self, (*shape, *spec.shape[axis:]), (*strides, *spec.strides[axis:]), shift)

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor]:
        return _among_zeros(self, node, grad)


class _Diagonal(NamedTuple):
    """The main diagonal of the last two axes."""

    def forward(self, x: Tensor) -> Tensor:
        shape, strides = x._spec.shape, x._spec.strides
        return _view(
            x, self, (*shape[:-2], diagonal_length(*shape[-2:])), (*strides[:-2], sum(strides[-2:]))
        )

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor]:
        return _among_zeros(self, node, grad)


def main_diagonal(x: Tensor) -> Tensor:
    return _Diagonal().forward(x)


class _Strided(NamedTuple):
    """Any number of steps in one. It is slow: it works out where each element came from."""

    base: Spec
    view: Spec
    shift: int

    def _sources(self, device: Device) -> Tensor:
        """Return, for each element of the view, its number in the flattened base."""
        low, high = (end // self.base.dtype.itemsize for end in self.base.span)
        memory = np.zeros(high - low, np.int64)

        def over(spec: Spec, first: int) -> host.Array:
            strides = [stride * memory.itemsize for stride in spec.strides]
            return np.lib.stride_tricks.as_strided(memory[first - low :], spec.shape, strides)

        over(self.base, 0)[...] = np.arange(self.base.size).reshape(self.base.shape)
        return host.upload(over(self.view, self.shift), int64, device)

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten()[self._sources(x.device).flatten()].reshape(self.view.shape)

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor]:
        index, size = self._sources(grad.device).flatten(), (self.base.size,)
        flat = ops.gathering.scattered_sum(size, index, grad.flatten(), 0, False, "view")
        return (flat.reshape(self.base.shape),)


STEPS: dict[str, Callable[..., ViewStep]] = {
    "reshape": _Reshape,
    "permute": _Permute,
    "broadcast": _Broadcast,
    "select": _Select,
    "diagonal": _Diagonal,
}
"""The views by their names in a graph, whose attributes are the fields of these."""


def select(x: Tensor, picks: Sequence[Pick]) -> Tensor:
    """Return the view that `picks` take of the leading axes. They must be in range."""
    return _Select(tuple(picks)).forward(x)


def along(x: Tensor, axis: int, pick: int | Run) -> Tensor:
    """Return the view that `pick` takes of one axis."""
    return select(x, [*map(whole, x.shape[:axis]), pick])


def _strides_for(spec: Spec, shape: Shape) -> Shape | None:
    """Return the strides that show the same elements in `shape`, if there are any."""
    if spec.contiguous:
        return dense_strides(shape)
    # Merge the axes into evenly spaced runs. New axes may split a run, but not straddle two.
    runs: list[tuple[int, int]] = []
    for size, stride in zip(spec.shape, spec.strides, strict=True):
        if size > 1:
            merges = runs and runs[-1][1] == size * stride
            runs.append((size * runs.pop()[0] if merges else size, stride))
    strides, left, stride = [], 1, 1
    for size in reversed(shape):
        if size > 1 and left == 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))


@_remembered
def _reshaped(spec: Spec, asked: Shape) -> tuple[_Reshape, Shape, Shape | None]:
    """Return the step, the shape with any -1 filled in, and its strides if it can be a view."""
    sizes = asked
    if asked.count(-1) == 1 and (known := -math.prod(asked)) > 0:
        sizes = tuple([spec.size // known if size == -1 else size for size in asked])
    if math.prod(sizes) != spec.size or (sizes and min(sizes) < 0):
        raise ShapeError(
            f"reshape: cannot arrange the {spec.size} elements of {spec.shape} as {asked}."
        )
    arguments.check_limits("reshape", sizes)
    return _Reshape(sizes), sizes, _strides_for(spec, sizes)


def reshape(x: Tensor, /, shape: int | Sequence[int], *, copy: bool | None = None) -> Tensor:
    """Return the elements of `x` in another shape, in which one size may be -1.

    The result is a view where the strides allow it; `copy` demands a copy, or forbids one.
    """
    spec = arguments.tensor("reshape", x)._spec
    step, sizes, strides = _reshaped(spec, integers("reshape", "a size", shape))
    if strides is None or copy:
        if copy is False:
            raise ShapeError(
                f"reshape: shape {spec.shape} with strides {spec.strides} cannot be viewed as"
                f" {sizes}. Allow a copy, as x.reshape(...) does."
            )
        x, strides = ops.copies.row_major_copy(x), dense_strides(sizes)
    return _view(x, step, sizes, strides)


def view(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    """Return `reshape` without a copy.

    A backend may choose the layout of a result, such as channels-last, and code that expects
    row-major order must still work. So a result that shares no memory is laid out anew if need be.
    """
    storage = x._storage
    alone = storage is None or not (storage.aliased or storage.loans)
    movable = current().tracer is None or isinstance(x._handle, Traced)
    if alone and movable and _reshaped(x._spec, integers("view", "a size", shape))[2] is None:
        adopt(x, ops.copies.copy_in_order(x, tuple(range(x.ndim))))
    return reshape(x, shape, copy=False)


def flatten(x: Tensor, start: int = 0, end: int = -1) -> Tensor:
    shape = x.shape or (1,)
    first, last = axis_of("flatten", start, len(shape)), axis_of("flatten", end, len(shape))
    if first > last:
        raise AxisError(f"flatten: the first axis, {start}, comes after the last, {end}.")
    return reshape(x, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


@both_spellings
def expand_dims(x: Tensor, /, axis: int | Sequence[int] = 0) -> Tensor:
    """Return a view with new axes of size 1 at the given positions of the result."""
    return unsqueeze(arguments.tensor("expand_dims", x), axis)


def unsqueeze(x: Tensor, axis: int | Sequence[int]) -> Tensor:
    return reshape(x, _with_ones(x._spec, integers("expand_dims", "the axis", axis)))


@_remembered
def _with_ones(spec: Spec, axes: Shape) -> Shape:
    rank = len(spec.shape) + len(axes)
    new, sizes = axes_of("expand_dims", axes, rank), iter(spec.shape)
    return tuple([1 if position in new else next(sizes) for position in range(rank)])


@both_spellings
def squeeze(x: Tensor, /, axis: int | Sequence[int]) -> Tensor:
    """Return a view without the given axes, which must have size 1."""
    for position in axes_of("squeeze", axis, arguments.tensor("squeeze", x).ndim):
        if axis is not None and x.shape[position] != 1:
            raise ShapeError(f"squeeze: axis {position} of shape {x.shape} does not have size 1.")
    return drop_ones(x, axis)


def drop_ones(x: Tensor, axes: Axes) -> Tensor:
    among = axes_of("squeeze", axes, x.ndim)
    for axis in () if axes is None else among:
        if isinstance(size := x.shape[axis], Symbolic):
            size.rule_out(1)
    return reshape(x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in among])


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """Return a view whose axis i is axis `axes[i]` of `x`."""
    spec = arguments.tensor("permute_dims", x)._spec
    order = integers("permute_dims", "the axis", axes)
    if len(order) != len(spec.shape):
        raise AxisError(f"permute_dims: {axes} does not list each axis of shape {spec.shape}.")
    return _view(x, *_reordered(spec, order))


@_remembered
def _reordered(spec: Spec, axes: Shape) -> _Arrangement:
    return _permuted(spec, axes_of("permute_dims", axes, len(spec.shape)))


def swap_axes(x: Tensor, a: int, b: int) -> Tensor:
    return _view(x, *_swapped(x._spec, *integers("transpose", "the axis", (a, b))))


@_remembered
def _swapped(spec: Spec, a: int, b: int) -> _Arrangement:
    order = list(range(rank := len(spec.shape)))
    a, b = axis_of("transpose", a, rank), axis_of("transpose", b, rank)
    order[a], order[b] = b, a
    return _permuted(spec, tuple(order))


def matrix_transpose(x: Tensor, /) -> Tensor:
    """Return a view with the last two axes swapped."""
    if len(arguments.tensor("matrix_transpose", x)._spec.shape) < 2:
        raise ShapeError(f"matrix_transpose: expected at least 2 axes, not shape {x.shape}.")
    return _view(x, *_swapped(x._spec, -2, -1))


def transpose_2d(x: Tensor) -> Tensor:
    if len(x._spec.shape) != 2:
        raise ShapeError(f"T: expected a matrix, not shape {x.shape}; use mT or permute.")
    return _view(x, *_swapped(x._spec, -2, -1))


def moveaxis(x: Tensor, source: int | Sequence[int], destination: int | Sequence[int], /) -> Tensor:
    """Return a view with the `source` axes at the `destination` positions."""
    rank = arguments.tensor("moveaxis", x).ndim
    moved, places = axes_of("moveaxis", source, rank), axes_of("moveaxis", destination, rank)
    if len(moved) != len(places):
        raise AxisError(f"moveaxis: cannot move the axes {source} to {destination}.")
    at, rest = dict(zip(places, moved, strict=True)), (a for a in range(rank) if a not in moved)
    return _Permute(tuple([at[p] if p in at else next(rest) for p in range(rank)])).forward(x)


def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Tensor:
    """Return a view that repeats `x` to fill `shape`. It cannot be written to."""
    sizes = arguments.shape("broadcast_to", shape)
    if not stretches(arguments.tensor("broadcast_to", x).shape, sizes):
        raise ShapeError(f"broadcast_to: cannot broadcast {x.shape} to {sizes}.")
    return _Broadcast(sizes).forward(x)


def expand(x: Tensor, shape: Any) -> Tensor:
    sizes = integers("expand", "a size", shape)
    own = (-1,) * (len(sizes) - x.ndim) + x.shape
    return broadcast_to(
        x, [old if new == -1 else new for new, old in zip(sizes, own, strict=False)]
    )


def common_shape(op: str, *shapes: Shape) -> Shape:
    try:
        return broadcast((), *shapes) if len(shapes) < 2 else broadcast(*shapes)
    except ShapeError as error:
        raise ShapeError(f"{op}: {error}") from None


@both_spellings
def flip(x: Tensor, /, *, axis: Axes = None) -> Tensor:
    """Return a view that runs backwards along the given axes, by default all."""
    axes = axes_of("flip", axis, arguments.tensor("flip", x).ndim)
    return select(
        x, [sliced(n, slice(None, None, -1 if a in axes else 1)) for a, n in enumerate(x.shape)]
    )


@both_spellings
def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Return a view for each position along `axis`."""
    axis = axis_of("unstack", axis, arguments.tensor("unstack", x).ndim)
    return tuple(along(x, axis, position) for position in range(x.shape[axis]))


def split(x: Tensor, size: int | Sequence[int], axis: int) -> tuple[Tensor, ...]:
    axis = axis_of("split", axis, x.ndim)
    length, sizes = x.shape[axis], integers("split", "a size", size)
    if not several(size) and sizes[0] > 0:
        sizes = tuple(min(sizes[0], length - start) for start in range(0, length or 1, sizes[0]))
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise ShapeError(f"split: cannot cut axis {axis} of {x.shape} into pieces of {size}.")
    ends = itertools.accumulate(sizes, initial=0)
    return tuple(along(x, axis, between(*piece)) for piece in itertools.pairwise(ends))


def chunk(x: Tensor, chunks: int, axis: int) -> tuple[Tensor, ...]:
    if integer("chunk", "chunks", chunks) < 1:
        raise ValueError(f"chunk: chunks must be at least 1, not {chunks}.")
    total = x.shape[axis_of("chunk", axis, x.ndim)]
    size = (total + chunks - 1) // chunks
    if type(total) is int:
        return split(x, size, axis)
    if isinstance(last := total - size * (chunks - 1), Symbolic):
        last.rule_out(0)  # There would be fewer chunks.
    return split(x, [*[size] * (chunks - 1), last], axis)
