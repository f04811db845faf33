"""The GPUs as devices. The default stream of each is CUDA's legacy default stream."""

from __future__ import annotations

import os

from tenplug.plugin import (
    BackendUnavailable,
    Batches,
    DeviceInfo,
    Hal,
    Memory,
    MemoryStats,
    Sharing,
    Streams,
)
from tenplug_cuda import _native
from tenplug_cuda._devices import OLDEST_CAPABILITY, load_driver, properties
from tenplug_cuda._nvrtc import nvrtc
from tenplug_cuda._preflight import DRIVER_HINT

_LEGACY_STREAM = 1


class CudaHal(Hal, Streams, Memory, Sharing, Batches):
    fork_safe = False
    wide_weights = True
    dlpack_type = 2

    # The native functions themselves: a Python frame round `allocate` would double its cost.
    allocate = staticmethod(_native.allocate)
    view = staticmethod(_native.view)
    upload = staticmethod(_native.upload)
    download = staticmethod(_native.download)
    synchronize = staticmethod(_native.synchronize)
    query_stream = staticmethod(_native.query_stream)
    record_event = staticmethod(_native.record_event)
    wait_event = staticmethod(_native.wait_event)
    query_event = staticmethod(_native.query_event)
    synchronize_event = staticmethod(_native.synchronize_event)
    elapsed_time = staticmethod(_native.elapsed_time)
    reset_peaks = staticmethod(_native.reset_peaks)
    empty_cache = staticmethod(_native.empty_cache)
    free_memory = staticmethod(_native.free_memory)
    address = staticmethod(_native.address)
    adopt = staticmethod(_native.adopt)
    launch_all = staticmethod(_native.launch_all)

    def __init__(self) -> None:
        self._version = load_driver()

    def devices(self) -> list[DeviceInfo]:
        try:
            found = [properties(index) for index in range(_native.device_count())]
        except _native.DriverError as error:
            raise _why_not_started(str(error)) from error
        if found and all(device.capability < OLDEST_CAPABILITY for device in found):
            raise _too_old(0)
        details = {"cuda_version": "{}.{}".format(*self._version)}
        return [
            DeviceInfo(
                device.name,
                device.total_memory,
                f"sm_{device.architecture}",
                device.capability,
                {name: getattr(device, name) for name in _DETAILS} | details,
            )
            for device in found
        ]

    def architectures(self) -> list[str]:
        return [f"sm_{number}" for number in nvrtc().architectures]

    def open(self, index: int) -> _native.Stream:
        if properties(index).capability < OLDEST_CAPABILITY:
            raise _too_old(index)
        return _native.open(index)

    def create_stream(self, index: int, priority: int) -> _native.Stream:
        return _native.create_stream(index, max(-(2**31), min(priority, 2**31 - 1)))

    def memory_stats(self, index: int) -> MemoryStats:
        return MemoryStats(*_native.memory_stats(index))

    def set_memory_limit(self, index: int, nbytes: int | None) -> None:
        _native.set_memory_limit(index, None if nbytes is None else min(nbytes, 2**63))

    def stream_handle(self, stream: _native.Stream) -> int:
        return stream.handle

    def lend(self, stream: _native.Stream, buffer: _native.Buffer, consumer: int | None) -> None:
        if consumer is not None and consumer != -1 and not 0 < consumer < 2**64:
            raise ValueError(
                f"{consumer} is not a CUDA stream. Give 1 for the legacy default stream, 2 for the"
                " per-thread one, a stream's address, or -1 for no waiting."
            )
        _native.lend(stream, buffer, _LEGACY_STREAM if consumer is None else max(consumer, 0))


_DETAILS = ("is_multi_gpu_board", "is_integrated", "multi_processor_count", "warp_size")


def _why_not_started(message: str) -> BackendUnavailable:
    reason = message.removeprefix("cuda: ")
    if "CUDA_ERROR_NO_DEVICE" in message:
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            reason = f"the NVIDIA driver found no device that CUDA_VISIBLE_DEVICES={visible} allows"
            return BackendUnavailable(reason, "Correct or unset that variable.")
        reason = "the NVIDIA driver found no device"
        return BackendUnavailable(reason, "Check that `nvidia-smi` shows one from here.")
    if "CUDA_ERROR_STUB_LIBRARY" in message:
        reason = "libcuda.so.1 is the toolkit's stub, not a driver"
        return BackendUnavailable(reason, DRIVER_HINT, state="no driver")
    fix = "Check that `nvidia-smi` works. After a driver has been upgraded, reboot."
    return BackendUnavailable(reason, fix, state="broken")


def _too_old(index: int) -> BackendUnavailable:
    device = properties(index)
    reason = "{} has compute capability {}.{}, and {}.{} or newer is needed".format(
        device.name, *device.capability, *OLDEST_CAPABILITY
    )
    fix = "Choose a newer GPU with CUDA_VISIBLE_DEVICES."
    return BackendUnavailable(reason, fix, state="wrong version")
