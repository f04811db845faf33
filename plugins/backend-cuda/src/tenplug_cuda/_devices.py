"""The driver, and what it says about the devices."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import NamedTuple

from tenplug.plugin import BackendUnavailable, load_library
from tenplug_cuda import _native
from tenplug_cuda._preflight import DRIVER_HINT

OLDEST_CUDA = (13, 0)
OLDEST_CAPABILITY = (8, 0)


class Properties(NamedTuple):
    name: str
    major: int
    minor: int
    is_multi_gpu_board: bool
    is_integrated: bool
    multi_processor_count: int
    total_memory: int
    warp_size: int

    @property
    def capability(self) -> tuple[int, int]:
        return self.major, self.minor

    @property
    def architecture(self) -> int:
        """The compute capability as NVRTC numbers it, such as 90."""
        return 10 * self.major + self.minor


@cache
def load_driver() -> tuple[int, int]:
    """Load the driver without starting it, and return the newest CUDA version that it runs."""
    library = load_library(
        "libcuda.so.1", symbols=["cuDriverGetVersion"], driver=True, fix=DRIVER_HINT
    )
    number = ctypes.c_int()
    if code := library.cuDriverGetVersion(ctypes.byref(number)):
        reason = f"libcuda.so.1 does not work: cuDriverGetVersion failed with error {code}"
        raise BackendUnavailable(reason, DRIVER_HINT)
    version = number.value // 1000, number.value % 1000 // 10
    if version < OLDEST_CUDA:
        reason = "the NVIDIA driver runs CUDA {}.{} at most, and {}.{} is needed"
        raise BackendUnavailable(
            reason.format(*version, *OLDEST_CUDA), DRIVER_HINT, state="wrong version"
        )
    try:
        _native.load_driver(library._handle)
    except RuntimeError as error:
        reason = f"libcuda.so.1 is incomplete: {error}"
        raise BackendUnavailable(reason, DRIVER_HINT, state="wrong version") from error
    return version


@cache
def properties(index: int) -> Properties:
    """Describe a device. This starts the driver, but makes no context."""
    found = _native.properties(index)
    found.update({name: bool(value) for name, value in found.items() if name.startswith("is_")})
    return Properties(**found)
