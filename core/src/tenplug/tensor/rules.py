"""The vocabulary of shape rules: types, promotion, broadcasting and axes.

A rule takes an op's inputs as `Type`s, then its attributes, and returns a `Typing`. It sees no
strides, devices or values, and does nothing with sizes but arithmetic and comparison, so that it
can also run on symbolic ones. `Op` puts its name before the message of any error.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeGuard, cast

from tenplug.plugin import DTYPES, DType
from tenplug.plugin._dtypes import bool_, complex64, complex128, float32, float64, int64
from tenplug.plugin._errors import AxisError, DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.numbers import Symbolic

Axes = SupportsIndex | Sequence[SupportsIndex] | None


class Type(NamedTuple):
    """A shape and a dtype. A Python number is `weak`: it gives way to a tensor's dtype."""

    shape: Shape
    dtype: DType
    weak: bool = False


class Typing(NamedTuple):
    """What each input is cast and broadcast to before the op, and what each output will be."""

    inputs: Sequence[Type | None]
    outputs: Sequence[Type | None]


def promote(a: DType, b: DType) -> DType:
    """Return the dtype in which tensors of two dtypes meet."""
    if a is b or b is bool_:
        return a
    if a is bool_:
        return b
    if a.complex or b.complex:
        return complex128 if complex128 in (a, b) or float64 in (a, b) else complex64
    if a.floating != b.floating:
        return a if a.floating else b
    if a.kind == b.kind:
        # Only float16 and bfloat16 are of one kind and size, and neither holds the other.
        return float32 if a.itemsize == b.itemsize else max(a, b, key=lambda t: t.itemsize)
    signed, unsigned = (a, b) if a.kind == "signed" else (b, a)
    if unsigned.itemsize == 8:
        raise DTypeError(f"no dtype holds both {a} and {b}; cast one of them first.")
    return DTYPES[f"int{8 * max(signed.itemsize, 2 * unsigned.itemsize)}"]


def common_dtype(*types: Type) -> DType:
    """Return the dtype in which tensors and Python numbers meet."""
    strong = weak = bool_
    for each in types:
        if each.weak:
            weak = promote(weak, each.dtype)
        else:
            strong = promote(strong, each.dtype)
    if weak.complex:
        return promote(strong, weak)
    exact = not (strong.floating or strong.complex)
    return weak if strong is bool_ or (weak.floating and exact) else strong


def floating(dtype: DType) -> DType:
    """Return the dtype in which a function of real numbers takes `dtype`."""
    return dtype if dtype.floating or dtype.complex else float32


def component(dtype: DType) -> DType:
    """Return the dtype of each part of a complex dtype; any other is its own."""
    return {complex64: float32, complex128: float64}.get(dtype, dtype)


def check_castable(op: str, source: DType, target: DType) -> None:
    """Raise if a cast would drop imaginary parts."""
    if source.complex and not (target.complex or target is bool_):
        raise DTypeError(f"{op}: {target} cannot hold complex values; take their real part.")


def statistics_dtype(dtype: DType) -> DType:
    """Return the dtype in which sums of a floating dtype are kept."""
    return float64 if dtype is float64 else float32


def common_floating(**named: Type | None) -> DType:
    """Return the dtype in which the inputs of a layer meet; each must be floating."""
    present = {name: each for name, each in named.items() if each is not None}
    for name, each in present.items():
        if not each.dtype.floating:
            raise DTypeError(f"{name} must be floating point, not {each.dtype}.")
    return common_dtype(*present.values())


def cast_to(dtype: DType, *types: Type | None) -> list[Type | None]:
    """Return `types` with another dtype."""
    return [each and Type(each.shape, dtype) for each in types]


def as_indices(name: str, index: Type) -> Type:
    """Return `index` as int64; it must hold integers."""
    if not index.dtype.integral:
        raise DTypeError(f"{name} must hold integers, not {index.dtype}.")
    return Type(index.shape, int64)


def broadcast(*shapes: Shape) -> Shape:
    """Return the shape that all of `shapes` stretch to."""
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result or not shape:
            continue
        rank = max(len(shape), len(result))
        left, right = ((1,) * (rank - len(each)) + each for each in (result, shape))
        for a, b in zip(left, right, strict=True):
            if a != b and a != 1 and b != 1:
                listed = " and ".join(map(str, shapes))
                raise ShapeError(f"cannot broadcast {listed}: the sizes {a} and {b} differ.")
        result = tuple(b if a == 1 else a for a, b in zip(left, right, strict=True))
    return result


def stretches(shape: Shape, target: Shape) -> bool:
    """Return whether `shape` broadcasts to exactly `target`."""
    return len(shape) <= len(target) and all(
        size in (1, wanted) for size, wanted in zip(shape[::-1], target[::-1], strict=False)
    )


def integer(op: str, name: str, value: SupportsIndex) -> int:
    """Return an argument as an int."""
    if isinstance(value, Symbolic) and value.dtype is int64:
        return cast(int, value)
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise TypeError(f"{op}: {name} must be an integer, not {value!r}.")


def several(values: object) -> TypeGuard[Iterable[Any]]:
    """Return whether an argument is several values. A 0-d array is one."""
    if type(values) is tuple:
        return True
    return isinstance(values, Iterable) and getattr(values, "ndim", None) != 0


def integers(op: str, name: str, values: SupportsIndex | Iterable[SupportsIndex]) -> Shape:
    """Return an argument that is one integer or several as a tuple."""
    if type(values) is int:
        return (values,)
    if type(values) is tuple:
        for each in values:
            if type(each) is not int:
                break
        else:
            return values
    if several(values):
        return tuple([each if type(each) is int else integer(op, name, each) for each in values])
    return (integer(op, name, values),)  # type: ignore[arg-type]


def axis_of(op: str, axis: SupportsIndex, rank: int) -> int:
    """Return an axis counted from the front."""
    position = axis if type(axis) is int else integer(op, "the axis", axis)
    if not -rank <= position < rank:
        raise AxisError(f"{op}: axis {position} is out of range for {rank} axes.")
    return position % rank


def axes_of(op: str, axes: Axes, rank: int) -> Shape:
    """Return distinct axes counted from the front, in the order given; None means all."""
    if axes is None:
        return tuple(range(rank))
    if type(axes) is int:
        return (axis_of(op, axes, rank),)
    found = tuple([axis_of(op, axis, rank) for axis in integers(op, "the axis", axes)])
    if len(set(found)) < len(found):
        raise AxisError(f"{op}: the axes {axes} name one axis twice.")
    return found
