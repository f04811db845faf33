"""A graph takes its inputs for separate tensors, so one that it writes to must overlap no other."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from tenplug.ops import Tensor
from tenplug.tensor.memory import Storage, storage_of

Use = tuple[Tensor, bool]
"""A tensor, and whether it is written to."""


def by_storage(uses: Iterable[Use]) -> dict[Storage, list[Use]]:
    groups: defaultdict[Storage, list[Use]] = defaultdict(list)
    for use in uses:
        groups[storage_of(use[0])].append(use)
    return dict(groups)


def collision(uses: list[Use]) -> Tensor | None:
    """Return a tensor whose range of memory meets another's, where either is written to."""
    spans = [(x._offset + x._spec.span[0], x, written) for x, written in uses if x.size]
    any_end = written_end = -math.inf
    for start, x, written in sorted(spans, key=lambda span: span[0]):
        if start < (any_end if written else written_end):
            return x
        end = x._offset + x._spec.span[1]
        any_end, written_end = max(any_end, end), max(written_end, end) if written else written_end
    return None
