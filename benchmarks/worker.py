"""One library in a process of its own, so that no idle thread pool spins against another."""

from __future__ import annotations

import atexit
import multiprocessing
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.workloads import Workload

Load = Callable[[Any], list[Workload]]
"""Sets a case up in each of a library's settings."""

CHECKED_RUNS = 3
"""A training step's third loss depends on two updates, so it checks the gradients and Adam too."""

IDLE_SECONDS = 0.02
"""How long a process must have used no processor to count as idle: some ticks of the scheduler."""


def _timed(workload: Workload, count: int) -> tuple[float, Any]:
    workload.prepare(count)
    start = time.perf_counter()
    result = workload.run(count)
    return (time.perf_counter() - start) / count, result


def _settle() -> None:
    """Wait, for a second at most, until this process's threads have stopped spinning."""
    for _ in range(int(1 / IDLE_SECONDS)):
        used = time.process_time()
        time.sleep(IDLE_SECONDS)
        if time.process_time() - used < IDLE_SECONDS / 10:
            return


def _serve(load: Load, connection: Connection) -> None:
    workloads: list[Workload] = []

    def loaded(case: Any) -> list[Any]:
        workloads.clear()  # The two cases might not fit in memory together.
        workloads.extend(load(case))
        return [each.fetch(_timed(each, CHECKED_RUNS)[1]) for each in workloads]

    def seconds(setting: int, count: int) -> float:
        if count > 1:  # Wake the threads, and refill the caches.
            _timed(workloads[setting], max(1, count // 10))
        return _timed(workloads[setting], count)[0]

    while True:
        try:
            request, *args = connection.recv()
        except EOFError:  # The benchmark has ended.
            return
        try:
            answer = {"load": loaded, "time": seconds}[request](*args)
        except Exception:
            answer = RuntimeError(f"in a worker:\n{traceback.format_exc()}")
        _settle()
        connection.send(answer)


class Worker:
    def __init__(self, load: Load) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(load, theirs))
        self._process.start()
        theirs.close()
        atexit.register(self.close)  # It is no daemon, because those may not start processes.

    def load(self, case: Any) -> list[Any]:
        """Set a case up, and return its result in each of the library's settings."""
        return list(self._ask("load", case))

    def time(self, setting: int, count: int) -> float:
        """Return the seconds per run of the loaded case."""
        return float(self._ask("time", setting, count))

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _ask(self, *request: Any) -> Any:
        try:
            self._connection.send(request)
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise RuntimeError(f"A worker ended with status {self._process.exitcode}.") from None
        if isinstance(answer, Exception):
            raise answer
        return answer
