"""The names that a function's code uses, and which of those it only writes to.

`calls += 1`, `n = n + 1` and `log.append(x)` load a name, but nothing else in the function depends
on what they find there. Source positions tell such loads apart in the bytecode of any version.
"""

from __future__ import annotations

import dis
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from types import CodeType
from typing import NamedTuple

_GROWING = frozenset({"append", "appendleft", "add", "extend"})
_LOOKUPS = frozenset(
    {"getattr", "hasattr", "vars", "__dict__", "__getattribute__"}
    | {"attrgetter", "methodcaller", "asdict", "astuple", "getmembers"}
)
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")

Position = tuple[int, int]
_NOWHERE = (-1, -1)


class Names(NamedTuple):
    """What a piece of code names.

    Attributes:
        variables: Globals and closure variables.
        attributes: Attributes, and `strings`.
        read_variables: The variables whose values it uses.
        read_attributes: The same for attributes.
        strings: The constants that could name an attribute or be a key.
        imports: The modules that it imports, with leading dots if they are relative.
        reflective: Whether it can reach attributes whose names it computes.
    """

    variables: Set[str]
    attributes: Set[str]
    read_variables: Set[str]
    read_attributes: Set[str]
    strings: Set[str]
    imports: Set[str]
    reflective: bool


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Return the names in `code`, without those of the functions that it defines."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    targets = _targets(instructions)
    strings = {each for each in code.co_consts if isinstance(each, str) and each.isidentifier()}
    variables = set(strings) if "globals" in code.co_names else set()
    read_variables, attributes, read_attributes = set(variables), set(strings), set(strings)
    imports, reflective = set(), not _LOOKUPS.isdisjoint(code.co_names)
    for number, each in enumerate(instructions):
        reflective |= each.opname == "MATCH_CLASS"
        if each.opname == "IMPORT_NAME":
            imports.add("." * instructions[number - 2].argval + each.argval)
        elif _is_variable(each) or _is_attribute(each):
            (variables if _is_variable(each) else attributes).add(each.argval)
            start, end = _span(each)
            only_written = start in targets and end <= targets[start]
            if each.opname.startswith(("LOAD_", "IMPORT_")) and not only_written:
                (read_variables if _is_variable(each) else read_attributes).add(each.argval)
    return Names(
        variables, attributes, read_variables, read_attributes, strings, imports, reflective
    )


def _targets(instructions: Sequence[dis.Instruction]) -> dict[Position, Position]:
    """Return the end of what is assigned to or grown, by its start. A load within is part of it."""
    written = [
        each
        for each in instructions
        if each.opname.startswith("STORE_")
        or (each.opname in ("LOAD_ATTR", "LOAD_METHOD") and each.argval in _GROWING)
    ]
    targets: dict[Position, Position] = {}
    for start, end in map(_span, (*written, *_increments(instructions))):
        targets[start] = max(end, targets.get(start, end))
    targets.pop(_NOWHERE, None)
    return targets


def _increments(instructions: Sequence[dis.Instruction]) -> Iterator[dis.Instruction]:
    """Yield the sums in statements such as `self.n = self.n + 1`."""
    chains: defaultdict[Position, set[str]] = defaultdict(set)
    for each in instructions:
        if (_is_variable(each) or _is_attribute(each)) and each.argval != "get":
            chains[_span(each)[0]].add(each.argval)
    for number, each in enumerate(instructions):
        adds = each.opname == "BINARY_OP" and each.argrepr == "+"
        if adds and instructions[number - 1].opname in _CONSTANTS:
            later = (instructions[i] for i in range(number + 1, len(instructions)))
            store = next(one for one in later if not one.opname.startswith("LOAD_"))
            same = chains[_span(store)[0]] == chains[_span(each)[0]]
            if same and store.opname.startswith("STORE_") and "FAST" not in store.opname:
                yield each


def _is_variable(instruction: dis.Instruction) -> bool:
    return instruction.opname.endswith(("_GLOBAL", "_DEREF", "_NAME"))


def _is_attribute(instruction: dis.Instruction) -> bool:
    return instruction.opname.endswith(("_ATTR", "_METHOD", "IMPORT_FROM"))


def _span(instruction: dis.Instruction) -> tuple[Position, Position]:
    at = instruction.positions
    if at is None or None in at:
        return _NOWHERE, _NOWHERE
    return (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset)  # type: ignore[return-value]
