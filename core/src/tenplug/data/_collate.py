"""Turning samples into a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenplug import ops
from tenplug.ops import Tensor
from tenplug.plugin._errors import ShapeError


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers along a new first axis, inside any dicts and tuples.

    Strings stay a list.
    """
    first = batch[0]
    if isinstance(first, str | bytes):
        return list(batch)
    if isinstance(first, Tensor | np.ndarray | np.generic | int | float):
        if len(shapes := {getattr(sample, "shape", ()) for sample in batch}) > 1:
            raise ShapeError(
                f"default_collate: samples of the shapes {sorted(shapes)} do not stack."
            )
        return ops.creation.asarray(list(batch))
    if isinstance(first, Mapping):
        if any(sample.keys() != first.keys() for sample in batch):
            raise KeyError(f"default_collate: not all samples have the keys {list(first)}.")
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise ShapeError(
                f"default_collate: samples of the lengths {sorted(lengths)} do not stack."
            )
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    raise TypeError(f"default_collate: cannot stack {type(first).__name__}; pass a collate_fn.")
