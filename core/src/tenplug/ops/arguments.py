"""Checks of the arguments that are not an op's inputs. Errors start with the function's name."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tenplug.plugin import DTYPES, DType
from tenplug.plugin._dtypes import complex64
from tenplug.plugin._errors import DeviceError, DTypeError, ShapeError
from tenplug.plugin._spec import MAX_RANK, Shape
from tenplug.tensor.numbers import Symbolic, number_dtype
from tenplug.tensor.rules import integer, integers
from tenplug.tensor.tensor import Tensor


def tensor(op: str, x: object, name: str = "x") -> Tensor:
    """Return `x` if it is a tensor."""
    if isinstance(x, Tensor):
        return x
    raise DTypeError(
        f"{op}: {name} must be a Tensor, not {type(x).__name__}; tp.asarray makes one."
    )


def ordered(op: str, x: object, name: str = "x") -> Tensor:
    """Return `x` if it is a tensor whose elements can be compared."""
    found = tensor(op, x, name)
    if found.dtype.complex:
        raise DTypeError(f"{op}: {found.dtype} values have no order.")
    return found


def count(op: str, name: str, value: Any, least: int = 0) -> int:
    """Return an integer that is at least `least`."""
    found = integer(op, name, value)
    if found < least:
        raise ValueError(f"{op}: {name} must be at least {least}, not {found}.")
    return found


def floating(op: str, x: object, name: str = "the input") -> Tensor:
    """Return `x` if it is a tensor of real floating-point numbers."""
    found = tensor(op, x, name)
    if not found.dtype.floating:
        raise DTypeError(f"{op}: {name} must be floating point, not {found.dtype}.")
    return found


def choice(op: str, name: str, value: str, choices: Sequence[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if value not in choices:
        *others, last = map(repr, choices)
        listed = f"{', '.join(others)} or {last}" if others else last
        raise ValueError(f"{op}: {name} must be {listed}, not {value!r}.")
    return value


def speaking_as(op: str, function: Callable[..., Tensor], *args: Any) -> Tensor:
    """Call an op on behalf of a function with another name, which its errors then start with."""
    try:
        return function(*args)
    except (ShapeError, DTypeError, DeviceError, OverflowError) as error:
        raise type(error)(f"{op}:{str(error).partition(':')[2]}") from None


def dtype(op: str, value: object, default: DType) -> DType:
    """Return the dtype that `value` names: one of ours, or its name, or NumPy's."""
    if value is None or isinstance(value, DType):
        return value or default
    name = value if isinstance(value, str) else getattr(value, "name", None)
    name = name or getattr(value, "__name__", "")
    found = DTYPES.get({"float": "float64", "int": "int64"}.get(str(name), str(name)))
    if found is None:
        raise DTypeError(f"{op}: {value!r} is not a dtype. There are {', '.join(DTYPES)}.")
    return found


def shape(op: str, value: Any) -> Shape:
    """Return one size or several as a shape."""
    sizes = integers(op, "a size", value)
    if sizes and min(sizes) < 0:
        raise ShapeError(f"{op}: shape {sizes} has a negative size.")
    check_limits(op, sizes)
    return sizes


def check_limits(op: str, sizes: Shape) -> None:
    """Raise if no tensor can have this shape, not even as a view."""
    if len(sizes) > MAX_RANK:
        raise ShapeError(f"{op}: a tensor can have {MAX_RANK} axes, not {len(sizes)}.")
    if math.prod(filter(None, sizes)) >= 2**60:
        raise ShapeError(f"{op}: shape {sizes} is too large: the limit is 2**60 elements.")


def per_axis(op: str, name: str, value: Any, rank: int, least: int) -> Shape:
    """Return one integer, or one for each of `rank` spatial axes, as the latter."""
    found = integers(op, name, value)
    if len(found) not in (1, rank) or not least <= min(found) <= max(found) < 2**31:
        count = ("an integer", "one or two integers", "one or three integers")[rank - 1]
        raise ValueError(f"{op}: {name} must be {count} from {least} up, not {value!r}.")
    return found if len(found) == rank else found * rank


def number(op: str, name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return a number within a closed range as a float."""
    if type(value) is not float and number_dtype(value) in (None, complex64):
        raise TypeError(f"{op}: {name} must be a number, not {value!r}.")
    if not low <= value <= high:
        raise ValueError(f"{op}: {name} must be between {low:g} and {high:g}, not {value!r}.")
    return value * 1.0 if isinstance(value, Symbolic) else float(value)  # type: ignore[operator]
