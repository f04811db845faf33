"""Check that all libraries agree on each case, then time them in turns and print the ratios."""

from __future__ import annotations

import argparse
import contextlib
import platform
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from benchmarks import catalog
from benchmarks.libraries import confine
from benchmarks.peaks import Peaks
from benchmarks.results import HEADER, Result, Results
from benchmarks.run import Run
from benchmarks.workloads import THREADS

PACKAGES = "tenplug", "torch", "numpy", "jax", "onnxruntime", "transformers"
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent:\n    sum(range(1_000_000))"


def _options() -> argparse.Namespace:
    groups = (
        textwrap.fill(f"{name}: {' '.join(cases)}", 96, subsequent_indent="    ")
        for name, cases in catalog.GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["The groups, and their cases:", *groups]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    extra = ", ".join(catalog.EXTRA)
    parser.add_argument("cases", nargs="*", help=f"cases and groups; by default all but {extra}")
    parser.add_argument("--rounds", type=int, default=9, help="turns of each library")
    parser.add_argument("--alone", action="store_true", help="time tenplug without its peers")
    parser.add_argument("--busy", action="store_true", help="run beside one busy process")
    parser.add_argument("--save", type=Path, metavar="FILE.json", help="for benchmarks.report")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    try:
        options.cases = catalog.select(options.cases or catalog.DEFAULT)
    except ValueError as error:
        parser.error(str(error))
    return options


def _setting(options: argparse.Namespace) -> str:
    from tenplug import hal

    device, versions = hal.get_device_properties(), []
    for name in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    machine = f"{device.name}, {device.architecture}, {THREADS} threads, {options.rounds} rounds"
    machine += ", beside one busy process" * options.busy
    return f"{machine}; Python {platform.python_version()}, {', '.join(versions)}."


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _SPIN]) as process:
        try:
            yield
        finally:
            process.kill()


def _run_cases(options: argparse.Namespace, folder: Path) -> Results:
    run, peaks = Run(options.rounds, options.alone, folder), Peaks(folder)
    found = Results(_setting(options), options.busy)
    print(found.setting, "", HEADER, sep="\n", flush=True)
    for name in options.cases:
        began = time.monotonic()
        try:
            with _busy_process() if options.busy else contextlib.nullcontext():
                rows = list(catalog.CASES[name](run))
            for row in rows:
                found.results.append(Result(name, row, row.work and peaks.rate(row.work)))
                print(found.results[-1], flush=True)
        except Exception:
            found.failures[name] = traceback.format_exc()
            print(f"{name} failed. {found.failures[name]}", file=sys.stderr, flush=True)
            run.end_workers()  # One may be dead, or in a bad state.
        found.seconds[name] = round(time.monotonic() - began)
        if options.save:
            found.save(options.save)
    return found


def main() -> None:
    options = _options()
    confine()
    with tempfile.TemporaryDirectory() as folder:
        failures = _run_cases(options, Path(folder)).failures
    if failures:
        sys.exit(f"Failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
