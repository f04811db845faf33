"""The most that this machine can do now, measured with loops that are compiled for it."""

from __future__ import annotations

import ctypes
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rows import Work
from benchmarks.workloads import THREADS

SAMPLES = 4
"""Of each loop. The best counts, and each takes some tens of milliseconds."""

_REPEATS, _MOVED_BYTES, _PAGE = 10_000_000, 1_000_000_000, 4096


class Peaks:
    def __init__(self, folder: Path) -> None:
        source, library = Path(__file__).with_suffix(".c"), folder / "peaks.so"
        flags = "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        self._loops = ctypes.CDLL(str(library))
        self._loops.multiply_add.restype = ctypes.c_double
        self._loops.multiply_add.argtypes = [ctypes.c_size_t]
        span = ctypes.c_void_p, ctypes.c_size_t
        self._loops.move.argtypes = [*span, *span, ctypes.c_int, ctypes.c_size_t]

    def rate(self, work: Work) -> float:
        """Return the peak in operations a second, or in bytes for as much memory as `work` moves.

        So a case that fits in a cache is held to that cache's bandwidth.
        """
        if work.flops:
            loop = partial(self._loops.multiply_add, _REPEATS)
            return THREADS * _REPEATS * self._loops.multiply_add(1) / _seconds([loop] * THREADS)
        read, written = (nbytes // THREADS // _PAGE * _PAGE for nbytes in work[1:])
        repeats = max(1, _MOVED_BYTES // (work.read + work.written))
        memory = [np.ones((read + written + _PAGE) // 4, np.float32) for _ in range(THREADS)]
        starts = [-(-each.ctypes.data // _PAGE) * _PAGE for each in memory]
        moves = [partial(self._loops.move, start, read, start + read, written) for start in starts]
        ways = ([partial(move, way, repeats) for move in moves] for way in range(3))
        return THREADS * repeats * (read + written) / min(map(_seconds, ways))


def _seconds(loops: list[Callable[[], Any]]) -> float:
    """Return the least time in which `loops` ran side by side."""

    def on_core(index: int) -> None:
        if cores:  # The scheduler may take longer to part two threads than they run.
            os.sched_setaffinity(0, [cores[index % len(cores)]])
        loops[index]()

    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    times = []
    with ThreadPoolExecutor(len(loops)) as pool:
        for _ in range(SAMPLES):
            start = time.perf_counter()
            list(pool.map(on_core, range(len(loops))))
            times.append(time.perf_counter() - start)
    return min(times)
