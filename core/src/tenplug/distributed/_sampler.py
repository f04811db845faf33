"""Giving each rank its share of a dataset."""

from __future__ import annotations

from collections.abc import Iterator, Sized

import numpy as np

from tenplug.data import Sampler
from tenplug.distributed._job import job
from tenplug.ops import arguments
from tenplug.tensor.rules import integer

_NAME = "DistributedSampler"


class DistributedSampler(Sampler[int]):
    """This rank's share of the samples: of one order that all ranks have, every `num_replicas`-th.

    So the ranks' batches of one step are together the batch that one process would take. Call
    `set_epoch` before each epoch, or each has the same order.

    Args:
        num_replicas: How many shares there are; by default the world size.
        rank: Which one to take; by default this rank's.
        seed: With the epoch, it decides the order. It must be the same on all ranks.
        drop_last: Make the shares equally long by leaving out the last samples.
        pad: Otherwise, do so by repeating the first. Without either, each sample comes exactly
            once, as evaluation needs, and some ranks may get one fewer.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        *,
        pad: bool = True,
    ) -> None:
        if not isinstance(dataset, Sized):
            raise TypeError(
                f"{_NAME}: a {type(dataset).__name__} has no __len__. A stream must take its own"
                " share, by get_rank() and get_world_size()."
            )
        shares = job().size if num_replicas is None else num_replicas
        self.num_replicas = arguments.count(_NAME, "num_replicas", shares, 1)
        self.rank = arguments.count(_NAME, "rank", job().rank if rank is None else rank)
        if self.rank >= self.num_replicas:
            raise ValueError(f"{_NAME}: there is no rank {self.rank} among {self.num_replicas}.")
        self.dataset, self.shuffle, self.drop_last, self.pad = dataset, shuffle, drop_last, pad
        self.seed, self.epoch = integer(_NAME, "the seed", seed), 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the iterations that follow."""
        self.epoch = arguments.count("set_epoch", "the epoch", epoch)

    def _total(self) -> int:
        """Return how many samples all ranks take together."""
        size = len(self.dataset)
        if self.drop_last:
            return size - size % self.num_replicas
        return size + -size % self.num_replicas if self.pad else size

    def __len__(self) -> int:
        return len(range(self.rank, self._total(), self.num_replicas))

    def __iter__(self) -> Iterator[int]:
        order = np.arange(len(self.dataset))
        if self.shuffle:
            # This generator's stream is frozen, so ranks agree whatever their NumPy and backend.
            words = [*divmod(self.seed % 2**64, 2**32), self.epoch % 2**32]
            np.random.RandomState(words).shuffle(order)
        share: list[int] = np.resize(order, self._total())[self.rank :: self.num_replicas].tolist()
        return iter(share)
