"""Every case, and choosing among them."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from tenplug.loader._wording import did_you_mean, sentences
from tenplug.testing import (
    _array_cases,
    _batch_cases,
    _graph_cases,
    _hal_cases,
    _host_cases,
    _index_cases,
    _maths_cases,
    _memory_cases,
    _mode_cases,
    _nn_cases,
    _reduction_cases,
    _sharing_cases,
    _stability_cases,
    _stream_cases,
    _window_cases,
)
from tenplug.testing._case import SCHEMAS, Case, OpCase, ops_of

OP_CASES: tuple[OpCase, ...] = (
    *_array_cases.CASES,
    *_maths_cases.CASES,
    *_reduction_cases.CASES,
    *_host_cases.CASES,
    *_nn_cases.CASES,
    *_window_cases.CASES,
    *_stability_cases.CASES,
)

CASES: tuple[Case, ...] = (
    *_hal_cases.CASES,
    *OP_CASES,
    *_index_cases.CASES,
    *_stream_cases.CASES,
    *_memory_cases.CASES,
    *_graph_cases.CASES,
    *_mode_cases.CASES,
    *_sharing_cases.CASES,
    *_batch_cases.CASES,
)
"""Every case: for the HAL, each op, streams, memory, graphs, modes, sharing and batches."""

BY_NAME = {case.name: case for case in CASES}
SECTIONS = tuple(dict.fromkeys(case.section for case in CASES))


def select(ops: Collection[str], sections: Collection[str]) -> list[Case]:
    """Return the cases for any of these ops or sections, or all if none is named."""
    require("op", ops, SCHEMAS, "tenplug.plugin.ARRAY_OPS and NN_OPS have them all")
    require("section", sections, SECTIONS, f"There are {', '.join(SECTIONS)}")
    return [
        case
        for case in CASES
        if not (ops or sections)
        or case.section in sections
        or not set(ops).isdisjoint(ops_of(case))
    ]


def require(kind: str, names: Iterable[str], known: Collection[str], hint: str) -> None:
    """Raise ValueError unless all `names` are known."""
    for name in names:
        if name not in known:
            raise ValueError(
                sentences(f"there is no {kind} {name!r}", did_you_mean(name, known) or hint)
            )
