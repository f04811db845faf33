"""Comparing elements, and choosing between them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, overload

from tenplug import ops
from tenplug.ops import arguments
from tenplug.ops.elementwise import equality, numeric, ordered, ordering
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.tensor.numbers import integer_range
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, broadcast, common_dtype, stretches
from tenplug.tensor.tensor import Operand, Tensor


def _comparing(op: Op, holds: Callable[..., bool]) -> Callable[..., Tensor]:
    quick = op.binary()

    def compare(a: Operand, b: Operand) -> Tensor:
        try:
            return quick(a, b)
        except OverflowError:
            # A number outside the tensor's range is on the same side of every element, as of 0.
            x = a if isinstance(a, Tensor) else arguments.tensor(op.name, b)
            answer = holds(*(0 if isinstance(each, Tensor) else each for each in (a, b)))
            return ops.creation.full_like(x, answer, dtype=bool_)

    return compare


_equal = _comparing(Op("equal", equality), operator.eq)
_not_equal = _comparing(Op("not_equal", equality, None, lambda a, b: ~equal(a, b)), operator.ne)
_less = _comparing(Op("less", ordering), operator.lt)
_less_equal = _comparing(
    Op("less_equal", ordering, None, lambda a, b: less(a, b) | equal(a, b)), operator.le
)


def equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 == x2`."""
    return _equal(x1, x2)


def not_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 != x2`."""
    return _not_equal(x1, x2)


def less(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 < x2`."""
    return _less(x1, x2)


def less_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 <= x2`."""
    return _less_equal(x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 > x2`."""
    return arguments.speaking_as("greater", _less, x2, x1)


def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """Return `x1 >= x2`."""
    return arguments.speaking_as("greater_equal", _less_equal, x2, x1)


def isnan(x: Tensor, /) -> Tensor:
    """Return whether each element is NaN, or has a part that is."""
    return arguments.tensor("isnan", x) != x


def isinf(x: Tensor, /) -> Tensor:
    """Return whether each element is infinite, or has a part that is."""
    if arguments.tensor("isinf", x).dtype.complex:
        return isinf(ops.complex_numbers.real(x)) | isinf(ops.complex_numbers.imag(x))
    return (x == math.inf) | (x == -math.inf)


def isfinite(x: Tensor, /) -> Tensor:
    """Return whether each element is neither infinite nor NaN."""
    if arguments.tensor("isfinite", x).dtype.complex:
        return isfinite(ops.complex_numbers.real(x)) & isfinite(ops.complex_numbers.imag(x))
    return (x < math.inf) & (x > -math.inf)


def _where_rule(condition: Type, a: Type, b: Type) -> Typing:
    if condition.dtype is not bool_:
        raise DTypeError(f"the condition must be bool, not {condition.dtype}.")
    out = Type(broadcast(condition.shape, a.shape, b.shape), common_dtype(a, b))
    return Typing([Type(out.shape, bool_), out, out], [out])


_WHERE = Op(
    "where",
    _where_rule,
    (
        None,
        lambda grad, condition: where(condition, grad, 0),
        lambda grad, condition: where(condition, 0, grad),
    ),
)


@overload
def where(condition: Tensor, /) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor: ...
def where(condition: Tensor, x1: Operand | None = None, x2: Operand | None = None, /) -> Any:
    """Return `x1` where `condition` holds, and `x2` elsewhere. With neither, it is `nonzero`."""
    if x1 is None and x2 is None:
        return ops.gathering.nonzero(condition)
    return _WHERE(condition, x1, x2)


def masked_fill(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    if not stretches(arguments.tensor("masked_fill", mask, "the mask").shape, x.shape):
        raise ShapeError(f"masked_fill: a mask of shape {mask.shape} does not fit {x.shape}.")
    if isinstance(value, float) and not x.dtype.floating:
        value = ops.creation.full((), value, dtype=x.dtype, device=x.device)
    return where(mask, value, x).to(x.dtype)


def _share(grad: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return where(loses, 0, where(ties, grad / 2, grad))


_MAXIMUM = Op(
    "maximum",
    ordered,
    (
        lambda grad, a, b: _share(grad, a < b, a == b),
        lambda grad, a, b: _share(grad, a > b, a == b),
    ),
)
_MINIMUM = Op(
    "minimum",
    ordered,
    (
        lambda grad, a, b: _share(grad, a > b, a == b),
        lambda grad, a, b: _share(grad, a < b, a == b),
    ),
)


def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the larger of each pair, or NaN if either is. A tie splits the gradient."""
    return _MAXIMUM(x1, x2)


def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the smaller of each pair, or NaN if either is. A tie splits the gradient."""
    return _MINIMUM(x1, x2)


_CLIP = Op(
    "clip",
    numeric,
    (
        lambda grad, x, low, high: where((x >= low) & (x <= high), grad, 0),
        lambda grad, x, low, high: where((x < low) & (low <= high), grad, 0),
        lambda grad, x, low, high: where((x > high) | (low > high), grad, 0),
    ),
    lambda x, low, high: minimum(maximum(x, low), high),
)


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Return `x` limited to a range. The gradient passes on its bounds too."""
    x = arguments.tensor("clip", x)
    if x.dtype.floating or x.dtype.complex:
        return _CLIP(x, -math.inf if min is None else min, math.inf if max is None else max)
    if x.dtype.integral:  # A bound beyond what the dtype holds limits nothing.
        valid = integer_range(x.dtype)
        min = None if isinstance(min, int) and min < valid[0] else min
        max = None if isinstance(max, int) and max > valid[-1] else max
    out = x.clone() if min is None else arguments.speaking_as("clip", maximum, x, min)
    return out if max is None else arguments.speaking_as("clip", minimum, out, max)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Return `input` limited to a range: PyTorch's name for `clip`."""
    return arguments.speaking_as("clamp", clip, input, min, max)
