"""Symbolic sizes: polynomials in the sizes of the inputs, which act as integers while tracing.

Comparing them needs a real value, so it takes the example's, and notes the outcome as a condition
for the runtime to check. tenplug's own code is taken to work for every size: there, a symbol is
unequal to all but itself, and what holds from size 2 on needs no condition. That keeps the special
cases of broadcasting and layout out of the graph, and the runtime checks all shapes again anyway.
"""

from __future__ import annotations

import functools
import math
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tenplug.loader._wording import Line, users_line
from tenplug.plugin._dtypes import float32, int64
from tenplug.runtime._formulas import Formula
from tenplug.tensor.numbers import Symbolic
from tenplug.tensor.tracing import refusal

_ONLY_CHECKS = {"tenplug.plugin._spec", "tenplug.tensor.memory", "tenplug.ops.views"}
_ONLY_CHECKS |= {"tenplug.ops.arguments", "tenplug.tensor.numbers"}
"""Modules whose comparisons decide strides and errors, never a result."""

_HUGE = 2**31


class Symbols:
    """The symbols of one export.

    Attributes:
        examples: The size that each has in the example.
        conditions: What the trace assumes of them, with the first line that did.
    """

    def __init__(self) -> None:
        self.examples: dict[str, int] = {}
        self.conditions: dict[Formula, Line] = {}

    def named(self, name: str, example: int) -> Size:
        self.examples[name] = example
        return Size(self, {(_Atom(name, Formula(name), True),): 1})


class _Atom(NamedTuple):
    """A symbol, or a division that leaves a remainder. `rising` if it grows with each symbol."""

    text: str
    formula: Formula
    rising: bool


Terms = Mapping[tuple[_Atom, ...], int]
"""The coefficient of each sorted product of atoms. None is zero."""


def formula_of(value: Any) -> Any:
    return value.formula if isinstance(value, Quantity) else value


def _arithmetic(op: str, swap: bool = False) -> Callable[[Quantity, Any], Any]:
    def method(self: Quantity, other: Any) -> Any:
        other = other.item() if isinstance(other, np.number) else other
        if not isinstance(other, int | float | Quantity):
            return NotImplemented
        a, b = (other, self) if swap else (self, other)
        if op in _EXACT and isinstance(a, int | Size) and isinstance(b, int | Size):
            return _size(self.symbols, _EXACT[op](self.symbols, _terms(a), _terms(b)))
        return Quantity(self.symbols, Formula(op, (formula_of(a), formula_of(b))))

    return method


def _comparison(holds: Callable[[Any, Any], bool]) -> Callable[[Quantity, Any], Any]:
    def method(self: Quantity, other: Any) -> Any:
        if not isinstance(other, int | float | np.number | Quantity):
            return NotImplemented
        return holds(self, other.item() if isinstance(other, np.number) else other)

    return method


def _asker() -> str:
    """Return the module that is comparing sizes, or "" for the user's own code."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    name = str(frame.f_globals.get("__name__"))
    return name if name.startswith("tenplug.") else ""


def _example(symbols: Symbols, value: Any, least: int) -> Any:
    sizes = {name: max(size, least) for name, size in symbols.examples.items()}
    return value.formula.value(sizes) if isinstance(value, Quantity) else value


def _assume(symbols: Symbols, op: str, a: Any, b: Any) -> None:
    symbols.conditions.setdefault(Formula(op, (formula_of(a), formula_of(b))), users_line())


def _at_most(a: Any, b: Any) -> bool:
    symbols = (a if isinstance(a, Quantity) else b).symbols
    asker = _asker()
    low, high = (_example(symbols, each, 2 if asker else 0) for each in (a, b))
    holds = bool(low <= high)
    if asker and (asker in _ONLY_CHECKS or max(abs(low), abs(high)) >= _HUGE):
        return holds
    slack = b - a if holds else a - b
    if isinstance(slack, int):
        return holds
    if asker and isinstance(slack, Size) and slack.rising:
        smallest = 1 if asker == "tenplug.ops.spans" else 2  # A slice may be cut short at 1.
        least = slack.formula.value(dict.fromkeys(symbols.examples, smallest))
        if least > 0 or (holds and least == 0):
            return holds
    holds = bool(_example(symbols, a, 0) <= _example(symbols, b, 0))  # The example itself must run.
    _assume(symbols, *(("<=", a, b) if holds else ("<", b, a)))
    return holds


def _equal(a: Quantity, b: Any) -> bool:
    difference, asker = a - b if b not in (math.inf, -math.inf) else 1, _asker()
    if isinstance(difference, int) or formula_of(b) == a.formula:
        return isinstance(difference, Quantity) or difference == 0
    holds = _example(a.symbols, difference, 2 if asker else 0) == 0
    # Sizes that differ only by how they round, as h and 2 * (h // 2), may be meant to be equal.
    rounded = isinstance(difference, Size) and difference.rounded
    if asker and not (holds and rounded and _example(a.symbols, difference, 0) == 0):
        return False
    if holds and not rounded and not isinstance(b, Quantity):
        a.fix(f"compares it to {b}")
    if asker not in _ONLY_CHECKS:
        _assume(a.symbols, "==" if holds else "!=", a, b)
    return bool(holds)


class Quantity(Symbolic):
    """Any number that depends on sizes."""

    __array_ufunc__ = None
    dtype = float32

    def __init__(self, symbols: Symbols, formula: Formula) -> None:
        self.symbols, self.formula = symbols, formula

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __truediv__, __rtruediv__ = _arithmetic("/"), _arithmetic("/", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __pow__, __rpow__ = _arithmetic("**"), _arithmetic("**", True)
    __le__ = _comparison(_at_most)
    __ge__ = _comparison(lambda a, b: _at_most(b, a))
    __lt__ = _comparison(lambda a, b: not _at_most(b, a))
    __gt__ = _comparison(lambda a, b: not _at_most(a, b))
    __eq__ = _comparison(_equal)
    __ne__ = _comparison(lambda a, b: not _equal(a, b))

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other if isinstance(other, int | Size) else NotImplemented

    def __rmod__(self, other: Any) -> Any:
        return other - other // self * self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return not _equal(self, 0)

    def __hash__(self) -> int:
        return hash((id(self.symbols), self.formula))

    def __repr__(self) -> str:
        return str(self.formula)

    def rule_out(self, value: int) -> None:
        if _example(self.symbols, self, 0) == value:
            self.fix(f"needs it to be {value}")
        _assume(self.symbols, "!=", self, value)

    def fix(self, how: str = "needs it as a Python number, as len() and range() do") -> NoReturn:
        raise refusal(
            f"export: the model fixes the size {self}, since it {how}",
            "Take sizes from .shape and use them only in arithmetic and as arguments of ops, or"
            " do not mark this one as dynamic.",
        )

    def __index__(self) -> NoReturn:
        self.fix()

    __int__ = __float__ = __ceil__ = __floor__ = __trunc__ = __index__

    def __round__(self, digits: int | None = None) -> NoReturn:
        self.fix()

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.fix()


class Size(Quantity):
    """An integer in a normal form, so that equal sizes cancel."""

    dtype = int64

    def __init__(self, symbols: Symbols, terms: Terms) -> None:
        self.symbols, self.terms = symbols, terms

    @functools.cached_property
    def formula(self) -> Formula:  # type: ignore[override]
        total: Any = None
        for atoms in sorted(self.terms, key=_rank, reverse=True):
            coefficient = self.terms[atoms] if total is None else abs(self.terms[atoms])
            factors = [coefficient] * (coefficient != 1 or not atoms) + [a.formula for a in atoms]
            term = functools.reduce(lambda a, b: Formula("*", (a, b)), factors)
            op = "+" if self.terms[atoms] > 0 else "-"
            total = term if total is None else Formula(op, (total, term))
        return total  # type: ignore[no-any-return]

    @property
    def rising(self) -> bool:
        return _rising(self.terms)

    @property
    def rounded(self) -> bool:
        return any(atom.formula.operands for atoms in self.terms for atom in atoms)


def _terms(value: int | Size) -> Terms:
    return value.terms if isinstance(value, Size) else {(): int(value)} if value else {}


def _size(symbols: Symbols, terms: Terms) -> int | Size:
    return Size(symbols, terms) if any(terms) else terms.get((), 0)


def _rising(terms: Terms) -> bool:
    return all(c > 0 and all(a.rising for a in atoms) for atoms, c in terms.items() if atoms)


def _rank(atoms: tuple[_Atom, ...]) -> tuple[int, list[str]]:
    return len(atoms), [atom.text for atom in atoms]


def _sum(symbols: Symbols, a: Terms, b: Terms, sign: int = 1) -> Terms:
    total = {atoms: a.get(atoms, 0) + sign * b.get(atoms, 0) for atoms in (*a, *b)}
    return {atoms: coefficient for atoms, coefficient in total.items() if coefficient}


def _product(symbols: Symbols, a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for atoms, coefficient in a.items():
        row = {tuple(sorted(atoms + more, key=_text)): coefficient * c for more, c in b.items()}
        total = _sum(symbols, total, row)
    return total


def _text(atom: _Atom) -> str:
    return atom.text


def _quotient(symbols: Symbols, a: Terms, b: Terms) -> Terms:
    """Divide as at school, and keep the division of what is left over as an atom."""
    if not b:
        raise ZeroDivisionError("integer division or modulo by zero")
    whole: Terms = {}
    lead, rest = max(b, key=_rank), a
    while steps := [
        atoms for atoms, c in rest.items() if c // b[lead] and not Counter(lead) - Counter(atoms)
    ]:
        atoms = max(steps, key=_rank)
        step = {tuple((Counter(atoms) - Counter(lead)).elements()): rest[atoms] // b[lead]}
        whole, rest = (
            _sum(symbols, whole, step),
            _sum(symbols, rest, _product(symbols, step, b), -1),
        )
    if not rest or not (lead or any(rest)):
        return whole
    formula = Formula("//", (formula_of(_size(symbols, rest)), formula_of(_size(symbols, b))))
    atom = _Atom(str(formula), formula, not lead and b[()] > 0 and _rising(rest))
    return _sum(symbols, whole, {(atom,): 1})


_EXACT: dict[str, Callable[[Symbols, Terms, Terms], Terms]] = {
    "+": _sum,
    "-": functools.partial(_sum, sign=-1),
    "*": _product,
    "//": _quotient,
}
