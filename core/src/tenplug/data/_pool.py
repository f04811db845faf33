"""A `DataLoader`'s worker processes, as their parent sees them.

Each worker has a pipe of its own and answers in order. So batches need no sorting, workers share
no lock that one could die holding, and a death shows as the end of that pipe.
"""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.context import BaseContext
from multiprocessing.process import BaseProcess
from typing import Any

from tenplug.data._fetching import Fetcher
from tenplug.data._workers import Exhausted, Failure, Task, Worker
from tenplug.hal import _device

_GRACE = 0.25
"""Seconds for workers to end by themselves. Longer would make `break` and Ctrl-C feel slow."""

_PULSE = 0.25
"""Seconds between checks that a worker lives, in case a child of its own holds its pipe open."""

Member = tuple[BaseProcess, Connection]


class Pool:
    """Running workers. They end on `close`, or when this object or this process does."""

    def __init__(
        self,
        fetcher: Fetcher,
        count: int,
        initialise: Callable[[int], object] | None,
        context: BaseContext | str | None,
    ) -> None:
        # Only fork can hand over a dataset that was defined in a notebook.
        method = context or ("fork" if sys.platform == "linux" else None)
        start: Any = (
            method if isinstance(method, BaseContext) else multiprocessing.get_context(method)
        )
        device = _device.device()
        if not device._backend.hal.fork_safe:
            _device.device("cpu")  # Loaded once here, and not by each worker.
        self._members: list[Member] = []
        self._owner = os.getpid()
        self.close = weakref.finalize(self, _stop, self._members, self._owner)
        for number in range(count):
            ours, theirs = start.Pipe()
            with theirs:
                worker = Worker(fetcher, number, count, initialise, device)
                process = start.Process(target=worker.serve, args=(theirs,), daemon=True)
                process.start()
            self._members.append((process, ours))

    def usable(self) -> bool:
        """Return whether the workers are this process's own, and not those of its parent."""
        return self._owner == os.getpid()

    def epoch(
        self, tasks: Iterable[Any] | None, seed: int, ahead: int, timeout: float
    ) -> Iterator[Any]:
        """Yield the batch of each task in order, or without tasks the workers' streams in turn."""
        count = len(self._members)
        turns = enumerate(itertools.repeat(None) if tasks is None else tasks)
        waiting: deque[int] = deque()

        def ask(number: int) -> None:
            for turn, indices in itertools.islice(turns, 1):
                with contextlib.suppress(ConnectionError):  # `_answer` tells of a worker's death.
                    self._members[number][1].send(Task(indices, seed + turn, turn < count))
                waiting.append(number)

        for turn in range(count * ahead):
            ask(turn % count)
        while waiting:
            message = self._answer(number := waiting.popleft(), timeout)
            answer = pickle.loads(message)
            if isinstance(answer, Failure):
                raise answer.error()
            if not isinstance(answer, Exhausted):
                ask(number)
                yield answer

    def _answer(self, number: int, timeout: float) -> bytes:
        process, pipe = self._members[number]
        began = time.monotonic()
        with contextlib.suppress(EOFError, OSError):
            while not pipe.poll(min(_PULSE, timeout or _PULSE)):
                if not process.is_alive():
                    raise EOFError
                if timeout and time.monotonic() - began >= timeout:
                    raise RuntimeError(
                        f"DataLoader: worker {number} gave no batch within {timeout:g} seconds."
                    )
            return pipe.recv_bytes()
        process.join(_GRACE)
        raise RuntimeError(
            f"DataLoader: a worker process died: worker {number} {_fate(process.exitcode)}. With"
            " num_workers=0, a crash in the dataset shows in this process."
        )


def _fate(code: int | None) -> str:
    if code is None:
        return "closed its pipe"
    if code >= 0:
        return f"exited with status {code}"
    hint = ", perhaps for lack of memory" * (-code == signal.SIGKILL)
    return f"got signal {-code} ({signal.strsignal(-code)}){hint}"


def _stop(members: list[Member], owner: int) -> None:
    if os.getpid() != owner:  # A forked child has inherited the pool, but not its workers.
        return
    for _, pipe in members:
        with pipe, contextlib.suppress(OSError):
            pipe.send_bytes(b"")
    deadline = time.monotonic() + _GRACE
    for process, _ in members:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()
