"""The CNN's eager step on two single-threaded ranks, each with a whole batch of its own.

The ranks stay on this machine: tenplug's talk through shared memory, and PyTorch's on loopback.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from benchmarks.launching import LOOPBACK, SHARED_MEMORY, launcher
from benchmarks.rows import Row
from benchmarks.run import Run
from benchmarks.steps import training_step
from benchmarks.timing import check_agreement, measure
from benchmarks.worker import CHECKED_RUNS

RANKS, SPEED_UP, STEPS = 2, 1.6, 20
PEER = "PyTorch DDP, gloo"

_VARIABLES = {"OMP_NUM_THREADS": "1", "TENPLUG_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": LOOPBACK}


def _step(xp: Any, dist: Any, channels_last: bool) -> Callable[[], Any]:
    def wrap(model: Any) -> Any:
        if xp.__name__ == "torch":
            return xp.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        return dist.DistributedDataParallel(model) if dist.get_world_size() > 1 else model

    step, (x, y) = training_step("cnn", xp, channels_last, wrap=wrap, fused=True)
    return partial(step, x, xp.roll(y, dist.get_rank()))  # So the ranks' gradients differ.


def _be_a_rank(library: str, folder: str) -> None:
    """Print each setting's loss, and then time the settings that come through a named pipe."""
    if library == "tenplug":
        import tenplug as xp
        from tenplug import distributed as dist

        dist.init()
    else:
        import torch as xp
        import torch.distributed as dist

        rank, size = (int(os.environ[name]) for name in ("PMI_RANK", "PMI_SIZE"))
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
    say = partial(print, flush=True) if dist.get_rank() == 0 else lambda *_: None
    steps = [_step(xp, dist, last) for last in ([False] if library == "tenplug" else [True, False])]
    say(*[[step().item() for _ in range(CHECKED_RUNS)][-1] for step in steps])
    with Path(folder, str(dist.get_rank())).open() as requests:  # Waiting here takes no processor.
        for step in (steps[int(line)] for line in requests):
            step()
            dist.barrier()
            began = time.perf_counter()
            for _ in range(STEPS):
                step()
            dist.barrier()
            say((time.perf_counter() - began) / STEPS)
    if library != "tenplug":
        dist.destroy_process_group()


class _Job:
    """Ranks that wait for their turn. They end with `stack`."""

    def __init__(self, stack: contextlib.ExitStack, library: str, ranks: int) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        pipes = [Path(folder, str(rank)) for rank in range(ranks)]
        for pipe in pipes:
            os.mkfifo(pipe)
        program = sys.executable, "-m", "benchmarks.distributed", library, folder
        self._process = stack.enter_context(
            subprocess.Popen(
                [*launcher(ranks), *program],
                env=os.environ | SHARED_MEMORY | _VARIABLES,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        self.losses = self._answer()
        self._requests: list[TextIO] = [stack.enter_context(pipe.open("w", 1)) for pipe in pipes]

    def _answer(self) -> Any:
        assert self._process.stdout is not None
        if not (words := self._process.stdout.readline().split()):
            raise RuntimeError("A rank has failed; its message is above.")
        return np.array(words, float)

    def time(self, setting: int) -> float:
        """Return the seconds of one step."""
        for pipe in self._requests:
            print(setting, file=pipe)
        return float(self._answer()[0])


def two_ranks(run: Run) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        jobs = {library: _Job(stack, library, RANKS) for library in run.libraries(PEER)}
        check_agreement({library: job.losses for library, job in jobs.items()}, 1e-5)
        jobs["one rank"] = _Job(stack, "tenplug", 1)
        timers = {
            (name, setting): partial(job.time, setting)
            for name, job in jobs.items()
            for setting in range(len(job.losses))
        }
        times = measure(timers, run.rounds)
    alone = RANKS * times.pop("one rank")
    yield Row("CNN, two batches on two ranks", times["tenplug"], "one rank", alone, 1 / SPEED_UP)
    yield Row.of("CNN step on two ranks", times, 1.0)


CASES = {"two-ranks": two_ranks}

if __name__ == "__main__":
    _be_a_rank(*sys.argv[1:])
