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
    if not len(batch):
        raise ValueError("default_collate: there are no samples to stack.")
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
        return _like(first, [default_collate(field) for field in zip(*batch, strict=True)])
    raise TypeError(f"default_collate: cannot stack {type(first).__name__}; pass a collate_fn.")


def default_convert(sample: Any) -> Any:
    """Turn the NumPy arrays in a sample into tensors, inside any dicts, lists and tuples."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind not in "OSU":
        return ops.creation.asarray(sample)
    if isinstance(sample, Mapping):
        return {key: default_convert(value) for key, value in sample.items()}
    if isinstance(sample, list | tuple):
        return _like(sample, list(map(default_convert, sample)))
    return sample


def _like(sample: Any, fields: list[Any]) -> Any:
    return type(sample)(*fields) if hasattr(sample, "_fields") else fields
