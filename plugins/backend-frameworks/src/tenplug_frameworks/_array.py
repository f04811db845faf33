"""A framework's tensor with operators, so that a formula is written once and reads as one."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tenplug.plugin import DType
from tenplug_frameworks._framework import BOOL, INT64, Framework, Native, Reduction, Shape

_PREDICATES = frozenset(("equal", "not_equal", "less", "less_equal", "isnan"))


def _operator(name: str, *, swap: bool = False) -> Callable[[Array, Array | float], Array]:
    def operator(self: Array, other: Array | float) -> Array:
        other = self.like(other)
        return apply(name, other, self) if swap else apply(name, self, other)

    return operator


class Array:
    """An immutable tensor in a framework. Its dtype and shape are known without asking there."""

    __slots__ = ("dtype", "framework", "native", "shape")

    def __init__(self, framework: Framework, native: Native, dtype: DType, shape: Shape) -> None:
        self.framework = framework
        self.native = native
        self.dtype = dtype
        self.shape = shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def like(self, value: Array | float) -> Array:
        """Return a number as a constant of this dtype, and an array as it is."""
        return value if isinstance(value, Array) else constant(self.framework, value, self.dtype)

    def item(self) -> Any:
        """Wait for the only element, and return it."""
        return self.framework.to_host(self.native).item()

    def isnan(self) -> Array:
        return apply("isnan", self)

    def to(self, dtype: DType) -> Array:
        if dtype is self.dtype:
            return self
        return Array(self.framework, self.framework.cast(self.native, dtype), dtype, self.shape)

    def bitcast(self, dtype: DType) -> Array:
        """Return the same bytes in another dtype; as a vector, if that has another width."""
        if dtype is self.dtype:
            return self
        native = self.framework.bitcast(self.reshape(-1).native, dtype)
        count = self.size * self.dtype.itemsize // dtype.itemsize
        vector = Array(self.framework, native, dtype, (count,))
        return vector.reshape(*self.shape) if count == self.size else vector

    def reshape(self, *shape: int) -> Array:
        if -1 in shape:
            rest = self.size // -math.prod(shape)
            shape = tuple(rest if size == -1 else size for size in shape)
        if shape == self.shape:
            return self
        return self._with(self.framework.reshape(self.native, shape), shape)

    def transpose(self, *order: int) -> Array:
        shape = tuple(self.shape[axis] for axis in order)
        moving = [axis for axis in order if self.shape[axis] > 1]
        if moving == sorted(moving):
            return self.reshape(*shape)
        return self._with(self.framework.transpose(self.native, order), shape)

    def broadcast(self, *shape: int) -> Array:
        if math.prod(shape) == self.size:
            return self.reshape(*shape)
        return self._with(self.framework.broadcast(self.native, shape), shape)

    def rows(self, start: int, stop: int) -> Array:
        if stop - start == self.shape[0]:
            return self
        native = self.framework.rows(self.native, start, stop)
        return self._with(native, _resized(self.shape, 0, stop - start))

    def take(self, index: Array, axis: int = 0) -> Array:
        native = self.framework.take(self.native, index.reshape(-1).native, axis)
        return self._with(native, _resized(self.shape, axis, index.size))

    def put(self, index: Array, values: Array) -> Array:
        return self._update(self.framework.put, index, values)

    def add_at(self, index: Array, values: Array) -> Array:
        return self._update(self.framework.add_at, index, values)

    def reduce(self, kind: Reduction) -> Array:
        if self.shape[1] == 1:
            return self
        return self._with(self.framework.reduce(kind, self.native), _resized(self.shape, 1, 1))

    def scan(self, kind: Literal["sum", "prod"]) -> Array:
        return self._with(self.framework.scan(kind, self.native), self.shape)

    def argsort(self) -> Array:
        return self._with(self.framework.argsort(self.native), self.shape)

    def matmul(self, other: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
        native = self.framework.matmul(self.native, other.native, transpose_a, transpose_b)
        rows, columns = self.shape[2 if transpose_a else 1], other.shape[1 if transpose_b else 2]
        return self._with(native, (self.shape[0], rows, columns))

    def _update(self, update: Callable[..., Native], index: Array, values: Array) -> Array:
        values = values.reshape(index.size, self.shape[1])
        return self._with(update(self.native, index.reshape(-1).native, values.native), self.shape)

    def _with(self, native: Native, shape: Shape) -> Array:
        return Array(self.framework, native, self.dtype, shape)

    __add__ = _operator("add")
    __sub__ = _operator("subtract")
    __mul__ = _operator("multiply")
    __truediv__ = _operator("divide")
    __xor__ = _operator("bitwise_xor")
    __lshift__ = _operator("left_shift")
    __rshift__ = _operator("right_shift")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("less", swap=True)
    __ge__ = _operator("less_equal", swap=True)

    def __eq__(self, other: Array | float) -> Array:  # type: ignore[override]
        return apply("equal", self, self.like(other))

    def __ne__(self, other: Array | float) -> Array:  # type: ignore[override]
        return apply("not_equal", self, self.like(other))

    def __and__(self, other: Array | int) -> Array:
        return apply("logical_and" if self.dtype is BOOL else "bitwise_and", self, self.like(other))

    def __or__(self, other: Array | int) -> Array:
        return apply("logical_or" if self.dtype is BOOL else "bitwise_or", self, self.like(other))

    def __neg__(self) -> Array:
        return self * -1

    def __abs__(self) -> Array:
        return apply("abs", self) if self.dtype.floating else where(self < 0, -self, self)


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def apply(name: str, *operands: Array) -> Array:
    """Return one of `Framework.functions` of the operands."""
    last = operands[-1]
    native = last.framework.functions[name](*[x.native for x in operands])
    dtype = BOOL if name in _PREDICATES else last.dtype
    return Array(last.framework, native, dtype, _joint_shape(*[x.shape for x in operands]))


_joint_shape = functools.lru_cache(4096)(np.broadcast_shapes)


def where(condition: Array, a: Array | float, b: Array | float) -> Array:
    """Choose between `a` and `b`, of which at least one is an array."""
    typed = a if isinstance(a, Array) else b
    assert isinstance(typed, Array)
    return apply("where", condition, typed.like(a), typed.like(b))


def concat(parts: Sequence[Array], axis: int = 0) -> Array:
    first = parts[0]
    if len(parts) == 1:
        return first
    native = first.framework.concat([part.native for part in parts], axis)
    shape = _resized(first.shape, axis, sum(part.shape[axis] for part in parts))
    return Array(first.framework, native, first.dtype, shape)


def arange(framework: Framework, count: int) -> Array:
    return Array(framework, framework.arange(count), INT64, (count,))


def from_bytes(framework: Framework, data: bytes | memoryview, dtype: DType) -> Array:
    """Upload a vector."""
    host = np.frombuffer(data, dtype.numpy).copy()
    return Array(framework, framework.from_host(host), dtype, host.shape)


def constant(framework: Framework, value: float, dtype: DType) -> Array:
    """Return a number as a vector of one element."""
    with np.errstate(over="ignore"):
        return remembered(framework, np.array(value, dtype.numpy).tobytes(), dtype)


remembered = functools.lru_cache(1024)(from_bytes)
"""`from_bytes` for constants. Bytes make a better key than numbers, among which 0.0 == -0.0."""
