"""Batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.ops.gathering import taken
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.numbers import Number
from tenplug.tensor.rules import integer, integers

_BRANCHES = 4


def pieces(x: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    """Return `x.split(sizes)`, cut in stages.

    The gradient of each piece is as large as what it was cut from, so cutting n of them at once
    would make the backward pass take n * n.
    """
    if len(sizes) <= _BRANCHES:
        return list(x.split(sizes)) if sizes else []
    step = -(-len(sizes) // _BRANCHES)
    groups = [sizes[start : start + step] for start in range(0, len(sizes), step)]
    parts = zip(x.split([sum(group) for group in groups]), groups, strict=True)
    return [piece for part, group in parts for piece in pieces(part, group)]


class PackedSequence(NamedTuple):
    """Sequences without their padding, which recurrent layers take in place of a tensor.

    Attributes:
        data: The first element of every sequence, then the second of those that have one, and so
            on; always from the longest sequence to the shortest.
        batch_sizes: How many sequences are left at each step.
        sorted_indices: The sequences from the longest to the shortest, unless they came so.
        unsorted_indices: The inverse of that order.
    """

    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """Return the sequences on another device or in another dtype; see `Tensor.to`."""
        data = self.data.to(*args, **kwargs)
        orders = [None if order is None else order.to(data.device) for order in self[2:]]
        return PackedSequence(data, self.batch_sizes, *orders)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Return the first `lengths` elements of each sequence of (T, N, ...), or of (N, T, ...).

    With `enforce_sorted`, the longest must come first. Reading the lengths waits for their device.
    """
    op = "pack_padded_sequence"
    given = integers(op, "a length", lengths.tolist() if isinstance(lengths, Tensor) else lengths)
    shape = arguments.tensor(op, input, "the input").shape
    x = input.transpose(0, 1) if batch_first and len(shape) > 1 else input
    if x.shape[1:2] != (len(given),) or not given or not 0 < min(given) <= max(given) <= len(x):
        raise ShapeError(f"{op}: the lengths {given} do not fit an input of shape {shape}.")
    counts = np.array(given)
    order = np.argsort(-counts, kind="stable")
    if enforce_sorted and (counts[order] != counts).any():
        raise ValueError(f"{op}: the lengths {given} rise somewhere; pass enforce_sorted=False.")
    steps, ranks = np.nonzero(np.arange(max(given))[:, None] < counts[order])
    tables = [steps * len(given) + order[ranks], np.bincount(steps)]
    tables += [] if enforce_sorted else [order, np.argsort(order)]
    places, *rest = (ops.creation.asarray(table, device=x.device) for table in tables)
    return PackedSequence(taken(op, x.flatten(0, 1), places, 0), *rest)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: Number = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the sequences padded to the longest, or to `total_length`, and their lengths."""
    op = "pad_packed_sequence"
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"{op}: expected a PackedSequence, not {type(sequence).__name__}.")
    data, sizes = sequence.data, sequence.batch_sizes.tolist()
    if total_length is not None:
        if integer(op, "total_length", total_length) < len(sizes):
            raise ValueError(
                f"{op}: total_length {total_length} is below the longest, {len(sizes)}."
            )
        sizes += [0] * (total_length - len(sizes))
    filled = np.arange(sizes[0]) < np.array(sizes)[:, None]
    places = np.where(filled, filled.cumsum().reshape(filled.shape) - 1, len(data))
    if sequence.unsorted_indices is not None:
        places = places[:, sequence.unsorted_indices.tolist()]
    index = ops.creation.asarray(places, device=data.device)
    padded = ops.joining.concat([data, data.new_full((1, *data.shape[1:]), padding_value)])
    return taken(op, padded, index.T if batch_first else index, 0), (index < len(data)).sum(0)


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: Number = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Return tensors of (L, ...) as (T, N, ...) or (N, T, ...), each padded to the longest."""
    op = "pad_sequence"
    arguments.choice(op, "padding_side", padding_side, ("left", "right"))
    items = [arguments.tensor(op, x, "each sequence") for x in sequences]
    if not items or any(not x.shape or x.shape[1:] != items[0].shape[1:] for x in items):
        raise ShapeError(
            f"{op}: expected sequences that differ only in length, not {[x.shape for x in items]}."
        )
    longest = max(x.shape[0] for x in items)

    def padded(x: Tensor) -> Tensor:
        filler = x.new_full((longest - x.shape[0], *x.shape[1:]), padding_value)
        return ops.joining.concat([x, filler] if padding_side == "right" else [filler, x])

    return ops.joining.stack([padded(x) for x in items], 0 if batch_first else 1)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Return tensors of (L, ...) packed; see `pack_padded_sequence`."""
    padded = pad_sequence(sequences)
    return pack_padded_sequence(padded, [len(x) for x in sequences], False, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Return the tensors that `pack_sequence` was given."""
    padded, lengths = pad_packed_sequence(packed_sequences, batch_first=True)
    return [x[:length] for x, length in zip(padded, lengths.tolist(), strict=True)]
