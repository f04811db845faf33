"""The NPUs as devices."""

from __future__ import annotations

import os
import re
import time

from tenplug.plugin import BackendUnavailable, DeviceInfo, Hal, Memory, MemoryStats, Streams
from tenplug_ascend import _installation, _libraries, _native

# The table of dtypes is that of these two. A plain "Ascend910B" is of the generation before A2.
_GENERATIONS = {r"Ascend910B\d": "atlas_a2", r"Ascend910_93": "atlas_a3"}

_VISITING_SECONDS = 8
"""Only an open device tells its memory. Opening all 16 of a machine could outlast the probe."""


class AscendHal(Hal, Streams, Memory):
    fork_safe = False
    subnormals = False  # Huawei's documents do not promise them.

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

    def __init__(self) -> None:
        _libraries.load()

    def devices(self) -> list[DeviceInfo]:
        try:
            count = _native.device_count()
        except RuntimeError as error:
            raise _no_device(str(error).removeprefix("ascend: ")) from error
        if not count:
            raise _no_device("CANN counts none")
        memories = _memories(count)
        name = _native.soc_name() or "an NPU that CANN cannot name"
        generation = next((g for start, g in _GENERATIONS.items() if re.match(start, name)), None)
        if generation is None:
            reason = (
                f"the device is {name}, and only Atlas A2 (910B1 to 910B4) and A3 are supported"
            )
            raise BackendUnavailable(reason, "Use another backend.", state="wrong version")
        # The devices of one machine are of one kind.
        unvisited = None, max(total for _, total in memories.values())
        version = _installation.version()
        return [
            DeviceInfo(
                name, total, generation, None, {"free_memory": free, "cann_version": version}
            )
            for free, total in (memories.get(index, unvisited) for index in range(count))
        ]

    def architectures(self) -> list[str]:
        return list(_GENERATIONS.values())

    def open(self, index: int) -> _native.Stream:
        return _native.take_stream(index)

    def create_stream(self, index: int, priority: int) -> _native.Stream:
        return _native.take_stream(index)  # CANN ignores priorities.

    def memory_stats(self, index: int) -> MemoryStats:
        return MemoryStats(*_native.memory_stats(index))

    def set_memory_limit(self, index: int, nbytes: int | None) -> None:
        _native.set_memory_limit(index, None if nbytes is None else min(nbytes, 2**63))


def _memories(count: int) -> dict[int, tuple[int, int]]:
    """Return the free and the total bytes of the devices that open, for as long as time allows."""
    found, failures, deadline = {}, [], time.monotonic() + _VISITING_SECONDS
    for index in range(count):
        try:
            found[index] = _native.visit_device(index)
        except (RuntimeError, MemoryError) as error:
            failures.append(str(error).removeprefix("ascend: "))
        if found and time.monotonic() > deadline:
            break
    if not found:
        reason = f"no Ascend device opens: {failures[0]}"
        raise BackendUnavailable(reason, "Check `npu-smi info`.", state="broken")
    return found


def _no_device(cause: str) -> BackendUnavailable:
    fix = f"Check that `npu-smi info` shows one from here, and {_installation.sourcing()}."
    if (visible := os.environ.get("ASCEND_RT_VISIBLE_DEVICES")) is not None:
        fix = f"Correct or unset ASCEND_RT_VISIBLE_DEVICES, which is {visible!r}. {fix}"
    if f"error {_native.ACL_ERROR_RT_DRV_INTERNAL_ERROR}" in cause:
        return BackendUnavailable(
            f"the Ascend driver does not answer: {cause}", fix, state="no driver"
        )
    if cause.startswith("aclInit"):
        return BackendUnavailable(f"CANN does not start: {cause}", fix, state="broken")
    return BackendUnavailable(f"there is no Ascend device: {cause}", fix)
