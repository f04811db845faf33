"""One library in a process of its own, so that no idle thread pool spins against another."""

from __future__ import annotations

import multiprocessing
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.workloads import Workload

Load = Callable[[str], list[Workload]]
"""Sets a case up in each of a library's settings."""

CHECKED_RUNS = 3
"""A training step's third loss depends on two updates, so it checks the gradients and Adam too."""


def _serve(load: Load, connection: Connection) -> None:
    workloads: list[Workload] = []
    while True:
        try:
            request = connection.recv()
        except EOFError:  # The benchmark has ended.
            return
        match request:
            case "load", name:
                workloads.clear()  # The two cases might not fit in memory together.
                workloads += load(name)
                connection.send([each.fetch(each.run(CHECKED_RUNS)) for each in workloads])
            case "time", setting, count:
                workloads[setting].run(max(1, count // 10))  # Wake the threads, refill the caches.
                start = time.perf_counter()
                workloads[setting].run(count)
                connection.send((time.perf_counter() - start) / count)


class Worker:
    def __init__(self, load: Load) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(load, theirs), daemon=True)
        self._process.start()
        theirs.close()

    def load(self, name: str) -> list[Any]:
        """Set a case up, and return its result in each of the library's settings."""
        self._connection.send(("load", name))
        return list(self._connection.recv())

    def time(self, setting: int, count: int) -> float:
        """Return the seconds per run of the loaded case."""
        self._connection.send(("time", setting, count))
        return float(self._connection.recv())
