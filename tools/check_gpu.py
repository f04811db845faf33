"""Build tenplug on a machine with an NVIDIA GPU and no network, check it there, and print a table.

    python tools/check_gpu.py --download wheelhouse    # once, on any machine with a network
    python tools/check_gpu.py --wheelhouse wheelhouse  # on the GPU machine

What that machine's Python already has is used, so the wheelhouse needs only the rest. Nothing is
installed outside the work folder, which also gets a log of each check.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import site
import subprocess
import sys
import time
import tomllib
import venv
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECTS = [ROOT / "core", ROOT / "plugins/backend-cpu", ROOT / "plugins/backend-cuda"]
TOOLS = ["cmake", "ninja", "pytest", "pytest-xdist"]
LARGE = ("nvidia-cublas", "nvidia-cudnn-cu13", "nvidia-cuda-nvrtc")
"""A build of PyTorch for CUDA 13 brings these, and any such version has the headers we need."""

JOBS = str(min(os.cpu_count() or 1, 8))
CHECK = "-m", "tenplug", "check", "--jobs", JOBS
PYTEST = "-m", "pytest", "-q", "-p", "no:cacheprovider", "-n", JOBS, "--dist=loadfile"
SHARED_MEMORY = "copy,sum,argmax,argsort,matmul,softmax,layer_norm,attention"

CHECKS: dict[str, Sequence[str]] = {
    "doctor": ("-m", "tenplug", "doctor", "--require", "cuda"),
    "kit": (*CHECK, "cuda"),
    "memcheck": (*CHECK, "cuda", "--quick", "--section", "ops"),
    "racecheck": (*CHECK, "cuda", "--quick", "--op", SHARED_MEMORY),
    "synccheck": (*CHECK, "cuda", "--quick", "--op", SHARED_MEMORY),
    "tests": (*PYTEST, "tests/cuda", "--ignore=tests/cuda/test_conformance.py"),
    "compiler": (*PYTEST, "tests/compiler"),
    "cpu": (*CHECK, "cpu"),
}


def requirements() -> list[str]:
    """Return all that it takes to build, run and check the three projects."""
    needed = list(TOOLS)
    for project in PROJECTS:
        settings = tomllib.loads((project / "pyproject.toml").read_text())
        needed += settings["build-system"]["requires"] + settings["project"]["dependencies"]
        needed += settings["project"].get("optional-dependencies", {}).get("nvidia", [])
    kept = (each for each in needed if each != "tenplug")
    return [each for each in kept if not (each.startswith(LARGE) and "==" in each)]


def download(folder: Path, python: str, small: bool) -> None:
    wanted = [each for each in requirements() if not (small and each.startswith(LARGE))]
    if small:
        wanted = [each for each in wanted if each not in ("cmake", "ninja")]
    options = "--dest", folder, "--python-version", python, "--only-binary=:all:"
    subprocess.run([sys.executable, "-m", "pip", "download", *options, *wanted], check=True)


class Run:
    """An environment in the work folder that also sees the packages of this one."""

    def __init__(self, work: Path) -> None:
        self.work, self.python = work, work / "venv/bin/python"
        if not self.python.exists():
            venv.create(work / "venv", symlinks=True)
            packages = next(work.glob("venv/lib/python*/site-packages"))
            lines = (f"import site; site.addsitedir({each!r})\n" for each in site.getsitepackages())
            (packages / "outer.pth").write_text("".join(lines))
        folders = self.python.parent, Path(sys.executable).parent, os.environ["PATH"]
        self.variables = os.environ | {
            "PATH": os.pathsep.join(map(str, folders)),
            "TENPLUG_BACKEND": "cuda",
            "TENPLUG_STRICT": "1",
            "TENPLUG_CACHE_DIR": str(work / "cache"),
        }

    def step(self, name: str, *commands: Sequence[object]) -> bool:
        """Run commands until one fails, print a row of the table, and return whether none did."""
        log, start = self.work / f"{name}.log", time.monotonic()
        with log.open("w") as file:
            options = {"stdout": file, "stderr": file, "env": self.variables, "cwd": ROOT}
            passed = all(subprocess.call([*map(str, each)], **options) == 0 for each in commands)
        last = (log.read_text().strip().splitlines() or [""])[-1]
        row(name, "passed" if passed else "FAILED", f"{time.monotonic() - start:.0f} s", last)
        return passed

    def build(self, wheelhouse: Path | None) -> bool:
        pip, wheels = (sys.executable, "-m", "pip", "--python", self.python), self.work / "wheels"
        offline = "--no-index", *(["--find-links", wheelhouse] if wheelhouse else [])
        alone = "--no-index", "--no-deps"
        names = "tenplug", "tenplug-cpu", "tenplug-cuda"
        shutil.rmtree(wheels, ignore_errors=True)
        return self.step(
            "build",
            (*pip, "install", *offline, *requirements()),
            (*pip, "wheel", *alone, "--no-build-isolation", "--wheel-dir", wheels, *PROJECTS),
            (*pip, "install", *alone, "--force-reinstall", "--find-links", wheels, *names),
        )

    def check(self, name: str) -> bool:
        command = self.python, *CHECKS[name]
        if not name.endswith("check"):
            return self.step(name, command)
        if not (sanitizer := shutil.which("compute-sanitizer")):
            row(name, "NOT RUN", "", "compute-sanitizer is not on the PATH")
            return False
        options = "--error-exitcode=9", "--target-processes=all", "--report-api-errors=no"
        return self.step(name, (sanitizer, f"--tool={name}", *options, *command))

    def device(self) -> str:
        log = self.work / "doctor.log"
        found = re.search(
            r"cuda .*?device 0 +([^\n]+)", log.read_text() if log.exists() else "", re.S
        )
        return found[1] if found else "unknown"


def row(name: str, result: str, took: str, note: str) -> None:
    print(f"{name:<11}{result:<9}{took:>6}  {note[:100]}", flush=True)


def main() -> int:
    steps = ["build", *CHECKS]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="step", help=f"any of {', '.join(steps)}")
    parser.add_argument("--wheelhouse", type=Path, help="a folder of the wheels that are missing")
    parser.add_argument("--work", type=Path, default=ROOT / "build/gpu", help="the work folder")
    parser.add_argument("--download", type=Path, metavar="FOLDER", help="fill a wheelhouse")
    parser.add_argument(
        "--python", default="{}.{}".format(*sys.version_info), help="to download for"
    )
    parser.add_argument(
        "--small", action="store_true", help="download no CMake and no CUDA library"
    )
    options = parser.parse_args()
    if unknown := set(options.steps) - set(steps):
        parser.error(f"no step {', '.join(unknown)}; there are {', '.join(steps)}")
    if options.download:
        download(options.download, options.python, options.small)
        return 0

    run, chosen = Run(options.work.resolve()), options.steps or steps
    if "build" in chosen and not run.build(options.wheelhouse and options.wheelhouse.resolve()):
        results = [False]
    else:
        results = [run.check(name) for name in CHECKS if name in chosen]
    print(f"\nDevice: {run.device()}. The logs are in {run.work}.")
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
