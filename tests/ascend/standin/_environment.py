"""The variables that make a new process load the stand-in, and that tell it what to play."""

import os
from collections.abc import Iterable
from pathlib import Path

from ._build import build, cache_folder

# The libraries read these. Each has its choices, or None if it takes any value.
_OPTIONS = {
    **dict.fromkeys(["devices", "memory", "soc", "fail", "fault", "float32_convolution"]),
    "schedule": ("needed", "others_first"),
    "unpromised": ("spoiled", "right"),
    "leaks": ("none", "descriptors", "all"),
}


def environment(
    *,
    layout: str = "single",
    missing: str | Iterable[str] = (),
    driver: bool = True,
    set_env: bool = True,
    **options: object,
) -> dict[str, str]:
    """Return the variables to add to a child's environment. README.md lists the options."""
    for name, value in options.items():
        if name not in _OPTIONS:
            raise TypeError(f"the stand-in has no option {name!r}; it has {sorted(_OPTIONS)}")
        if (choices := _OPTIONS[name]) and value not in choices:
            raise ValueError(f"{name} is one of {choices}, not {value!r}")
    root = build(layout=layout, missing=missing.split(",") if isinstance(missing, str) else missing)
    cache = cache_folder()
    search = [str(root / name) for name, on in [("lib64", set_env), ("driver", driver)] if on]
    inherited = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    search += [entry for entry in inherited if entry and not Path(entry).is_relative_to(cache)]
    return {
        "ASCEND_HOME_PATH": str(root),
        "LD_LIBRARY_PATH": os.pathsep.join(search),
        "CANN_STANDIN_CACHE": str(cache),
        # An option that is not given is emptied, so that none is inherited from an outer stand-in.
        **{f"CANN_STANDIN_{name.upper()}": _spelled(options.get(name, "")) for name in _OPTIONS},
    }


def _spelled(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)
