"""What a conformance case is: a function of tensors with its twin in NumPy, or a scenario."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import tenplug as tp
from tenplug.plugin import ARRAY_OPS, DTYPES, NN_OPS, DType

Array = NDArray[Any]
Shape = tuple[int, ...]

SCHEMAS = ARRAY_OPS | NN_OPS

FLOATS = tuple(dtype for dtype in DTYPES.values() if dtype.floating)
HALVES = (tp.float16, tp.bfloat16)
INTEGERS = tuple(dtype for dtype in DTYPES.values() if dtype.integral)
NUMBERS = (*FLOATS, *INTEGERS)
COMPLEX = tuple(dtype for dtype in DTYPES.values() if dtype.complex)
BITS = (*INTEGERS, tp.bool)
ORDERED = tuple(dtype for dtype in DTYPES.values() if not dtype.complex)
EVERY = (*COMPLEX, *ORDERED)

SHAPES: list[Shape] = [(), (0, 3), (1,), (7,), (3, 67), (2, 3, 4, 5), (70_001,), (263, 257)]
"""0-d, empty, below and above a vector or a warp, ragged, and many blocks or threads' worth."""


class Accuracy(enum.Enum):
    """How a floating result is computed, which decides its tolerance (see `_tolerance`)."""

    EXACT = "moved or picked, never rounded"
    POINTWISE = "a function of one element of each input"
    RELATIVE = "the same, where the result is tiny and its digits still count"
    ACCUMULATED = "many terms, added in at least float32 and rounded once"
    COMPOSED = "several such steps"


class Arg(NamedTuple):
    """A random input. Its dtype is the one being tried, unless it has its own.

    Values lie in [low, high). Without `low`, floats lie in [-3, 3) and integers span their type.
    Both parts of a complex number are drawn like floats. `then` reworks what was drawn.
    """

    shape: Shape
    low: float | None = None
    high: float = 3
    dtype: DType | None = None
    then: Callable[[Array], Array] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """One entry of `CASES`, which only the kit makes. `str(case)` is its name.

    Attributes:
        section: The part of the contract that it tries: "ops", "hal", "streams", "memory",
            "graphs", "modes", "sharing" or "batches".
    """

    name: str
    _: KW_ONLY
    section: str = "ops"

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<case {self.name!r}>"


@dataclass(frozen=True, eq=False, repr=False)
class OpCase(Case):
    """A function of tensors, and the same in NumPy, which is given double precision.

    Either may return a tuple, of which only the first item is differentiated.

    Attributes:
        inputs: Several sets of arguments.
        special: Whether to try NaN, infinities and zeros too.
        gradient: Whether to check gradients.
        about: The ops that it is there for, if the first word of its name is not that op.
    """

    function: Callable[..., Any]
    expected: Callable[..., Any]
    inputs: Sequence[Sequence[Arg | Shape]]
    dtypes: Sequence[DType] = FLOATS
    accuracy: Accuracy = Accuracy.COMPOSED
    special: bool = False
    gradient: bool = True
    about: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Scenario(Case):
    """A function that puts a device through something, and raises if it does not hold up.

    Attributes:
        guarded: Whether to run it once more, with guard bytes round every tensor.
        about: The ops that it is there for, if any.
    """

    function: Callable[[tp.Device], None]
    guarded: bool = False
    about: str = ""


class Section(list[Scenario]):
    """The scenarios of one section. As a decorator it adds one, named after the function."""

    def __init__(self, name: str, *, guarded: bool = False) -> None:
        self.name, self.guarded = name, guarded

    def __call__(self, function: Callable[[tp.Device], None]) -> Callable[[tp.Device], None]:
        name = f"{self.name}: {function.__name__.replace('_', ' ')}"
        self.append(Scenario(name, function, self.guarded, section=self.name))
        return function


def ops_of(case: Case) -> list[str]:
    """Return the ops of the contract that a case is there for, their backward ops included."""
    if isinstance(case, Scenario):
        return case.about.split()
    assert isinstance(case, OpCase)
    words = case.about.split() or [case.name.replace(",", " ").split()[0]]
    forward = [word for word in words if word in SCHEMAS]
    stems = tuple(f"{op}_backward" for op in forward if case.gradient)
    return [*forward, *(op for op in SCHEMAS if op.startswith(stems))]


def namespace(x: Any) -> Any:
    """Return the module whose functions take `x`."""
    return tp if isinstance(x, tp.Tensor) else np


def both(
    name: str, function: Callable[..., Any], *inputs: Sequence[Arg | Shape], **options: Any
) -> OpCase:
    """Return a case whose function means the same for tensors and for NumPy arrays."""
    return OpCase(name, function, function, inputs, **options)
