"""The variables that make a new process load the stand-in, and that tell it what to play."""

import os
from pathlib import Path

from ._build import build, cache_folder, nvidia_folders

_CURRENT_DRIVER = 13000
_OPTIONS = {"devices", "capability", "memory", "fail", "names", "seed", "schedule", "optimize"}


def environment(
    *,
    driver: int | None = _CURRENT_DRIVER,
    real_nvrtc: bool = False,
    libraries: bool = True,
    **options: object,
) -> dict[str, str]:
    """Return the variables to add to a child's environment. README.md lists the options."""
    if unknown := sorted(options.keys() - _OPTIONS):
        raise TypeError(f"the stand-in has no option {unknown}; it has {sorted(_OPTIONS)}")
    folder, cache = build(libraries=libraries), cache_folder()
    inherited = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    search = [entry for entry in inherited if entry and not Path(entry).is_relative_to(cache)]
    if driver is not None:
        search.insert(0, str(folder / ("driver" if driver >= _CURRENT_DRIVER else "old-driver")))
        options["driver"] = driver
    if real_nvrtc:
        options["real_nvrtc"] = nvidia_folders("lib", holding="libnvrtc.so.13")[0]
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(search),
        "TENPLUG_CUDA_LIBRARIES": str(folder),
        "STANDIN_CACHE": str(cache),
        **{f"STANDIN_{name.upper()}": str(value) for name, value in options.items()},
    }
