"""Where NVIDIA's libraries are looked for. This loads nothing, so the preflight can use it."""

from __future__ import annotations

import os
import sys

VARIABLES = ("TENPLUG_CUDA_LIBRARIES", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")

_WHEELS = ("nvidia/cu13/lib", "nvidia/cudnn/lib")


def search_path() -> list[str]:
    """Return the folders to try before the system's: the user's, NVIDIA's wheels, toolkits."""
    chosen, *roots = (os.environ.get(name, "") for name in VARIABLES)
    wheels = [f"{site}/{folder}" for site in sys.path if site for folder in _WHEELS]
    toolkits = [
        f"{root}/{folder}"
        for root in (*filter(None, roots), "/usr/local/cuda-13", "/usr/local/cuda")
        for folder in ("lib64", "lib")
    ]
    return list(filter(os.path.isdir, [*chosen.split(os.pathsep), *wheels, *toolkits]))


def install_hint(package: str) -> str:
    """Return the advice for a library that comes in this package of NVIDIA's."""
    return f'Run `pip install "{package}"`, or name its folder in TENPLUG_CUDA_LIBRARIES.'
