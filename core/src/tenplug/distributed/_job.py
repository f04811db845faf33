"""This process's place in its job. It joins the job when it is first asked about that."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from tenplug.distributed import _cores
from tenplug.distributed._channel import Channel
from tenplug.distributed._ending import Ending
from tenplug.distributed._launcher import launch, start_mpi
from tenplug.hal import _device
from tenplug.hal._lock import ForkSafeLock
from tenplug.plugin._errors import DistributedError

_MARK = "_TENPLUG_RANK"
"""A rank's process id, and its place once it has joined. Children inherit the launcher's variables,
and tell by this one that those are not meant for them."""


class Job(NamedTuple):
    """A place among all ranks, and among those of one machine."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1


def _is_a_child() -> bool:
    processes, own = sys.modules.get("multiprocessing"), str(os.getpid())
    worker = processes is not None and processes.parent_process() is not None
    return worker or os.environ.get(_MARK, own).partition(" ")[0] != own


def _connect() -> Channel:
    assert _launch is not None
    with _lock.held:
        if _ending.channel is None:
            _ending.channel = joined = Channel(start_mpi(_launch), _cores.own_cores())
            place = joined.rank, joined.size, joined.local_rank, len(joined.machine)
            os.environ[_MARK] = " ".join(map(str, (os.getpid(), *place)))
    return _ending.channel


_lock = ForkSafeLock()
_job: Job | None = None
_launch = launch()
_ending = Ending(_launch.rank if _launch else 0, _connect)
if _launch and not _is_a_child():  # Already now, since a rank may fail before it joins.
    os.environ[_MARK] = str(os.getpid())
    _ending.install()


def job() -> Job:
    """Return this process's place, or in a rank's child that of the rank."""
    global _job
    if _job is None:
        with _lock.held:
            _job = _job or (_join() if _launch else Job())
    return _job


def _join() -> Job:
    if not _is_a_child():
        _cores.take_share(_connect().machine)
    if not (place := os.environ.get(_MARK, "").split()[1:]):
        raise DistributedError(
            "distributed: a rank's child cannot join the job. Call init() before starting workers."
        )
    return Job(*map(int, place))


def channel(op: str) -> Channel:
    """Return the way to the other ranks of a job that has some."""
    if _is_a_child():
        raise DistributedError(
            f"{op}: only a rank itself can communicate, and this process is a child of rank"
            f" {job().rank}."
        )
    return _connect()


def init() -> _device.Device:
    """Join the job, give this rank a device of its own, and return that. Call it first.

    On each backend, the default device becomes number `get_local_rank()`, or that modulo their
    count if there are fewer devices than ranks. Ranks on one machine divide its cores.

    Without a launcher the job is this one process, and MPI is not loaded.
    """
    _device.prefer(job().local_rank)
    return _device.device()


def get_rank() -> int:
    """Return this process's number in the job, from 0. A `DataLoader`'s worker has its parent's."""
    return job().rank


def get_world_size() -> int:
    """Return how many ranks the job has."""
    return job().size


def get_local_rank() -> int:
    """Return this rank's number among those on its machine, from 0."""
    return job().local_rank


def get_local_world_size() -> int:
    """Return how many ranks are on this machine."""
    return job().local_size
