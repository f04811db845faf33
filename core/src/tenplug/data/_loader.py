"""Iterating over a dataset in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tenplug import ops
from tenplug.data._collate import default_collate, default_convert
from tenplug.data._datasets import is_stream
from tenplug.data._fetching import Fetcher
from tenplug.data._samplers import BatchSampler, RandomSampler, SequentialSampler, batch_count
from tenplug.ops import arguments
from tenplug.ops.random import Generator

if TYPE_CHECKING:
    from multiprocessing.context import BaseContext

    from tenplug.data._pool import Pool

_FIXED = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "drop_last")


def _refuse(reason: str, **given: object) -> None:
    if names := [name for name, value in given.items() if value]:
        raise ValueError(f"DataLoader: {reason}, so it cannot go with {' or '.join(names)}.")


class DataLoader:
    """The samples of `dataset` in batches, once per iteration.

    With workers or without, a dataset's tensors stay on their device, and arrays and numbers become
    tensors on the current one.

    Args:
        dataset: Anything with `__len__` and `__getitem__`; or a stream, as an `IterableDataset` is.
        batch_size: With None, samples come one by one, not stacked.
        shuffle: Take the samples in a new random order each time, drawn from `generator` or else
            the default one.
        sampler: The numbers of the samples to take, instead of all.
        batch_sampler: The lists of numbers that make the batches.
        num_workers: Fetch batches ahead in so many processes. There, tenplug's, NumPy's and
            Python's default generators get a new seed for each batch, derived from `generator`, so
            the number of workers does not change the batches. For a stream, or with
            `worker_init_fn`, they get one per worker and epoch.
        collate_fn: Makes a batch of a list of samples.
        pin_memory: Accepted as in PyTorch, and changes nothing: backends stage their own uploads.
        drop_last: Leave out a last batch that is smaller.
        timeout: The most seconds to wait for a worker's batch; 0 sets no limit.
        worker_init_fn: Called in each worker with its number, once it has been seeded.
        multiprocessing_context: How workers start; on Linux the default is "fork".
        prefetch_factor: How many batches each worker may be ahead; by default 2.
        persistent_workers: Keep the workers, and their copies of the dataset, for the next epoch.
            An epoch that is left early still ends them.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
    ) -> None:
        sampled, grouped = sampler is not None, batch_sampler is not None
        if batch_size is not None:
            batch_size = arguments.count("DataLoader", "batch_size", batch_size, 1)
        if is_stream(dataset):
            given = {"shuffle": shuffle, "sampler": sampled, "batch_sampler": grouped}
            _refuse("a stream has its own order", **given)
        elif not hasattr(dataset, "__getitem__") or not (
            sampled or grouped or hasattr(dataset, "__len__")
        ):
            raise TypeError(
                f"DataLoader: a {type(dataset).__name__} has no __len__ and __getitem__, and no"
                " __iter__."
            )
        elif grouped:
            given = {"shuffle": shuffle, "sampler": sampled, "drop_last": drop_last}
            _refuse("a batch_sampler sets the batches", batch_size=batch_size != 1, **given)
            batch_size = None
        else:
            if sampled:
                _refuse("a sampler sets the order", shuffle=shuffle)
            elif shuffle:
                sampler = RandomSampler(dataset, generator=generator)
            else:
                sampler = SequentialSampler(dataset)
            if sampler is not None and batch_size is not None:
                batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        if batch_size is None:
            _refuse("batch_size=None makes no batches", drop_last=drop_last)
        self.num_workers = arguments.count("DataLoader", "num_workers", num_workers)
        self.timeout = arguments.number("DataLoader", "timeout", timeout, 0)
        if not num_workers:
            _refuse("num_workers=0 waits for no worker", timeout=timeout)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.shuffle, self.sampler, self.batch_sampler = bool(shuffle), sampler, batch_sampler
        batched = grouped or batch_size is not None
        self.collate_fn = collate_fn or (default_collate if batched else default_convert)
        ahead = 2 if prefetch_factor is None else prefetch_factor
        self.prefetch_factor = arguments.count("DataLoader", "prefetch_factor", ahead, 1)
        self.generator, self.pin_memory, self.worker_init_fn = generator, pin_memory, worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.persistent_workers = persistent_workers
        self._idle: list[Pool] = []

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIXED and name in vars(self):
            raise AttributeError(f"DataLoader: {name} cannot be changed; make a new DataLoader.")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}

    def _tasks(self) -> Any:
        """Return the indices of each batch, or None for a stream."""
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def __len__(self) -> int:
        if (tasks := self._tasks()) is not None:
            return len(tasks)
        return batch_count(len(self.dataset), self.batch_size or 1, self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        tasks, batched = self._tasks(), self.batch_sampler is not None
        fetcher = Fetcher(self.dataset, self.collate_fn, batched, self.batch_size, self.drop_last)
        if self.num_workers:
            seed = ops.random.randint(0, 2**62, generator=self.generator).item()
            return self._from_workers(fetcher, tasks, seed)
        # Not `map`, which would take a dataset's StopIteration for the end of the epoch.
        return fetcher.streamed() if tasks is None else (fetcher.at(task) for task in tasks)

    def _from_workers(self, fetcher: Fetcher, tasks: Any, seed: int) -> Iterator[Any]:
        from tenplug.data._pool import Pool

        pool = self._idle.pop() if self._idle else None
        if pool is None or not pool.usable():
            context = self.multiprocessing_context
            pool = Pool(fetcher, self.num_workers, self.worker_init_fn, context)
        try:
            yield from pool.epoch(tasks, seed, self.prefetch_factor, self.timeout)
        except BaseException:
            pool.close()
            raise
        if self.persistent_workers:
            self._idle.append(pool)
        else:
            pool.close()
