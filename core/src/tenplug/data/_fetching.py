"""Making batches, in this process or in a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tenplug.data._collate import default_collate
from tenplug.data._datasets import Subset, TensorDataset, samples_at
from tenplug.data._samplers import in_batches, listed


class WorkerInfo(NamedTuple):
    """What a worker knows of itself.

    Attributes:
        id: Its number, from 0 to `num_workers - 1`.
        seed: What its default generators were seeded with when this epoch began.
        dataset: Its own copy of the dataset.
    """

    id: int
    num_workers: int
    seed: int
    dataset: Any


worker_info: WorkerInfo | None = None  # Set in each worker.


def get_worker_info() -> WorkerInfo | None:
    """Return which of a `DataLoader`'s workers this process is, or None if it is none."""
    return worker_info


class Fetcher(NamedTuple):
    """A dataset, and how its samples become batches. `batch_size` is for a stream."""

    dataset: Any
    collate: Callable[[Any], Any]
    batched: bool
    batch_size: int | None
    drop_last: bool

    def at(self, indices: Any) -> Any:
        """Return the batch of the samples at `indices`, or if not `batched` the one there."""
        dataset, indices = self.dataset, listed(indices)
        if not self.batched:
            return self.collate(dataset[indices])
        while type(dataset) is Subset:
            indices = [dataset.indices[index] for index in indices]
            dataset = dataset.dataset
        if type(dataset) is TensorDataset and self.collate is default_collate:
            return list(dataset[list(indices)])  # One gather per tensor, not a view per sample.
        return self.collate(samples_at(dataset, indices))

    def streamed(self) -> Iterator[Any]:
        """Yield the batches of one pass over a stream."""
        source = self.dataset
        if self.batch_size is not None:
            source = in_batches(source, self.batch_size, self.drop_last)
        for samples in source:
            yield self.collate(samples)
