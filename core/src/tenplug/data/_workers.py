"""The life of a worker process: it answers each `Task` of its parent with a batch or a failure."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import random
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from tenplug import ops
from tenplug.data import _fetching
from tenplug.data._datasets import is_stream
from tenplug.data._deputy import usable_in_a_worker
from tenplug.data._fetching import Fetcher, WorkerInfo
from tenplug.hal import _context, _device


class Task(NamedTuple):
    """A request for the batch at `indices`, or for the next of a stream."""

    indices: Any
    seed: int
    starts_epoch: bool


class Exhausted:
    """The answer of a worker whose stream has ended."""


class Failure:
    """An exception on its way to the parent. Not every one survives pickling; its text does."""

    def __init__(self, worker: int, error: Exception) -> None:
        trace = "".join(traceback.format_exception(error)).rstrip()
        self.story = f"DataLoader: worker {worker} failed with:\n{trace}"
        try:
            self.pickled = pickle.dumps(error)
        except Exception:
            self.pickled = b""

    def error(self) -> Exception:
        """Return the exception itself with the worker's traceback, or else a RuntimeError."""
        try:
            error: Exception = pickle.loads(self.pickled)
        except Exception:
            return RuntimeError(self.story)
        error.add_note(self.story)
        return error


def _seed(seed: int) -> None:
    ops.random.seed(seed)
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))


class Worker:
    """What the parent hands to a new process, which then calls `serve`."""

    def __init__(
        self,
        fetcher: Fetcher,
        number: int,
        count: int,
        initialise: Callable[[int], object] | None,
        device: _device.Device,
    ) -> None:
        self.fetcher, self.number, self.count, self.device = fetcher, number, count, device
        self.initialise = initialise
        # Seeding each batch would undo what a stream or an initialiser does to the generators.
        self.seeds_batches = initialise is None and not is_stream(fetcher.dataset)
        self.stream: Iterator[Any] | None = None

    def serve(self, parent: Connection) -> None:
        """Answer tasks until the parent sends an empty message, or ends."""
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops us.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A handler of the parent's is not for us.
        device = usable_in_a_worker(self.device)
        device._hal.set_num_threads(1)
        _context.assign("device", device)
        _context.assign("streams", {})
        for field in ("observer", "autocast"):
            _context.assign(field, None)
        # Threads keep both directions of the pipe moving, so that neither side can block the other.
        inbox: SimpleQueue[bytes] = SimpleQueue()
        outbox: SimpleQueue[bytes] = SimpleQueue()
        for job in (
            lambda: _relay(parent.recv_bytes, inbox.put),
            lambda: _relay(outbox.get, parent.send_bytes),
            _end_with_parent,
        ):
            threading.Thread(target=job, daemon=True).start()
        for message in iter(inbox.get, b""):
            try:
                outbox.put(pickle.dumps(self._answer(pickle.loads(message))))
            except Exception as error:
                outbox.put(pickle.dumps(Failure(self.number, error)))

    def _answer(self, task: Task) -> Any:
        if task.starts_epoch or self.seeds_batches:
            _seed(task.seed)
        if task.starts_epoch:
            dataset = self.fetcher.dataset
            _fetching.worker_info = WorkerInfo(self.number, self.count, task.seed, dataset)
            initialise, self.initialise = self.initialise, None
            if initialise is not None:
                initialise(self.number)
            self.stream = self.fetcher.streamed() if is_stream(dataset) else None
        if self.stream is None:
            return self.fetcher.at(task.indices)
        return next(self.stream, Exhausted())


def _relay(take: Callable[[], bytes], give: Callable[[bytes], object]) -> None:
    try:
        while True:
            give(take())
    except (EOFError, OSError):  # The parent has let go of the pipe, and will end this process.
        return
    except BaseException:  # Without this thread, the parent would wait for ever.
        traceback.print_exc()
        os._exit(1)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
