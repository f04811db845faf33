"""Check that tenplug and PyTorch agree on a GPU, then time them in turns and print the ratios."""

from __future__ import annotations

import argparse
import os
import traceback
from importlib.metadata import version

from benchmarks.cuda.cases import CASES
from benchmarks.cuda.libraries import Library
from benchmarks.rows import Row
from benchmarks.timing import case_timers, in_new_process, measure, start_timers
from benchmarks.worker import Worker


def _figures(
    name: str, libraries: list[Library], workers: dict[str, Worker], rounds: int
) -> list[float]:
    """Return each library's seconds, or bytes."""
    if name == "first-call":
        return [in_new_process(each.first_call) for each in libraries]
    if name.endswith("-memory"):
        return [in_new_process(each.peak_memory, name.partition("-")[0]) for each in libraries]
    if name == "start":
        timers = start_timers({each.name: each.first_result for each in libraries})
    else:
        timers = case_timers(name, workers, CASES[name].tolerance)
    times = measure(timers, rounds)
    return [
        times[each.name] / (each.sizes.decoded if name == "decode" else 1) for each in libraries
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cuda", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="try the benchmark itself: tiny sizes, PyTorch on the CPU, and no figures",
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case {', '.join(unknown)}; there are {', '.join(CASES)}")
    os.environ.update(TENPLUG_BACKEND="cuda", TENPLUG_STRICT="1", TENPLUG_FALLBACK="error")

    from tenplug import hal

    device = hal.get_device_name()
    if "emulated" in device and not options.rehearse:
        parser.error(f"{device} has no speed worth measuring; use --rehearse")
    libraries = [Library(name, options.rehearse) for name in ("tenplug", "torch")]
    workers = {each.name: Worker(each.load) for each in libraries}
    print(device, *(f"{name} {version(name)}" for name in workers), sep=", ", end="\n\n")
    if not options.rehearse:
        print("| case | tenplug | peer | its figure | ratio | target |\n|---|--:|---|--:|--:|--:|")
    rounds, failed = 1 if options.rehearse else options.rounds, []
    for name in options.cases or CASES:
        try:
            ours, theirs = _figures(name, libraries, workers, rounds)
        except Exception:  # The other cases are still worth having.
            traceback.print_exc()
            failed.append(name)
            continue
        title, target, peer, _ = CASES[name]
        row = Row(title, ours, peer, theirs, target, in_bytes=name.endswith("-memory"))
        print(f"{name}: rehearsed" if options.rehearse else row, flush=True)
    if failed:
        raise SystemExit(f"These cases failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
