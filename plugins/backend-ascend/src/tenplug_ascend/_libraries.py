"""Loading CANN's libraries."""

from __future__ import annotations

from ctypes import CDLL
from functools import cache
from pathlib import Path

from tenplug.plugin import BackendUnavailable, load_library
from tenplug_ascend import _installation, _native

_SPLIT = "libopapi_math.so", "libopapi_nn.so", "libopapi_transformer.so"
_SINGLE = "libopapi.so"
_DRIVER = "libascend_hal.so"


def _open(path: Path) -> CDLL:
    try:
        return load_library(path)
    except BackendUnavailable as error:
        if _DRIVER in error.reason:
            reason = f"the Ascend driver was not found: {error.reason}"
            fix = f"Install the driver, check `npu-smi info`, and {_installation.sourcing()}."
            raise BackendUnavailable(reason, fix, state="no driver") from error
        fix = f"Before starting Python, {_installation.sourcing()}. If you have, reinstall CANN."
        raise BackendUnavailable(error.reason, fix, state=error.state) from error


@cache
def load() -> dict[str, _native.Operator]:
    """Load CANN without starting it, and return its operators, as aclnn.def names them."""
    folder = _installation.root() / "lib64"
    libraries = [_open(folder / name) for name in (_installation.RUNTIME, "libnnopbase.so")]
    present = [folder / name for name in (*_SPLIT, _SINGLE) if (folder / name).exists()]
    if not present:
        reason = f"CANN has no operators: {folder} holds neither {_SINGLE} nor {_SPLIT[0]}"
        fix = f"Install CANN's kernels (ops) package for your NPU, and {_installation.sourcing()}."
        raise BackendUnavailable(reason, fix, state="broken")
    libraries += map(_open, present)
    try:
        operators = _native.load([library._handle for library in libraries])
    except RuntimeError as error:
        reason = f"the CANN in {folder} is too old or incomplete: {error}"
        fix = "Install CANN 8.1 or newer, and source its set_env.sh."
        raise BackendUnavailable(reason, fix, state="wrong version") from error
    return {operator.name.removeprefix("aclnn"): operator for operator in operators}
