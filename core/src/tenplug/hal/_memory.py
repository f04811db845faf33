"""Memory statistics and limits.

A device that has not been used, or whose allocator keeps no statistics, reports zeros.
"""

from __future__ import annotations

from tenplug import loader
from tenplug.hal._device import Device, opened
from tenplug.hal._queries import locate, target_device
from tenplug.plugin import Memory, MemoryStats
from tenplug.plugin._errors import BackendError

Target = str | Device | None


def _allocator(device_target: Target) -> tuple[Memory | None, int]:
    """Return a device's allocator, if it has one and has been used, and its index."""
    status, index = locate(device_target)
    for device in opened():
        hal = device._backend.hal
        if (device.type, device.index) == (status.name, index) and isinstance(hal, Memory):
            return hal, index
    return None, index


def _stats(device_target: Target) -> MemoryStats:
    allocator, index = _allocator(device_target)
    return allocator.memory_stats(index) if allocator else MemoryStats()


def _reset(device_target: Target, *, allocated: bool, reserved: bool) -> None:
    allocator, index = _allocator(device_target)
    if allocator:
        allocator.reset_peaks(index, allocated, reserved)


def _label(device_target: Target) -> str:
    status, index = locate(device_target)
    if any(backend.name == status.name for backend in loader.loaded()):
        return str(target_device(device_target))
    return status.name if len(status.devices) == 1 else f"{status.name}:{index}"


def format_bytes(nbytes: float) -> str:
    """Return a size in the largest binary unit that keeps it above 1."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if abs(nbytes) < 1024:
            return f"{nbytes:.0f} B" if unit == "B" else f"{nbytes:.1f} {unit}"
        nbytes /= 1024
    return f"{nbytes:.1f} EiB"


def memory_stats(device_target: Target = None) -> dict[str, int | None]:
    """Return the allocator's figures. Sizes are in bytes, and `limit` is None if there is none."""
    stats = _stats(device_target)
    return {
        "total_allocated_memory": stats.allocated,
        "total_reserved_memory": stats.reserved,
        "total_idle_memory": stats.reserved - stats.allocated,
        "max_allocated_memory": stats.peak_allocated,
        "max_reserved_memory": stats.peak_reserved,
        "allocations": stats.allocations,
        "cache_hits": stats.cache_hits,
        "limit": stats.limit,
    }


def memory_summary(device_target: Target = None) -> str:
    """Return the allocator's figures as a table."""
    stats = _stats(device_target)
    rows = [
        ("", "now", "peak"),
        ("allocated", format_bytes(stats.allocated), format_bytes(stats.peak_allocated)),
        ("reserved", format_bytes(stats.reserved), format_bytes(stats.peak_reserved)),
        ("limit", "none" if stats.limit is None else format_bytes(stats.limit), ""),
    ]
    return "\n".join(
        [
            f"Memory of {_label(device_target)}",
            *(f"{name:<10}{now:>12}{peak:>12}".rstrip() for name, now, peak in rows),
            f"{stats.allocations:,} allocations, {stats.cache_hits:,} of them from the cache",
        ]
    )


def memory_allocated(device_target: Target = None) -> int:
    """Return the bytes that tensors hold."""
    return _stats(device_target).allocated


def memory_reserved(device_target: Target = None) -> int:
    """Return the bytes that the allocator holds, for tensors and in its cache."""
    return _stats(device_target).reserved


def max_memory_allocated(device_target: Target = None) -> int:
    """Return the peak of `memory_allocated` since it was last reset."""
    return _stats(device_target).peak_allocated


def max_memory_reserved(device_target: Target = None) -> int:
    """Return the peak of `memory_reserved` since it was last reset."""
    return _stats(device_target).peak_reserved


def reset_peak_memory_stats(device_target: Target = None) -> None:
    """Start both peaks again from their current values."""
    _reset(device_target, allocated=True, reserved=True)


def reset_max_memory_allocated(device_target: Target = None) -> None:
    """Start `max_memory_allocated` again from the current value."""
    _reset(device_target, allocated=True, reserved=False)


def reset_max_memory_reserved(device_target: Target = None) -> None:
    """Start `max_memory_reserved` again from the current value."""
    _reset(device_target, allocated=False, reserved=True)


def empty_cache(device_target: Target = None) -> None:
    """Give the memory that no tensor uses back to the system."""
    allocator, index = _allocator(device_target)
    if allocator:
        allocator.empty_cache(index)


def set_memory_limit(nbytes: int | None, device_target: Target = None) -> None:
    """Raise `MemoryError` rather than reserve more than `nbytes` on a device. None lifts it."""
    if not isinstance(nbytes, int | None) or isinstance(nbytes, bool):
        raise TypeError(f"set_memory_limit: expected a number of bytes or None, not {nbytes!r}.")
    if nbytes is not None and not 0 <= nbytes < 2**63:
        raise ValueError(f"set_memory_limit: {nbytes} is not between 0 and 2**63 bytes.")
    device = target_device(device_target)
    hal = device._hal
    if not isinstance(hal, Memory):
        raise BackendError(f"set_memory_limit: the {device.type} backend cannot limit its memory.")
    hal.set_memory_limit(device.index, nbytes)
