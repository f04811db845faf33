"""Checking that libraries agree on a case, and timing them in turns."""

from __future__ import annotations

import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from benchmarks.worker import Worker

TURN_SECONDS = 0.15
SETTLE_SECONDS = 0.12
"""Between turns, so that the last library's threads stop spinning; OpenBLAS's spin the longest."""

Timers = dict[tuple[str, int], Callable[[], float]]


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def start_timers(programs: Mapping[str, str]) -> Timers:
    """Return a timer for each library's program, which prints 6.0."""

    def start(library: str) -> float:
        began = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", programs[library]], text=True)
        seconds = time.perf_counter() - began
        if printed.strip() != "6.0":
            raise SystemExit(f"{library} printed {printed!r} as its first result, not 6.0.")
        return seconds

    return {(library, 0): partial(start, library) for library in programs}


def case_timers(name: str, workers: Mapping[str, Worker], tolerance: float = 1e-4) -> Timers:
    """Return a timer for each setting of each library, if all give PyTorch's result."""
    results = {library: worker.load(name) for library, worker in workers.items()}
    expected, timers = results["torch"][0], {}
    for library, worker in workers.items():
        for setting, result in enumerate(results[library]):
            allowed = tolerance * abs(expected).max()
            np.testing.assert_allclose(result, expected, 0, allowed, err_msg=f"{name}, {library}")
            count = 1
            while (seconds := worker.time(setting, count)) * count < TURN_SECONDS / 10:
                count *= 10
            timers[library, setting] = partial(
                worker.time, setting, max(2, int(TURN_SECONDS / seconds))
            )
    return timers


def measure(timers: Timers, rounds: int) -> dict[str, float]:
    """Return each library's median seconds in its best setting."""
    samples: dict[tuple[str, int], list[float]] = {key: [] for key in timers}
    for turn in range(rounds):
        for key in list(timers)[:: -1 if turn % 2 else 1]:
            time.sleep(SETTLE_SECONDS)
            samples[key].append(timers[key]())
    medians = sorted(
        ((statistics.median(each), key[0]) for key, each in samples.items()), reverse=True
    )
    return {library: seconds for seconds, library in medians}
