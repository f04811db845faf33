"""Iterating over a dataset in batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from tenplug import ops
from tenplug.data._collate import default_collate
from tenplug.data._datasets import TensorDataset
from tenplug.ops.random import Generator
from tenplug.tensor.rules import integer

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext


class DataLoader:
    """The samples of `dataset` in batches, once per iteration.

    Args:
        dataset: Anything with `__len__` and `__getitem__`.
        shuffle: Take the samples in a new random order each time, drawn from `generator` or else
            the default one.
        sampler: The numbers of the samples to take, instead of all.
        num_workers: Fetch batches ahead in so many processes. There, tenplug's, NumPy's and
            Python's default generators get a new seed for each batch, derived from `generator`.
            If the current device does not survive `fork`, workers make their tensors on the CPU.
        prefetch_factor: How many batches each worker may be ahead.
        multiprocessing_context: How workers start; on Linux the default is "fork".
        collate_fn: Makes a batch of a list of samples.
        drop_last: Leave out a last batch that is smaller.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        sampler: Iterable[int] | None = None,
        *,
        num_workers: int = 0,
        prefetch_factor: int = 2,
        multiprocessing_context: BaseContext | str | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        generator: Generator | None = None,
    ) -> None:
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(
                f"DataLoader: a {type(dataset).__name__} has no __len__ and __getitem__."
            )
        counts = (
            ("batch_size", batch_size, 1),
            ("num_workers", num_workers, 0),
            ("prefetch_factor", prefetch_factor, 1),
        )
        for name, count, least in counts:
            if integer("DataLoader", name, count) < least:
                raise ValueError(f"DataLoader: {name} must be at least {least}, not {count}.")
        if shuffle and sampler is not None:
            raise ValueError("DataLoader: a sampler sets the order, so it cannot go with shuffle.")
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.shuffle, self.sampler, self.generator = shuffle, sampler, generator
        self.collate_fn = collate_fn or default_collate
        self.num_workers, self.prefetch_factor = num_workers, prefetch_factor
        self.multiprocessing_context = multiprocessing_context

    def __len__(self) -> int:
        samples: Any = self.dataset if self.sampler is None else self.sampler
        full, rest = divmod(len(samples), self.batch_size)
        return full + bool(rest and not self.drop_last)

    def _order(self) -> Iterable[int]:
        if self.sampler is not None:
            return map(int, self.sampler)
        if not self.shuffle:
            return range(len(self.dataset))
        return list(ops.random.permutation(len(self.dataset), generator=self.generator).tolist())

    def _batches(self, order: Iterator[int]) -> Iterator[list[int]]:
        while indices := list(itertools.islice(order, self.batch_size)):
            if len(indices) == self.batch_size or not self.drop_last:
                yield indices

    def __iter__(self) -> Iterator[Any]:
        fetch = partial(_fetch, self.dataset, self.collate_fn)
        batches = self._batches(iter(self._order()))
        if not self.num_workers:
            return (fetch(indices) for indices in batches)
        from tenplug.data._workers import prefetched

        seed = ops.random.randint(0, 2**62, generator=self.generator).item()
        ahead = self.num_workers * self.prefetch_factor
        return prefetched(
            fetch, batches, seed, self.num_workers, ahead, self.multiprocessing_context
        )


def _fetch(dataset: Any, collate: Callable[[list[Any]], Any], indices: list[int]) -> Any:
    if type(dataset) is TensorDataset and collate is default_collate:
        return list(dataset[indices])  # One gather per tensor, instead of a view per sample.
    return collate([dataset[index] for index in indices])
