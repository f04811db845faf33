"""Distinct elements and membership. Finding how many are distinct waits for the device."""

from __future__ import annotations

from typing import NamedTuple

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.tensor import Operand, Tensor


class UniqueAll(NamedTuple):
    """What `unique_all` returns."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    """What `unique_counts` returns."""

    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    """What `unique_inverse` returns."""

    values: Tensor
    inverse_indices: Tensor


class _Runs:
    """The flattened elements in order, as runs of equal ones."""

    def __init__(self, op: str, x: Tensor) -> None:
        self.shape, flat = arguments.tensor(op, x).shape, x.flatten()
        if x.dtype.complex:
            by_imaginary = ops.sorting.argsort(flat.imag)
            self.order = by_imaginary[ops.sorting.argsort(flat.real[by_imaginary])]
        else:
            self.order = ops.sorting.argsort(flat)
        ordered = flat[self.order]
        self.is_start = flat.new_ones(x.size, dtype=bool_)
        self.is_start[1:] = ordered[1:] != ordered[:-1]
        (self.starts,) = ops.gathering.nonzero(self.is_start)
        self.values = ordered[self.starts]

    def inverse(self) -> Tensor:
        numbers = self.is_start.cumsum(0) - 1
        return numbers.scatter(0, self.order, numbers).reshape(self.shape)

    def counts(self) -> Tensor:
        return ops.scans.diff(self.starts, append=self.order.size)


def unique_values(x: Tensor, /) -> Tensor:
    """Return the distinct elements in ascending order. Each NaN is distinct."""
    return _Runs("unique_values", x).values


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """Return `unique_values`, and how often each occurs."""
    runs = _Runs("unique_counts", x)
    return UniqueCounts(runs.values, runs.counts())


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """Return `unique_values`, and for each element of `x` its position among them."""
    runs = _Runs("unique_inverse", x)
    return UniqueInverse(runs.values, runs.inverse())


def unique_all(x: Tensor, /) -> UniqueAll:
    """Return `unique_values`, where each first is in the flattened `x`, the inverse and counts."""
    runs = _Runs("unique_all", x)
    return UniqueAll(runs.values, runs.order[runs.starts], runs.inverse(), runs.counts())


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Return whether each element of `x1` equals one of `x2` or, with `invert`, none."""
    if not isinstance(x2, Tensor):
        found = arguments.speaking_as("isin", ops.comparisons.equal, x1, x2)
    elif not isinstance(x1, Tensor):
        found = arguments.speaking_as("isin", ops.comparisons.equal, x1, x2).any()
    elif x1.dtype.complex or x2.dtype.complex or not x2.size:
        found = (x1[..., None] == x2.flatten()).any(-1)
    else:
        table = ops.sorting.sort(x2.detach().flatten())
        places = arguments.speaking_as("isin", ops.sorting.searchsorted, table, x1)
        found = table[places.clamp(max=x2.size - 1)] == x1
    return ~found if invert else found


def bincount(x: Tensor, weights: Tensor | None, minlength: int) -> Tensor:
    """Return how often each of 0, 1, 2, ... occurs in a vector, or the sum of its `weights`."""
    index = ops.gathering.int64_indices("bincount", x)
    values = index.new_ones(x.shape) if weights is None else arguments.tensor("bincount", weights)
    if x.ndim != 1 or values.shape != x.shape:
        raise ShapeError(f"bincount: expected vectors of one size, not {x.shape}, {values.shape}.")
    least = arguments.count("bincount", "minlength", minlength)
    size = max(int(index.max()) + 1 if x.size else 0, least)
    values = values.to(ops.reductions.total_dtype(values.dtype))
    return ops.gathering.scattered_sum((size,), index, values, 0, False, "bincount")
