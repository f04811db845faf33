"""MPI's collectives on flat NumPy arrays, and making sure that all ranks are in the same one.

MPI hangs or corrupts memory when ranks disagree. So each exchange starts by comparing a digest of
what the ranks are about to do, and a rank that ends says so in the same way.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tenplug.plugin._errors import DistributedError
from tenplug.tensor.host import Array

PIECE = 2**20
"""The most bytes in one call. MPI counts in 32 bits, and allocates as much again to reduce them."""

EAGER_SECONDS, LONGEST_NAP = 0.005, 0.005
"""A rank that waits longer than the first sleeps between looks, to leave its core to the others."""

_ENDED = ("the end of its program",)


class Channel:
    """The ranks of a job. It has communicators of its own, so the user's messages cannot mix in.

    Args:
        cores: Those that this rank may run on.

    Attributes:
        machine: The cores of each rank on this machine.
        local_rank: This rank's position among those.
    """

    def __init__(self, mpi: Any, cores: set[int]) -> None:
        self._mpi = mpi
        self._data, self._control, self._exit = (mpi.COMM_WORLD.Dup() for _ in range(3))
        self.rank: int = self._data.rank
        self.size: int = self._data.size
        near = self._control.Split_type(mpi.COMM_TYPE_SHARED, self.rank)
        self.local_rank: int = near.rank
        self.machine: list[set[int]] = near.allgather(cores)
        near.Free()
        self._interrupted = False  # Whether an exchange was left half done, as after Ctrl-C.
        self._lock = threading.Lock()
        self._digests = np.empty(2, np.int64)  # MPI may still write to it after an interrupt.

    @contextlib.contextmanager
    def exchange(self, *steps: str) -> Iterator[None]:
        """Return the scope for some collectives, which opens once all ranks are there.

        Args:
            steps: What this rank is doing, and then any details that all must have in common.
        """
        with self._lock:
            if self._interrupted:
                raise DistributedError(
                    f"distributed: rank {self.rank} was interrupted while it communicated, and"
                    f" cannot go on to {steps[0]}."
                )
            self._interrupted = True
            try:
                if told := self._compare(steps):
                    raise DistributedError(_disagreement(told))
                yield
            except DistributedError:  # All ranks raise it together, so they stay in step.
                self._interrupted = False
                raise
            self._interrupted = False

    def _compare(self, steps: Sequence[str]) -> list[Sequence[str]]:
        """Return nothing if all ranks give the same steps, and else those of each."""
        digest = int.from_bytes(hashlib.blake2b("\n".join(steps).encode(), digest_size=7).digest())
        both = self._digests
        both[:] = digest, -digest
        _wait(self._control.Iallreduce(self._mpi.IN_PLACE, both, self._mpi.MAX))
        return [] if both[0] == -both[1] else list(self._control.allgather(steps))

    def leave(self, patience: float) -> bool:
        """Wait until all ranks end, and fail each exchange that one starts meanwhile.

        An interrupted rank can only wait, for `patience` seconds. Return whether it was not.
        """
        if self._mpi.Is_finalized():  # By the user's own code.
            return True
        farewell = self._exit.Ibarrier()
        if self._interrupted:
            _wait(farewell, patience)
            return False
        while self._compare(_ENDED):
            pass
        _wait(farewell)
        self._mpi.Finalize()
        return True

    def abort(self, status: int) -> None:
        """End all ranks at once."""
        if not self._mpi.Is_finalized():
            self._mpi.COMM_WORLD.Abort(status)

    # These are for use inside an exchange, and work in place.

    def all_reduce(self, values: Array, op: str) -> None:
        mpi, extreme = self._mpi, op in ("max", "min")
        if values.dtype.kind == "b":
            function = mpi.LOR if op in ("sum", "max") else mpi.LAND
        else:
            function = {"max": mpi.MAX, "min": mpi.MIN, "product": mpi.PROD}.get(op, mpi.SUM)
        for piece in _pieces(values):
            # Whether MPI keeps a NaN depends on the order in which it compares.
            missing = np.isnan(piece) if extreme and values.dtype.kind == "f" else None
            self._data.Allreduce(mpi.IN_PLACE, piece, function)
            if missing is not None:
                self._data.Allreduce(mpi.IN_PLACE, missing, mpi.LOR)
                piece[missing] = np.nan
            if op == "mean":
                parts = piece.view(piece.real.dtype)
                parts /= self.size

    def broadcast(self, values: Array, source: int) -> None:
        for piece in _pieces(values.view(np.uint8)):
            self._data.Bcast(piece, source)

    def all_gather(self, values: Array) -> None:
        """Fill in the other ranks' rows of `values`, which has one for each rank."""
        if values.nbytes < 2**31:
            self._data.Allgather(self._mpi.IN_PLACE, values.view(np.uint8))
        else:
            for rank, row in enumerate(values.reshape(self.size, -1)):
                self.broadcast(row, rank)


def _pieces(values: Array) -> Iterator[Array]:
    step = PIECE // values.itemsize
    return (values[start : start + step] for start in range(0, len(values), step))


def _wait(request: Any, patience: float = float("inf")) -> None:
    """Unlike MPI's own wait, this lets go of the core, and hears Ctrl-C."""
    began = time.monotonic()
    while not request.Test() and (waited := time.monotonic() - began) < patience:
        if waited < EAGER_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 50, LONGEST_NAP))


def _disagreement(told: Sequence[Sequence[str]]) -> str:
    """Describe the first step in which the ranks differ."""
    steps = itertools.zip_longest(*told, fillvalue="nothing more")
    position, found = next((i, each) for i, each in enumerate(steps) if len(set(each)) > 1)
    groups = defaultdict[str, list[int]](list)
    for rank, step in enumerate(found):
        groups[step].append(rank)
    sides = "; ".join(f"{_listed(ranks)}: {step}" for step, ranks in groups.items())
    if position:
        return f"distributed: the ranks differ in {told[0][0]}. On {sides}."
    return (
        f"distributed: the ranks have come to different steps. On {sides}. All must make the same"
        " calls in the same order, and so take equally many batches."
    )


def _listed(ranks: Sequence[int], most: int = 4) -> str:
    others = f" and {len(ranks) - most} more" if len(ranks) > most else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:most]))}{others}"
