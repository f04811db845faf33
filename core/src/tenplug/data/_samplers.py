"""Orders in which to take samples. A random one is drawn anew for each iteration."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar, cast

import numpy as np

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.ops.random import Generator
from tenplug.plugin._dtypes import float64

Index = TypeVar("Index", covariant=True)


def listed(indices: Any) -> Any:
    """Return a tensor of indices as Python numbers, and anything else as it is."""
    return indices.tolist() if isinstance(indices, Tensor) else indices


def in_batches(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    """Yield lists of `size` items, and a shorter last one unless it is to be dropped."""
    source = iter(items)
    while batch := list(itertools.islice(source, size)):
        if len(batch) == size or not drop_last:
            yield batch


def batch_count(items: int, size: int, drop_last: bool) -> int:
    """Return how many lists `in_batches` makes."""
    return items // size if drop_last else -(-items // size)


class Sampler(Generic[Index]):
    """The base of the samplers. A subclass defines `__iter__`; any other iterable will do too."""

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__().")


class SequentialSampler(Sampler[int]):
    """Each sample in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(Sampler[int]):
    """`num_samples` samples at random; by default as many as there are.

    Without `replacement`, none comes a second time before all have come once.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._wanted = None
        if num_samples is not None:
            self._wanted = arguments.count("RandomSampler", "num_samples", num_samples, 1)

    @property
    def num_samples(self) -> int:
        """How many samples an iteration gives."""
        return self._wanted or len(self.data_source)

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        size, wanted = len(self.data_source), self.num_samples
        if wanted and not size:
            raise ValueError(f"RandomSampler: cannot take {wanted} samples of an empty dataset.")
        # Round by round, so that a huge `num_samples` can stand for "without end".
        rounds = (self._round(size, min(size, left)) for left in range(wanted, 0, -size or -1))
        return itertools.chain.from_iterable(rounds)

    def _round(self, size: int, taken: int) -> Any:
        if self.replacement:
            return ops.random.randint(0, size, taken, generator=self.generator).tolist()
        return ops.random.permutation(size, generator=self.generator)[:taken].tolist()


class SubsetRandomSampler(Sampler[int]):
    """The samples at `indices`, in a random order."""

    def __init__(self, indices: Sequence[int] | Tensor, generator: Generator | None = None) -> None:
        self.indices: Sequence[int] = listed(indices)
        self.generator = generator

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        return map(self.indices.__getitem__, RandomSampler(self.indices, generator=self.generator))


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` samples at random, each with a chance in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        op = "WeightedRandomSampler"
        self.weights = np.array(listed(weights), np.float64)
        self.num_samples = arguments.count(op, "num_samples", num_samples, 1)
        self.replacement, self.generator = replacement, generator
        if self.weights.ndim != 1 or not np.all(np.isfinite(self.weights) & (self.weights >= 0)):
            raise ValueError(f"{op}: the weights must be a list of finite numbers from 0 up.")
        if (positive := np.count_nonzero(self.weights)) < (1 if replacement else num_samples):
            raise ValueError(f"{op}: {positive} weights above 0 cannot give {num_samples} samples.")

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        device = None if self.generator is None else self.generator.device
        weights = ops.creation.asarray(self.weights, dtype=float64, device=device)
        drawn = ops.sampling.multinomial(
            weights, self.num_samples, self.replacement, generator=self.generator
        )
        indices: list[int] = drawn.tolist()
        return iter(indices)


class BatchSampler(Sampler[list[Any]]):
    """What `sampler` gives, in lists of `batch_size`. `drop_last` leaves out a shorter last one."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = arguments.count("BatchSampler", "batch_size", batch_size, 1)

    def __len__(self) -> int:
        return batch_count(len(cast(Sized, self.sampler)), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        return in_batches(map(listed, listed(self.sampler)), self.batch_size, self.drop_last)
