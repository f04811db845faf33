"""The names that a function's code uses, and which of those it only writes to.

`calls += 1` and `log.append(x)` load a name, but nothing else in the function depends on what
they find there. Source positions tell such loads apart in the bytecode of any Python version.
"""

from __future__ import annotations

import dis
import functools
from collections.abc import Set
from types import CodeType
from typing import NamedTuple

_GROWING = frozenset({"append", "appendleft", "add", "extend"})
_LOOKUPS = frozenset({"getattr", "hasattr", "vars", "__dict__", "attrgetter"})


class Names(NamedTuple):
    """What a piece of code names.

    Attributes:
        variables: Globals and closure variables.
        attributes: Attributes, and strings that could name one or be a key.
        read_variables: The variables whose values it uses.
        read_attributes: The same for attributes.
        reflective: Whether it can reach attributes whose names it computes.
    """

    variables: Set[str]
    attributes: Set[str]
    read_variables: Set[str]
    read_attributes: Set[str]
    reflective: bool


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """Return the names in `code`, without those of the functions that it defines."""
    instructions = list(dis.get_instructions(code))
    # The end of what is assigned to or grown, by its start. A load within that is part of it.
    targets: dict[tuple[object, object], tuple[int, int]] = {}
    for each in instructions:
        grows = each.opname in ("LOAD_ATTR", "LOAD_METHOD") and each.argval in _GROWING
        if (grows or each.opname.startswith("STORE_")) and (span := _span(each)):
            targets[span[0]] = max(span[1], targets.get(span[0], span[1]))
    strings = {each for each in code.co_consts if isinstance(each, str) and each.isidentifier()}
    variables, attributes = set[str](), set(strings)
    read_variables, read_attributes = set[str](), set(strings)
    for each in instructions:
        if each.opname.endswith(("_GLOBAL", "_DEREF", "_NAME")):
            named, read = variables, read_variables
        elif each.opname.endswith(("_ATTR", "_METHOD")):
            named, read = attributes, read_attributes
        else:
            continue
        named.add(each.argval)
        span = _span(each)
        if each.opname.startswith("LOAD_") and not (
            span and span[1] <= targets.get(span[0], (0, 0))
        ):
            read.add(each.argval)
    reflective = not _LOOKUPS.isdisjoint(code.co_names)
    return Names(variables, attributes, read_variables, read_attributes, reflective)


def _span(instruction: dis.Instruction) -> tuple[tuple[object, object], tuple[int, int]] | None:
    at = instruction.positions
    if at is None or at.end_lineno is None or at.end_col_offset is None:
        return None
    return (at.lineno, at.col_offset), (at.end_lineno, at.end_col_offset)
