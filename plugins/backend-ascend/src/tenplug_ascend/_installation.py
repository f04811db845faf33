"""Finding CANN, and what can be known about it without loading any native code."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from tenplug.plugin import BackendUnavailable

_HOMES = "ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"
VARIABLES = (*_HOMES, "ASCEND_OPP_PATH", "ASCEND_RT_VISIBLE_DEVICES", "LD_LIBRARY_PATH")

RUNTIME = "libascendcl.so"
OLDEST = (8, 1)


def _roots() -> list[Path]:
    """Return where CANN may be. The root that the user's environment names is the only one."""
    for name in _HOMES:
        if chosen := os.environ.get(name):
            return [Path(chosen)]
    prefixes = Path("/usr/local/Ascend"), Path(os.path.expanduser("~/Ascend"))  # noqa: PTH111
    return [prefix / name for prefix in prefixes for name in ("cann", "ascend-toolkit/latest")]


def watched_files() -> tuple[str, ...]:
    """Return the files whose change calls for a new look at the devices."""
    driver = "/dev/davinci_manager", "/dev/davinci0", "/usr/local/Ascend/driver/version.info"
    return (*driver, *(str(root / "lib64" / RUNTIME) for root in _roots()))


def root() -> Path:
    """Return the folder that holds CANN's `lib64`."""
    candidates = _roots()
    for candidate in candidates:
        if os.path.isfile(candidate / "lib64" / RUNTIME):  # noqa: PTH113 (Path's may raise)
            return candidate
    reason = f"CANN was not found: there is no lib64/{RUNTIME} in {', '.join(map(str, candidates))}"
    fix = "Install CANN 8.1 or newer with the kernels for your NPU, and source its set_env.sh."
    raise BackendUnavailable(reason, fix, state="no driver")


def sourcing() -> str:
    """Return the advice to set up CANN's environment."""
    home = root()
    script = next(
        (path for path in (home / "set_env.sh", home.parent / "set_env.sh") if path.exists()), None
    )
    return f"run `source {script}`" if script else "source CANN's set_env.sh"


def version() -> str:
    """Return the release, such as 8.1.RC1, or "" if the installation does not say."""
    for path in root().glob("*-linux/ascend_toolkit_install.info"):
        with suppress(OSError):  # It may be for its owner's eyes only.
            if found := re.search(r"(?m)^version=(\S+)", path.read_text(errors="replace")):
                return found[1]
    return ""


def check() -> None:
    """Raise unless CANN is there, new enough and set up."""
    home, release = root(), version()
    numbers = re.match(r"(\d+)\.(\d+)", release)
    if numbers and tuple(map(int, numbers.groups())) < OLDEST:
        reason = "{} is CANN {}, and {}.{} or newer is needed".format(home, release, *OLDEST)
        fix = "Install a newer CANN, and source its set_env.sh."
        raise BackendUnavailable(reason, fix, state="wrong version")
    if (home / "opp").is_dir() and not os.environ.get("ASCEND_OPP_PATH"):
        reason = f"CANN is in {home}, but ASCEND_OPP_PATH is not set, so it cannot find its kernels"
        raise BackendUnavailable(reason, f"Before starting Python, {sourcing()}.", state="broken")
