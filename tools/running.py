"""How the sessions of nox run things: which tests go where, the kit, and the demo."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nox
from tools.environments import (
    ASCEND,
    CORE,
    CPU,
    CUDA,
    ROOT,
    group,
    install_extra,
    install_wheels,
)

NATIVE_PLUGINS = (CPU, CUDA, ASCEND) if sys.platform == "linux" else (CPU,)

PYTEST = "python", "-m", "pytest", "--durations=5"
ON_ALL_CORES = "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"

# Paths under tests/. All that none of these lists names runs on every backend.
IN_OTHER_SESSIONS = (
    "ascend",
    "cuda",
    "distributions",
    *(f"models/test_{name}.py" for name in ("gpt2", "resnet", "smollm2")),
)
NEED_THE_CPU_PLUGIN = "cpu", "distributed/test_processes.py", "models/test_minilm.py"
# A few, since the stand-in for a GPU compiles each kernel with g++.
ON_TWO_RANKS = tuple(
    f"tests/distributed/test_jobs.py::test_on_several_ranks[2-{case}]"
    for case in (
        "each_rank_has_its_place_and_its_device_in_every_thread",
        "broadcast_and_gather_keep_every_bit",
        "compiled_collectives_run_at_every_call",
        "a_parameter_unused_on_some_ranks_is_averaged_and_on_all_keeps_none",
    )
)
COMPILED_AGAINST_EAGER = "tests/compiler/test_random_programs.py", "tests/compiler/test_training.py"
CONFORMANCE = "tests/testing/test_conformance.py"
CHOOSE_THEIR_OWN_BACKEND = (
    *("contract_1", "frameworks", "loader", "plugin", "scaffold"),
    *(
        f"testing/{path.name}"
        for path in ROOT.glob("tests/testing/test_*")
        if not path.match(CONFORMANCE)
    ),
)
_SLOW_ON_NUMPY = (
    *("checkpoint/test_fuzz.py", "runtime/test_fuzz.py", "test_package.py"),
    *(f"cli/test_{name}.py" for name in ("config", "doctor", "runtime_only")),
    *(
        f"nn/test_{name}.py"
        for name in ("attention", "convolution", "losses", "normalization", "recurrent", "resizing")
    ),
    "testing",
)
LEFT_TO_THE_MATRIX = {
    "cpu": ("testing/test_conformance.py",),  # The kit at full depth. test_support.py runs it too.
    "reference": (*_SLOW_ON_NUMPY, "distributed/test_jobs.py"),
    "deferred": (*_SLOW_ON_NUMPY, "nn", "test_fft.py", "test_linalg.py"),
}
"""For each backend of the default run, what that has no time for."""
SAME_IN_EVERY_INSTRUCTION_SET = "allocator", "borrowing", "out_of_memory", "streams"


def run_tests(session: nox.Session, backend: str, *options: str, leaving: tuple = ()) -> None:
    """Run every test that can tell this backend from the others."""
    install_wheels(session, *([CORE, CPU] if backend == "cpu" else [CORE]))
    install_extra(session, "mpi")
    left_out = [*IN_OTHER_SESSIONS, *leaving]
    if backend != "cpu":
        left_out += [*NEED_THE_CPU_PLUGIN, *CHOOSE_THEIR_OWN_BACKEND]
    if backend not in ("cpu", "reference"):  # Commands see only the backends that are installed.
        left_out.append("cli")
    ignored = [f"--ignore=tests/{name}" for name in left_out]
    arguments = *ON_ALL_CORES, *options, *ignored, *session.posargs
    session.run(*PYTEST, *arguments, env={"TENPLUG_BACKEND": backend})


def run_cuda_tests(session: nox.Session, *options: str) -> None:
    if CUDA not in NATIVE_PLUGINS:
        session.skip("The CUDA plugin builds only on Linux.")
    install_extra(session, "cuda", CPU, CUDA, flags=group("cuda-standin"))
    install_extra(session, "mpi")
    standin = () if Path("/dev/nvidiactl").exists() else ("python", "tests/cuda/standin", "--")
    tests = session.posargs or ["tests/cuda", *COMPILED_AGAINST_EAGER, *ON_TWO_RANKS]
    arguments = *ON_ALL_CORES, *options, *tests
    session.run(*standin, *PYTEST, *arguments, env={"TENPLUG_BACKEND": "cuda"})


def run_ascend_tests(session: nox.Session, *options: str) -> None:
    if ASCEND not in NATIVE_PLUGINS:
        session.skip("The Ascend plugin builds only on Linux.")
    install_extra(session, "ascend", CPU, ASCEND)
    session.install("--no-deps", "--no-compile", *group("ascend-headers"))
    real = Path("/dev/davinci_manager").exists()
    standin = () if real else ("python", "tests/ascend/standin", "--")
    # PyTorch would otherwise import torch_npu, which needs the real CANN.
    variables = {"TENPLUG_BACKEND": "ascend", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    session.run(*standin, *PYTEST, *options, *(session.posargs or ["tests/ascend"]), env=variables)


@contextmanager
def outside_the_checkout(session: nox.Session) -> Iterator[Path]:
    """Work in an empty folder, with none of the user's settings or cached probes."""
    with tempfile.TemporaryDirectory(prefix="tenplug-") as folder, session.chdir(folder):
        session.env.update({name: None for name in os.environ if name.startswith("TENPLUG_")})
        session.env.update(XDG_CONFIG_HOME=folder, TENPLUG_CACHE_DIR=f"{folder}/.cache")
        yield Path(folder)


def run_kit(session: nox.Session, backend: str, *options: str) -> None:
    """Run `tenplug check`, and show its verdict, or its whole report if it fails."""
    report = str(session.run("tenplug", "check", backend, *options, silent=True))
    session.log(report.strip().splitlines()[-1])


def run_demo(session: nox.Session, backend: str, fallback: str = "error") -> None:
    settings = {"TENPLUG_BACKEND": backend, "TENPLUG_STRICT": "1", "TENPLUG_FALLBACK": fallback}
    output = str(session.run("tenplug", "demo", env=settings, silent=True))
    accuracy = output.rpartition("accuracy: ")[2].partition("%")[0]
    if f"backend:  {backend} (" not in output or float(accuracy) < 97:
        session.error(f"The demo did not learn on {backend}:\n{output}")
    session.log(f"The demo reached {accuracy}% on {backend}.")
