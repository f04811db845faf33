"""Check that all libraries agree on each case, then time them in turns and print the ratios."""

from __future__ import annotations

import argparse
import os
from importlib.metadata import version

from benchmarks import compiling
from benchmarks.libraries import FIRST_RESULT, LIBRARIES
from benchmarks.rows import Row
from benchmarks.timing import case_timers, measure, start_timers
from benchmarks.worker import Worker
from benchmarks.workloads import CASES, THREADS

PEERS = {"torch": "PyTorch", "jax": "jax.jit"}
NAMES = [*CASES, *compiling.CASES]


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
    workers = {library: Worker(load) for library, load in LIBRARIES.items()}
    for name in options.cases or NAMES:
        if name in CASES:
            timers = start_timers(FIRST_RESULT) if name == "start" else case_timers(name, workers)
            case, times = CASES[name], measure(timers, options.rounds)
            peer = "torch.compile" if case.kind == "chain" else PEERS[case.peer]
            rows = [Row(case.title, times["tenplug"], peer, times[case.peer], case.target)]
        else:
            rows = compiling.CASES[name]()
        for row in rows:
            print(row, flush=True)


if __name__ == "__main__":
    main()
