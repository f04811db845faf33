"""The hardware abstraction layer that each backend implements."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from tenplug.plugin._kernels import Launch

Buffer = Any
"""A backend's handle for a position in an allocation. The core never looks inside.

A handle and its views share one cell. The cell need not be addressable, may get its memory
lazily, and a launch may replace its contents, which is how immutable arrays fit. The memory
is freed when the last handle is dropped, but not reused before queued work on it has finished.
"""

NativeStream = Any
"""A backend's handle for an ordered queue of work on one device. It also names that device."""

NativeEvent = Any
"""A backend's handle for a point in a stream."""


class DeviceInfo(NamedTuple):
    """What a backend knows about one device.

    Attributes:
        name: The product name.
        total_memory: In bytes; 0 if unknown.
        architecture: The instruction set that kernels run in, such as `avx2` or `sm_90`.
        capability: The hardware generation as (major, minor), where there is such a thing.
        details: Further properties, whose values JSON can hold.
    """

    name: str
    total_memory: int = 0
    architecture: str = ""
    capability: tuple[int, int] | None = None
    details: Mapping[str, Any] = MappingProxyType({})


class MemoryStats(NamedTuple):
    """Bytes that tensors hold (`allocated`), and that the allocator holds for them (`reserved`)."""

    allocated: int = 0
    reserved: int = 0
    peak_allocated: int = 0
    peak_reserved: int = 0
    allocations: int = 0
    cache_hits: int = 0
    limit: int | None = None


class Hal(abc.ABC):
    """Devices and their memory. Five methods are required, and mixins add to them.

    The mixins are `Streams`, `Memory`, `Sharing` and `Batches`. Creating a `Hal` must not start
    its driver, and listing its devices must not initialise one: `open` does that.
    """

    host_memory: bool = False
    """Whether buffers are ordinary host memory. If so, implement `host_view`."""

    complex_numbers: bool = False
    """Whether kernels are offered complex tensors. If not, ops on them run on the host."""

    wide_weights: bool = False
    """Whether a batch norm's kernels take half-precision images with a float32 weight and bias.

    Their gradients are then float32 too. If not, the images are cast to float32 and back.
    """

    subnormals: bool = True
    """Whether arithmetic keeps subnormal floats. If not, it may take and give them as zero.

    Ops that only move elements keep them all the same.
    """

    fork_safe: bool = True
    """Whether the driver, once started, still works in a forked child.

    If not, the core calls `devices` and `architectures` only in the child process that tries the
    plugin, so they may start the driver, and `open` cannot count on their having run. Only where
    no such process can be had (`probe = false`) are they called in the user's own.
    """

    @abc.abstractmethod
    def devices(self) -> Sequence[DeviceInfo]:
        """Return the visible devices, in the order of their indices."""

    def architectures(self) -> Sequence[str]:
        """Return the instruction sets that this build has kernels for."""
        return sorted({device.architecture for device in self.devices()} - {""})

    def open(self, index: int) -> NativeStream:
        """Initialise a device and return its default stream. Called once, before its first use."""
        return index

    @abc.abstractmethod
    def allocate(self, stream: NativeStream, nbytes: int) -> Buffer:
        """Return `nbytes` (which may be 0) on the stream's device, aligned to at least 16 bytes.

        Raise `MemoryError` once any cache has been given back and there still is no room.
        """

    @abc.abstractmethod
    def view(self, buffer: Buffer, offset: int) -> Buffer:
        """Return a handle `offset` bytes into `buffer`, which came from `allocate`."""

    @abc.abstractmethod
    def upload(self, stream: NativeStream, source: memoryview, buffer: Buffer) -> None:
        """Copy the bytes of `source` to `buffer`, after the work already on `stream`.

        The caller may change `source` as soon as this returns.
        """

    @abc.abstractmethod
    def download(self, stream: NativeStream, buffer: Buffer, destination: memoryview) -> None:
        """Wait for the work on `stream`, then fill `destination` with the bytes at `buffer`."""

    def host_view(self, stream: NativeStream, buffer: Buffer) -> memoryview:
        """Wait like `download`, then return the bytes from `buffer` to its end, uncopied.

        The view is writable and keeps the memory alive.
        """
        raise NotImplementedError(f"{type(self).__name__} sets host_memory but has no host_view.")

    def borrow(self, stream: NativeStream, memory: memoryview) -> Buffer | None:
        """Return a buffer over writable host bytes, uncopied, or None to have them uploaded.

        The buffer keeps `memory` alive, and `view` takes it. It may be aligned only to the size
        of its elements, which `Spec.aligned` then shows.
        """
        return None

    def set_num_threads(self, count: int) -> None:  # noqa: B027 (optional by design)
        """Limit the host threads that kernels use."""

    def num_threads(self) -> int:
        """Return how many host threads a kernel may use."""
        return 1


class Streams(abc.ABC):
    """Mix into a `Hal` whose launches return before their work is done.

    Without it, the core gives users streams and events that are synchronous. An error in queued
    work is raised by the next call that waits for it, and leaves the device usable. The backend
    notes each stream that a buffer is launched on, and delays its reuse accordingly.
    """

    @abc.abstractmethod
    def create_stream(self, index: int, priority: int) -> NativeStream:
        """Return a new stream on a device. A lower `priority` runs sooner; 0 is the default."""

    @abc.abstractmethod
    def synchronize(self, stream: NativeStream) -> None:
        """Wait until the work on `stream` is done."""

    def query_stream(self, stream: NativeStream) -> bool:
        """Return whether the work on `stream` is done, without waiting.

        Override this if an event recorded on an idle stream is not complete at once.
        """
        return self.query_event(self.record_event(stream, False, False))

    @abc.abstractmethod
    def record_event(self, stream: NativeStream, timing: bool, blocking: bool) -> NativeEvent:
        """Return an event that completes when the work now on `stream` is done.

        `timing` asks for a time stamp, and `blocking` for waits that sleep instead of spinning.
        """

    @abc.abstractmethod
    def wait_event(self, stream: NativeStream, event: NativeEvent) -> None:
        """Hold later work on `stream` until `event` completes."""

    @abc.abstractmethod
    def query_event(self, event: NativeEvent) -> bool:
        """Return whether `event` has completed, without waiting."""

    @abc.abstractmethod
    def synchronize_event(self, event: NativeEvent) -> None:
        """Wait until `event` completes."""

    @abc.abstractmethod
    def elapsed_time(self, start: NativeEvent, end: NativeEvent) -> float:
        """Return the milliseconds between two completed timing events."""


class Memory(abc.ABC):
    """Mix into a `Hal` whose allocator keeps statistics or a cache."""

    @abc.abstractmethod
    def memory_stats(self, index: int) -> MemoryStats:
        """Return the allocator's figures for a device."""

    @abc.abstractmethod
    def reset_peaks(self, index: int, allocated: bool, reserved: bool) -> None:
        """Set the chosen peaks to their current values."""

    @abc.abstractmethod
    def empty_cache(self, index: int) -> None:
        """Give unused memory back to the system."""

    @abc.abstractmethod
    def set_memory_limit(self, index: int, nbytes: int | None) -> None:
        """Make `allocate` fail rather than reserve more than `nbytes`; None lifts the limit."""

    def free_memory(self, index: int) -> int | None:
        """Return the bytes of an open device that no process holds now, or None if unknown."""
        return None


class Sharing(abc.ABC):
    """Mix into a `Hal` whose device memory other libraries can use, through DLPack, uncopied.

    The core makes and reads the capsules. Without this, device memory is exchanged by the host.
    """

    dlpack_type: int
    """The `DLDeviceType` of the devices, such as 2 for CUDA. The device id is the index."""

    @abc.abstractmethod
    def address(self, buffer: Buffer) -> int:
        """Return the device address that a handle points at. It holds while the handle lives."""

    @abc.abstractmethod
    def stream_handle(self, stream: NativeStream) -> int:
        """Return the number by which a producer's `__dlpack__(stream=...)` knows `stream`."""

    @abc.abstractmethod
    def lend(self, stream: NativeStream, buffer: Buffer, consumer: int | None) -> None:
        """Make another library's stream wait for the work on `stream`, and delay `buffer`'s reuse.

        `consumer` is numbered as the Array API standard says for `__dlpack__`: None is the legacy
        default stream, and -1 asks for no waiting. Raise `ValueError` for a number that is not
        allowed, such as 0 on CUDA.
        """

    @abc.abstractmethod
    def adopt(self, stream: NativeStream, address: int, nbytes: int, owner: object) -> Buffer:
        """Return a buffer over another library's memory on the stream's device.

        The buffer keeps `owner` alive, until the work queued on it is done too, and `view` takes
        it. It may be aligned only to the size of its elements, which `Spec.aligned` then shows.
        """


class Batches(abc.ABC):
    """Mix into a `Hal` that runs many small launches faster together, as optimizers have them."""

    @abc.abstractmethod
    def launch_all(
        self, stream: NativeStream, work: Sequence[tuple[Launch, Sequence[Any]]]
    ) -> None:
        """Do `launch(stream, *arguments)` for each item, in any order, or merged.

        Each launch is the backend's own, for the stream's device, and needs no scratch memory.
        No item reads or writes what another one writes.
        """
