"""Iterating over a dataset in batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tenplug import ops
from tenplug.data._collate import default_collate
from tenplug.data._datasets import TensorDataset
from tenplug.ops.random import Generator
from tenplug.tensor.rules import integer


class DataLoader:
    """The samples of `dataset` in batches, once per iteration.

    Args:
        dataset: Anything with `__len__` and `__getitem__`.
        shuffle: Take the samples in a new random order each time, drawn from `generator` or else
            the default one.
        sampler: The numbers of the samples to take, instead of all.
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
        collate_fn: Callable[[list[Any]], Any] | None = None,
        drop_last: bool = False,
        generator: Generator | None = None,
    ) -> None:
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(
                f"DataLoader: a {type(dataset).__name__} has no __len__ and __getitem__."
            )
        if integer("DataLoader", "batch_size", batch_size) < 1:
            raise ValueError(f"DataLoader: batch_size must be at least 1, not {batch_size}.")
        if shuffle and sampler is not None:
            raise ValueError("DataLoader: a sampler sets the order, so it cannot go with shuffle.")
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.shuffle, self.sampler, self.generator = shuffle, sampler, generator
        self.collate_fn = collate_fn or default_collate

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

    def __iter__(self) -> Iterator[Any]:
        order = iter(self._order())
        # Rows of tensors can be fetched with one gather each, instead of a view per sample.
        at_once = type(self.dataset) is TensorDataset and self.collate_fn is default_collate
        while indices := list(itertools.islice(order, self.batch_size)):
            if self.drop_last and len(indices) < self.batch_size:
                return
            if at_once:
                yield list(self.dataset[indices])
            else:
                yield self.collate_fn([self.dataset[index] for index in indices])
