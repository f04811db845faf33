"""What the cases of one run share, and the commonest kind of case."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.rows import Row, Work
from benchmarks.timing import case_timers, measure
from benchmarks.worker import Worker
from benchmarks.workloads import Workload

Setup = Callable[[str], list[Workload]]
"""Sets a case up in each setting of the named library. It is pickled, to run in a worker."""


@dataclasses.dataclass
class Run:
    rounds: int
    alone: bool  # Whether the peers are left out.
    folder: Path  # For files that last as long as the run.
    _workers: dict[str, Worker] = dataclasses.field(default_factory=dict)

    def libraries(self, *peers: str) -> tuple[str, ...]:
        return ("tenplug",) if self.alone else ("tenplug", *peers)

    def worker(self, library: str) -> Worker:
        if library not in self._workers:
            self._workers[library] = Worker(partial(_set_up, library))
        return self._workers[library]

    def end_workers(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()


def _set_up(library: str, setup: Setup) -> list[Workload]:
    return setup(library)


Case = Callable[[Run], Iterable[Row]]


@dataclasses.dataclass(frozen=True)
class Timed:
    """A case that tenplug and its peers repeat in turns."""

    title: str
    target: float  # Our time over the best peer's, at most.
    peers: tuple[str, ...]
    setup: Setup
    work: Work | None = None
    tolerance: float = 1e-4  # Of the results, as a share of the largest.
    count: int | None = None  # The runs in a turn, if all libraries need the same number.
    parts: int = 1  # The figures are for one of so many parts of a run, such as its tokens.

    def __call__(self, run: Run) -> Iterator[Row]:
        workers = {library: run.worker(library) for library in run.libraries(*self.peers)}
        times = measure(case_timers(self.setup, workers, self.tolerance, self.count), run.rounds)
        figures = {library: seconds / self.parts for library, seconds in times.items()}
        yield Row.of(self.title, figures, self.target, work=self.work)
