"""The attributes that a node from a file may have, and the shapes that its views give."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tenplug.plugin import MAX_RANK, DType, Span
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.rules import stretches

Attrs = Mapping[str, Any]
Test = Callable[[Any], bool]

VIEWS = {
    "reshape": ("shape",),
    "permute": ("axes",),
    "broadcast": ("shape",),
    "select": ("picks",),
    "diagonal": (),
}
"""The attributes of each view."""


def require(holds: object, problem: str) -> None:
    """Raise `ShapeError` unless something holds."""
    if not holds:
        raise ShapeError(problem)


def _integer(least: int, limit: int) -> Test:
    return lambda x: type(x) is int and least <= x < limit


def _several(test: Test, fewest: int = 0, most: float = MAX_RANK) -> Test:
    return lambda x: type(x) is tuple and fewest <= len(x) <= most and all(map(test, x))


def _flag(x: Any) -> bool:
    return type(x) is bool


_size, _axis, _int64 = _integer(0, 2**60), _integer(0, MAX_RANK), _integer(-(2**63), 2**63)


def is_shape(x: Any) -> bool:
    """Return whether a tensor can have this shape. A size of 0 must not hide absurd ones."""
    return _several(_size)(x) and math.prod(filter(None, x)) < 2**60


def _pick(x: Any) -> bool:
    if type(x) is Span:
        return _int64(x.start) and _size(x.length) and _int64(x.step) and x.step != 0
    return x is None or _size(x)


def _step(x: Any) -> bool:
    return type(x) is tuple and tuple(map(type, x)) == (str, dict) and x[0] in VIEWS


_KINDS: dict[str, tuple[str, Test]] = {
    "causal ceil_mode complete decoupled descending keepdims nesterov right wrap": (
        "a bool",
        _flag,
    ),
    "axis": ("an axis", _axis),
    "axes": ("distinct axes", lambda x: _several(_axis)(x) and len(set(x)) == len(x)),
    "k rows": ("a size", _size),
    "groups": ("a positive integer below 2**31", _integer(1, 2**31)),
    "ignore_index": ("an int64", _int64),
    "shape": ("a shape", is_shape),
    "sizes": ("positive sizes", _several(_integer(1, 2**60))),
    "dilation kernel stride": ("two integers from 1 to 2**31", _several(_integer(1, 2**31), 2, 2)),
    "padding": ("two integers from 0 to 2**31", _several(_integer(0, 2**31), 2, 2)),
    "needs": ("a bool for each output", _several(_flag)),
    "norm": ("backward, forward or ortho", lambda x: x in ("backward", "forward", "ortho")),
    "origin": ("a string", lambda x: type(x) is str),
    "dtype": ("a dtype", lambda x: type(x) is DType),
    "picks": ("positions, spans and nulls", _several(_pick, 0, 2 * MAX_RANK)),
    "path": ("views", _several(_step, 1, math.inf)),
}
KINDS = {name: kind for names, kind in _KINDS.items() for name in names.split()}
"""What an attribute of each name is, in words and as a test."""


def check_attrs(attrs: Attrs, names: Collection[str]) -> None:
    """Raise unless there are just these attributes, each of its kind."""
    if attrs.keys() != set(names):
        raise ShapeError(f"its attributes must be {sorted(names)}, not {reprlib.repr([*attrs])}")
    for name, value in attrs.items():
        kind, test = KINDS[name]
        if not test(value):
            raise ShapeError(f"{name} must be {kind}, not {reprlib.repr(value)}")


def viewed(op: str, attrs: Attrs, shape: Shape) -> Shape:
    """Return the shape of a view, which must lie inside a tensor of `shape`."""
    check_attrs(attrs, VIEWS[op])
    if op == "select":
        return _selected(attrs["picks"], shape)
    if op == "diagonal":
        require(len(shape) >= 2, f"shape {shape} has no diagonal")
        return (*shape[:-2], min(shape[-2:]))
    if op == "permute":
        axes = attrs["axes"]
        require(sorted(axes) == [*range(len(shape))], f"{axes} is no order of the axes of {shape}")
        return tuple([shape[axis] for axis in axes])
    target: Shape = attrs["shape"]
    fits = math.prod(shape) == math.prod(target) if op == "reshape" else stretches(shape, target)
    require(fits, f"cannot {op} {shape} to {target}")
    return target


def _selected(picks: tuple[Any, ...], shape: Shape) -> Shape:
    out, sizes = [], list(shape)
    for pick in picks:
        if pick is None:
            out.append(1)
            continue
        require(sizes, f"it picks from more axes than {shape} has")
        size, (start, length, step) = sizes.pop(0), pick if type(pick) is Span else Span(pick, 1)
        if length and not (0 <= start < size and 0 <= start + (length - 1) * step < size):
            raise ShapeError(f"{pick} is outside an axis of size {size} in shape {shape}")
        out += [length] * (type(pick) is Span)
    return (*out, *sizes)


def region(path: tuple[tuple[str, Attrs], ...], shape: Shape) -> Shape:
    """Return the shape of the region that the path of a `write` leads to."""
    repeats = False
    for op, attrs in path:
        before, shape = shape, viewed(op, attrs, shape)
        require(is_shape(shape), f"no tensor can have the shape {shape}")
        # Whether picks leave any repeats depends on strides. The write itself looks at those.
        repeats = math.prod(shape) > math.prod(before) or (repeats and op != "select")
    require(not repeats, "it writes to a broadcast view")
    return shape
