"""Every case, by group and by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from benchmarks import compiling, convolutions, distributed, memory, models, ops, starting, steps
from benchmarks.run import Case

DEFAULT: dict[str, Mapping[str, Case]] = {
    "starts": starting.CASES,
    "adds": ops.ADDS,
    "matmuls": ops.PRODUCTS,
    "passes": ops.PASSES,
    "convs": convolutions.CASES,
    "steps": steps.CASES,
    "ranks": distributed.CASES,
    "models": models.CASES,
    "memory": memory.CASES,
}
EXTRA: dict[str, Mapping[str, Case]] = {
    "chains": compiling.CHAINS,
    "first-calls": compiling.FIRST_CALLS,
    "scaling": compiling.SCALING,
}
"""The groups that run only when they are named."""

GROUPS = DEFAULT | EXTRA
CASES = {name: case for group in GROUPS.values() for name, case in group.items()}


def select(names: Iterable[str]) -> list[str]:
    """Return the cases that are named, by themselves or by their group."""
    chosen = [case for name in names for case in GROUPS.get(name, [name])]
    if unknown := [name for name in chosen if name not in CASES]:
        raise ValueError(f"there is no case or group {', '.join(unknown)}; --help lists them")
    return list(dict.fromkeys(chosen))
