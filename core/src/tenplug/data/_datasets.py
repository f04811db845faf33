"""Collections of samples."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.ops.random import Generator
from tenplug.plugin._errors import ShapeError

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Samples by number. A subclass defines `__len__` and `__getitem__`; so does a plain list.

    It may also define `__getitems__(indices)`, to fetch the list of a batch's samples at once.
    """

    def __getitem__(self, index: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__().")

    def __add__(self, other: Dataset[Sample]) -> Dataset[Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample]):
    """A stream of samples. A subclass defines `__iter__`.

    Each worker of a `DataLoader` iterates over its own copy, so `__iter__` must take its share by
    `get_worker_info()`, or else each sample comes once per worker.
    """

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__().")

    def __add__(self, other: Dataset[Sample]) -> Dataset[Sample]:
        return ChainDataset([self, other])


def is_stream(dataset: object) -> bool:
    """Return whether the samples of `dataset` come by iteration, not by number."""
    indexed = hasattr(dataset, "__getitem__") and not isinstance(dataset, IterableDataset)
    return isinstance(dataset, Iterable) and not indexed


def samples_at(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    """Return several samples, in one call if the dataset offers that."""
    if callable(several := getattr(dataset, "__getitems__", None)):
        return several(indices)  # type: ignore[no-any-return]
    return [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Tensors of one length. Sample i is the tuple of their rows i."""

    def __init__(self, *tensors: Tensor) -> None:
        shapes = [arguments.tensor("TensorDataset", x, "each argument").shape for x in tensors]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0]:
            raise ShapeError(f"TensorDataset: the shapes {shapes} do not share a first size.")
        self.tensors = tensors

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int] | Tensor) -> None:
        self.dataset = dataset
        self.indices: Sequence[int] = indices.tolist() if isinstance(indices, Tensor) else indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Sample:
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        if type(self).__getitem__ is not Subset.__getitem__:  # A subclass changes the samples.
            return [self[index] for index in indices]
        return samples_at(self.dataset, [self.indices[index] for index in indices])


class ConcatDataset(Dataset[Sample]):
    """The samples of several datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if any(map(is_stream, self.datasets)):
            raise TypeError("ConcatDataset: a stream has no sample numbers; use ChainDataset.")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1] if self.datasets else 0

    def __getitem__(self, index: int) -> Sample:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: there is no sample {index} among {len(self)}.")
        position = operator.index(index) % len(self)
        part = bisect.bisect(self.cumulative_sizes, position)
        start = self.cumulative_sizes[part - 1] if part else 0
        sample: Sample = self.datasets[part][position - start]
        return sample


class ChainDataset(IterableDataset[Sample]):
    """The samples of several streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not all(map(is_stream, self.datasets)):
            raise TypeError("ChainDataset: each dataset must be a stream; use ConcatDataset.")

    def __len__(self) -> int:
        return sum(map(len, self.datasets))

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain.from_iterable(self.datasets)


def random_split(
    dataset: Any, lengths: Sequence[int] | Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deal the samples out at random into subsets, of given sizes or of shares that sum to 1."""
    total = len(dataset)
    given = [arguments.number("random_split", "a length", each, 0) for each in lengths]
    if math.isclose(sum(given), 1):
        sizes = [math.floor(total * share) for share in given]
        left = total - sum(sizes)  # What rounding down left over goes to the first subsets.
        sizes = [size + (position < left) for position, size in enumerate(sizes)]
    elif sum(given) == total and all(each.is_integer() for each in given):
        sizes = list(map(int, given))
    else:
        raise ValueError(
            f"random_split: the lengths {list(lengths)} are neither shares that sum to 1 nor sizes"
            f" that sum to {total}."
        )
    order = ops.random.permutation(total, generator=generator).tolist()
    ends = itertools.accumulate(sizes, initial=0)
    return [Subset(dataset, order[start:end]) for start, end in itertools.pairwise(ends)]
