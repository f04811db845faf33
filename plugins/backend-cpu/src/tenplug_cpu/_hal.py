"""The processor as a device. Its default stream is None, and runs each launch inline."""

from __future__ import annotations

import os

from tenplug.plugin import DeviceInfo, Hal, Memory, MemoryStats, Streams
from tenplug_cpu import _machine, _native
from tenplug_cpu._isa import usable_isas


class CpuHal(Hal, Streams, Memory):
    host_memory = True
    complex_numbers = True

    # The native functions themselves: a Python frame round `allocate` would double its cost.
    allocate = staticmethod(_native.allocate)
    view = staticmethod(_native.view)
    upload = staticmethod(_native.upload)
    download = staticmethod(_native.download)
    host_view = staticmethod(_native.host_view)
    borrow = staticmethod(_native.borrow)
    synchronize = staticmethod(_native.synchronize)
    wait_event = staticmethod(_native.wait_event)
    elapsed_time = staticmethod(_native.elapsed_time)

    def __init__(self) -> None:
        self.set_num_threads(_machine.default_thread_count())

    def devices(self) -> list[DeviceInfo]:
        details = {
            "cores": os.cpu_count(),
            "usable_cores": _machine.usable_cores(),
            "instruction_sets": usable_isas(_native.BUILDS, _native.FEATURES),
            "features": _native.FEATURES,
        }
        name = _native.BRAND or f"{os.uname().machine} processor"
        return [DeviceInfo(name, _machine.total_memory(), _native.ISA, details=details)]

    def architectures(self) -> list[str]:
        return list(_native.BUILDS)

    def open(self, index: int) -> None:
        return None

    def set_num_threads(self, count: int) -> None:
        _native.set_thread_count(min(count, _machine.MOST_THREADS))

    def num_threads(self) -> int:
        return _native.thread_count()

    def create_stream(self, index: int, priority: int) -> _native.Stream:
        # Each stream has a thread of its own, so there is no order for a priority to change.
        return _native.Stream()

    def record_event(
        self, stream: _native.Stream | None, timing: bool, blocking: bool
    ) -> _native.Event:
        return _native.record_event(stream)

    def query_event(self, event: _native.Event) -> bool:
        return event.query()

    def synchronize_event(self, event: _native.Event) -> None:
        event.synchronize()

    def memory_stats(self, index: int) -> MemoryStats:
        return MemoryStats(*_native.memory_stats())

    def reset_peaks(self, index: int, allocated: bool, reserved: bool) -> None:
        _native.reset_peaks(allocated, reserved)

    def empty_cache(self, index: int) -> None:
        _native.empty_cache()

    def set_memory_limit(self, index: int, nbytes: int | None) -> None:
        _native.set_memory_limit(None if nbytes is None else min(nbytes, 2**63))
