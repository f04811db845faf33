"""Reading the arguments of `einsum`."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

from tenplug.ops import arguments
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import integer
from tenplug.tensor.tensor import Tensor

Label = str | int
"""A letter, or a number from a list. The axes under `...` count back from -1, as they broadcast."""

Labels = tuple[Label, ...]
_Written = tuple[Label | EllipsisType, ...]


def describe(label: Label) -> str:
    """Return a label as an error names it."""
    hidden = isinstance(label, int) and label < 0
    return f"axis {label} of the ellipsis" if hidden else f"subscript {label!r}"


def parse(args: Sequence[Any]) -> tuple[list[Tensor], list[Labels], Labels]:
    """Return the operands, the label of each of their axes, and those of the output."""
    if args and isinstance(args[0], str):
        listed = len(args) == 2 and isinstance(args[1], list | tuple)
        given = args[1] if listed else args[1:]
        written, wanted = _from_equation(args[0])
    else:
        given = args[: len(args) // 2 * 2 : 2]
        written = tuple(map(_from_list, args[1::2]))
        wanted = _from_list(args[-1]) if given and len(args) % 2 else None
    if not given:
        raise TypeError("einsum: expected an equation, and at least one operand.")
    if len(given) != len(written):
        raise ValueError(f"einsum: {args[0]!r} is for {len(written)} operands, not {len(given)}.")
    operands = [arguments.tensor("einsum", x, "each operand") for x in given]
    inputs = [_fitted(*each) for each in zip(written, operands, range(len(given)), strict=True)]
    return operands, inputs, _output(wanted, written, inputs)


@functools.lru_cache(maxsize=256)
def _from_equation(equation: str) -> tuple[tuple[_Written, ...], _Written | None]:
    def read(text: str) -> _Written:
        before, ellipsis, after = text.partition("...")
        for character in before + after:
            if not (character.isascii() and character.isalpha()):
                raise ValueError(
                    f"einsum: unexpected {character!r} in {equation!r}. Subscripts are letters,"
                    " with at most one '...' for each operand."
                )
        return (*before, ..., *after) if ellipsis else tuple(before)

    left, arrow, right = "".join(equation.split()).partition("->")
    return tuple(map(read, left.split(","))), read(right) if arrow else None


def _from_list(items: object) -> _Written:
    if not isinstance(items, list | tuple | range):
        raise TypeError(
            "einsum: expected an equation first, or a list of subscripts after each operand, not"
            f" {type(items).__name__}."
        )
    numbers = [item if item is ... else integer("einsum", "a subscript", item) for item in items]
    if numbers.count(...) > 1 or any(isinstance(each, int) and each < 0 for each in numbers):
        raise ValueError(f"einsum: subscripts count from 0, with at most one ..., unlike {items}.")
    return tuple(numbers)


def _expanded(written: _Written, hidden: int) -> Labels:
    """Return the labels with `hidden` axes in place of the ellipsis."""
    parts = [range(-hidden, 0) if isinstance(each, EllipsisType) else [each] for each in written]
    return tuple([label for part in parts for label in part])


def _fitted(written: _Written, x: Tensor, position: int) -> Labels:
    named = len(written) - (... in written)
    labels = _expanded(written, x.ndim - named)
    if len(labels) != x.ndim:
        raise ShapeError(f"einsum: operand {position} has {named} subscripts, but shape {x.shape}.")
    return labels


def _output(
    wanted: _Written | None, written: Sequence[_Written], inputs: Sequence[Labels]
) -> Labels:
    counts = Counter(label for each in written for label in _expanded(each, 0))
    hidden = len(set().union(*inputs)) - len(counts)
    if wanted is None:
        wanted = (..., *sorted(label for label, count in counts.items() if count == 1))
    for label in _expanded(wanted, 0):
        if label not in counts or wanted.count(label) > 1:
            problem = "is repeated" if label in counts else "is in no operand"
            raise ValueError(f"einsum: {describe(label)} of the output {problem}.")
    return _expanded(wanted, hidden)
