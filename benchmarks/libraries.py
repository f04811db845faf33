"""Starting each library in its best setting, and the files that are kept between runs."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

from benchmarks.workloads import THREADS

CACHE = platformdirs.user_cache_path("tenplug-benchmarks")
"""For random weights, ONNX graphs and torch.compile's kernels. Nothing in it depends on tenplug."""


def confine() -> None:
    """Hold this process, and those that it starts, to `THREADS` cores of the CPU."""
    os.environ.update(
        OMP_NUM_THREADS=str(THREADS),
        TENPLUG_BACKEND="cpu",
        TENPLUG_STRICT="1",
        TENPLUG_FALLBACK="error",
        JAX_PLATFORMS="cpu",
        CUDA_VISIBLE_DEVICES="",
        HF_HUB_OFFLINE="1",
        PYTHONWARNINGS="ignore::FutureWarning",
        TORCHINDUCTOR_CACHE_DIR=str(CACHE / "inductor"),
        TORCHINDUCTOR_COMPILE_THREADS="1",  # Its pool of processes would start during a turn.
    )
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting for its threads.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])


def framework(library: str) -> Any:
    """Return tenplug, or for any other name PyTorch: the same code runs on both."""
    if library == "tenplug":
        import tenplug as xp

        xp.use_winograd_convolution(True)  # The case before may have turned it off.
    else:
        import torch as xp
    xp.set_num_threads(THREADS)
    if library == "torch.compile":
        xp.compiler.reset()  # It would take this case for the last with other sizes.
    return xp


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """Return a file or folder of the cache, which `write` makes if it is missing."""
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            write(Path(folder, name))
            with contextlib.suppress(OSError if path.exists() else ()):  # Another run was first.
                Path(folder, name).replace(path)
    return path
