"""Sizes and numbers of an exported graph that depend on the sizes of its inputs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tenplug.plugin._errors import ShapeError

MAX_BITS = 1024
"""No integer in a file, or on the way to a formula's value, is longer. That is float64's range."""


def _power(base: Any, exponent: Any) -> Any:
    exact = isinstance(base, int) and isinstance(exponent, int)
    if exact and (base.bit_length() - 1) * max(exponent, 0) > MAX_BITS:
        raise OverflowError
    return base**exponent


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "**": _power,
    "max": max,
    "min": min,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


@dataclass(frozen=True)
class Formula:
    """One of `OPERATORS` on two numbers or formulas, or else, alone, the name of a size."""

    op: str
    operands: tuple[Any, ...] = ()

    def value(self, sizes: Mapping[str, int], known: dict[int, Any] | None = None) -> Any:
        """Return the number, or raise `ShapeError` if there is none for these sizes.

        Args:
            known: The values of formulas by their `id`, to share among calls with the same sizes.
        """
        if not self.operands:
            return sizes[self.op]
        known = {} if known is None else known
        if id(self) not in known:
            a, b = self.operands
            a = a.value(sizes, known) if isinstance(a, Formula) else a
            b = b.value(sizes, known) if isinstance(b, Formula) else b
            known[id(self)] = self._applied(a, b)
        return known[id(self)]

    def _applied(self, a: Any, b: Any) -> Any:
        try:
            result = OPERATORS[self.op](a, b)
            if isinstance(result, int) and result.bit_length() > MAX_BITS:
                raise OverflowError
        except ZeroDivisionError:
            raise ShapeError(f"{self} divides by zero") from None
        except OverflowError:
            raise ShapeError(f"{self} is too large") from None
        if isinstance(result, complex):
            raise ShapeError(f"{self} is not a real number")
        return result

    def __str__(self) -> str:
        if not self.operands:
            return self.op
        if self.op in ("max", "min"):
            return f"{self.op}({self.operands[0]}, {self.operands[1]})"
        a, b = (f"({x})" if getattr(x, "operands", ()) else x for x in self.operands)
        return f"{a} {self.op} {b}"
