"""Sizes and numbers of an exported graph that depend on the sizes of its inputs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "**": operator.pow,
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

    def value(self, sizes: Mapping[str, int]) -> Any:
        if not self.operands:
            return sizes[self.op]
        a, b = (x.value(sizes) if isinstance(x, Formula) else x for x in self.operands)
        return OPERATORS[self.op](a, b)

    def __str__(self) -> str:
        if not self.operands:
            return self.op
        if self.op in ("max", "min"):
            return f"{self.op}({self.operands[0]}, {self.operands[1]})"
        a, b = (f"({x})" if getattr(x, "operands", ()) else x for x in self.operands)
        return f"{a} {self.op} {b}"
