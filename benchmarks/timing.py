"""Checking that libraries agree on a case, and timing them in turns."""

from __future__ import annotations

import math
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks.worker import Worker

TURN_SECONDS = 0.1

TRIAL_ROUNDS, HOPELESS = 3, 1.5
"""After so many rounds, a setting that takes so many times its library's best is timed no more."""

Timers = dict[tuple[str, int], Callable[[], float]]


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def check_agreement(results: Mapping[str, Sequence[Any]], tolerance: float) -> None:
    """Raise unless each setting of each library gives the first peer's first result.

    `tolerance` is a share of that result's largest element.
    """
    reference = next((name for name in results if name != "tenplug"), "tenplug")
    expected = results[reference][0]
    allowed = tolerance * abs(expected).max()
    for library, found in results.items():
        for setting, result in enumerate(found):
            message = f"{library}, in setting {setting}, differs from {reference}"
            np.testing.assert_allclose(
                result, expected, 0, allowed, equal_nan=False, err_msg=message
            )


def start_timers(programs: Mapping[str, str | Sequence[str]], tolerance: float = 0) -> Timers:
    """Return a timer for each program of each library, if all print the same numbers.

    That first run also warms the caches.
    """

    def printed(source: str) -> Any:
        text = subprocess.check_output([sys.executable, "-c", source], text=True)
        return np.array(text.split(), float)

    def seconds(source: str) -> float:
        began = time.perf_counter()
        printed(source)
        return time.perf_counter() - began

    sources = {name: [each] if isinstance(each, str) else each for name, each in programs.items()}
    check_agreement({name: list(map(printed, each)) for name, each in sources.items()}, tolerance)
    return {
        (library, setting): partial(seconds, source)
        for library, each in sources.items()
        for setting, source in enumerate(each)
    }


def _runs_in_a_turn(worker: Worker, setting: int) -> int:
    count = 1
    while (seconds := worker.time(setting, count)) * count < TURN_SECONDS / 20:
        count = max(2 * count, int(TURN_SECONDS / 10 / seconds))
    return math.ceil(TURN_SECONDS / seconds)


def case_timers(
    case: Any, workers: Mapping[str, Worker], tolerance: float = 1e-4, count: int | None = None
) -> Timers:
    """Return a timer for each setting of each library, if all give the same result.

    A turn has `count` runs, or by default as many as fill it.
    """
    results = {library: worker.load(case) for library, worker in workers.items()}
    check_agreement(results, tolerance)
    return {
        (library, setting): partial(worker.time, setting, count or _runs_in_a_turn(worker, setting))
        for library, worker in workers.items()
        for setting in range(len(results[library]))
    }


def measure(timers: Timers, rounds: int) -> dict[str, float]:
    """Return each library's median seconds in its best setting."""
    samples: dict[tuple[str, int], list[float]] = {key: [] for key in timers}

    def best(library: str) -> float:
        return min(statistics.median(each) for key, each in samples.items() if key[0] == library)

    for turn in range(rounds):
        if turn == TRIAL_ROUNDS:
            samples = {
                key: each for key, each in samples.items() if min(each) < HOPELESS * best(key[0])
            }
        for key in list(samples)[:: -1 if turn % 2 else 1]:
            samples[key].append(timers[key]())
    return {library: best(library) for library, _ in timers}
