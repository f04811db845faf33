"""Check that all libraries agree on each case, then time them in turns and print the ratios."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

import numpy as np

from benchmarks import compiling
from benchmarks.libraries import FIRST_RESULT, LIBRARIES
from benchmarks.rows import Row
from benchmarks.worker import Worker
from benchmarks.workloads import CASES, THREADS

TURN_SECONDS = 0.15
SETTLE_SECONDS = 0.12
"""Between turns, so that the last library's threads stop spinning; OpenBLAS's spin the longest."""

PEERS = {"torch": "PyTorch", "jax": "jax.jit"}
NAMES = [*CASES, *compiling.CASES]

Timers = dict[tuple[str, int], Callable[[], float]]


def _start(library: str) -> float:
    began = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", FIRST_RESULT[library]], text=True)
    seconds = time.perf_counter() - began
    if printed.strip() != "6.0":
        raise SystemExit(f"{library} printed {printed!r} as its first result, not 6.0.")
    return seconds


def _timers(name: str, workers: dict[str, Worker]) -> Timers:
    if name == "start":
        return {(library, 0): partial(_start, library) for library in FIRST_RESULT}
    results = {library: worker.load(name) for library, worker in workers.items()}
    expected, timers = results["torch"][0], {}
    for library, worker in workers.items():
        for setting, result in enumerate(results[library]):
            tolerance = 1e-4 * abs(expected).max()
            np.testing.assert_allclose(result, expected, 0, tolerance, err_msg=f"{name}, {library}")
            count = 1
            while (seconds := worker.time(setting, count)) * count < TURN_SECONDS / 10:
                count *= 10
            timers[library, setting] = partial(
                worker.time, setting, max(2, int(TURN_SECONDS / seconds))
            )
    return timers


def _measure(timers: Timers, rounds: int) -> dict[str, float]:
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


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(NAMES):
        parser.error(f"no case {', '.join(unknown)}; there are {', '.join(NAMES)}")
    os.environ.update(
        OMP_NUM_THREADS=str(THREADS),
        TENPLUG_BACKEND="cpu",
        TENPLUG_STRICT="1",
        TENPLUG_FALLBACK="error",
    )
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting for its threads.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])

    from tenplug import hal

    device = hal.get_device_properties()
    print(f"{device.name}, {device.architecture}, {THREADS} threads, {options.rounds} rounds")
    print(", ".join(f"{library} {version(library)}" for library in LIBRARIES), end="\n\n")
    print("| case | tenplug | peer | its figure | ratio | target |")
    print("|---|--:|---|--:|--:|--:|")
    workers = {library: Worker(library) for library in LIBRARIES}
    for name in options.cases or NAMES:
        if name in CASES:
            case, times = CASES[name], _measure(_timers(name, workers), options.rounds)
            peer = "torch.compile" if case.kind == "chain" else PEERS[case.peer]
            rows = [Row(case.title, times["tenplug"], peer, times[case.peer], case.target)]
        else:
            rows = compiling.CASES[name]()
        for row in rows:
            print(row, flush=True)


if __name__ == "__main__":
    main()
