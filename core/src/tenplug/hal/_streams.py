"""Streams and events, for every backend: synchronous ones where it has none of its own."""

from __future__ import annotations

import time
import weakref
from typing import Any

from tenplug.hal import _context
from tenplug.hal._device import Device
from tenplug.hal._queries import target_device
from tenplug.plugin import NativeEvent, NativeStream, Streams


class _Synchronous(Streams):
    """Streams for a backend whose work is done when a launch returns. An event is a time."""

    def __init__(self, default: NativeStream) -> None:
        self._default = default

    def create_stream(self, index: int, priority: int) -> NativeStream:
        return self._default

    def synchronize(self, stream: NativeStream) -> None:
        pass

    def record_event(self, stream: NativeStream, timing: bool, blocking: bool) -> float:
        return time.perf_counter()

    def wait_event(self, stream: NativeStream, event: float) -> None:
        pass

    def query_event(self, event: float) -> bool:
        return True

    def synchronize_event(self, event: float) -> None:
        pass

    def elapsed_time(self, start: float, end: float) -> float:
        return (end - start) * 1000


def streams_of(device: Device) -> Streams:
    """Return a device's own streams, or else synchronous ones."""
    hal = device._hal
    return hal if isinstance(hal, Streams) else _Synchronous(device._open())


def _expect(function: str, value: Any, kind: type) -> None:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise TypeError(f"{function}: expected {kind.__name__}, got {value!r}.")


class Stream:
    """An ordered queue of work on one device. `with stream:` sends ops to it.

    A lower `priority` runs sooner, where the device has priorities.
    """

    __slots__ = ("__weakref__", "_native", "device", "priority")

    def __init__(self, priority: int = 0, *, device_target: str | Device | None = None) -> None:
        _expect("Stream", priority, int)
        self.device = target_device(device_target)
        self.priority = priority
        self._native = streams_of(self.device).create_stream(self.device.index, priority)
        _created.setdefault(self.device, _Created(self.device)).add(self)

    def record_event(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one, after the work now on this stream, and return it."""
        event = Event() if event is None else event
        _expect("record_event", event, Event)
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Hold later work on this stream until `event` completes."""
        _expect("wait_event", event, Event)
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        """Hold later work on this stream until the work now on `stream` is done."""
        _expect("wait_stream", stream, Stream)
        stream.record_event().wait(self)

    def synchronize(self) -> None:
        """Wait for the work on this stream, and raise the first error that it met."""
        streams_of(self.device).synchronize(self._native)

    def query(self) -> bool:
        """Return whether the work on this stream is done."""
        return streams_of(self.device).query_stream(self._native)

    def __enter__(self) -> Stream:
        _context.enter("streams", _streams_with(self))
        return self

    def __exit__(self, *exception: object) -> None:
        inside = _context.current().streams
        _context.leave("streams")
        before = current_stream(self.device)
        _context.assign("streams", inside)  # Other devices keep what `set_cur_stream` gave them.
        set_cur_stream(before)

    def __repr__(self) -> str:
        kind = "default" if self is _defaults.get(self.device) else f"priority={self.priority}"
        return f"Stream({self.device}, {kind})"


class StreamCtx:
    """A scope in which ops go to `ctx_stream`. With None it changes nothing."""

    def __init__(self, ctx_stream: Stream | None) -> None:
        if ctx_stream is not None:
            _expect("StreamCtx", ctx_stream, Stream)
        self.stream = ctx_stream

    def __enter__(self) -> None:
        if self.stream is not None:
            self.stream.__enter__()

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            self.stream.__exit__()


class Event:
    """A point in a stream, to wait for or to time. Until it is recorded it counts as complete.

    With `blocking`, a thread that waits for it sleeps instead of spinning.
    """

    __slots__ = ("_recorded", "blocking", "enable_timing")

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        _expect("Event", enable_timing, bool)
        _expect("Event", blocking, bool)
        self.enable_timing = enable_timing
        self.blocking = blocking
        self._recorded: tuple[Device, NativeEvent] | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of the work now on `stream`, by default the current one."""
        stream = current_stream() if stream is None else stream
        _expect("record", stream, Stream)
        record = streams_of(stream.device).record_event
        self._recorded = stream.device, record(stream._native, self.enable_timing, self.blocking)

    def wait(self, stream: Stream | None = None) -> None:
        """Hold later work on `stream`, by default the current one, until this event completes."""
        stream = current_stream() if stream is None else stream
        _expect("wait", stream, Stream)
        if self._recorded is not None:
            device, native = self._recorded
            if device.type == stream.device.type:
                streams_of(device).wait_event(stream._native, native)
            else:  # One backend cannot read another's events, so the host does the waiting.
                self.synchronize()

    def synchronize(self) -> None:
        """Wait until this event completes."""
        if self._recorded is not None:
            device, native = self._recorded
            streams_of(device).synchronize_event(native)

    def query(self) -> bool:
        """Return whether this event has completed."""
        if self._recorded is None:
            return True
        device, native = self._recorded
        return streams_of(device).query_event(native)

    def elapsed_time(self, end_event: Event) -> float:
        """Wait for both events, and return the milliseconds from this one to `end_event`."""
        _expect("elapsed_time", end_event, Event)
        if not (self.enable_timing and end_event.enable_timing):
            raise RuntimeError("elapsed_time: both events must be made with enable_timing=True.")
        if self._recorded is None or end_event._recorded is None:
            raise RuntimeError("elapsed_time: both events must be recorded first.")
        (device, start), (other, end) = self._recorded, end_event._recorded
        if other is not device:
            raise RuntimeError(f"elapsed_time: the events are on {device} and on {other}.")
        self.synchronize()
        end_event.synchronize()
        return streams_of(device).elapsed_time(start, end)


class _Created:
    """The streams made on one device. One that its user dropped stays until its work is done."""

    def __init__(self, device: Device) -> None:
        self._streams = streams_of(device)
        self._natives: dict[weakref.ref[Stream], NativeStream] = {}
        self._errors: list[Exception] = []

    def add(self, stream: Stream) -> None:
        for owner, native in list(self._natives.items()):
            if owner() is None and self._streams.query_stream(native):
                self._natives.pop(owner, None)
                self._wait(native)
        self._natives[weakref.ref(stream)] = stream._native

    def _wait(self, native: NativeStream) -> None:
        try:
            self._streams.synchronize(native)
        except Exception as error:
            self._errors = self._errors or [error.with_traceback(None)]

    def synchronize(self, default: NativeStream) -> None:
        for native in (*self._natives.values(), default):
            self._wait(native)
        if self._errors:
            raise self._errors.pop()


_defaults: dict[Device, Stream] = {}
_created: dict[Device, _Created] = {}


def _streams_with(stream: Stream) -> dict[Device, Stream]:
    streams = {**_context.current().streams, stream.device: stream}
    if stream is _defaults.get(stream.device):
        del streams[stream.device]
    return streams


def default_stream(device_target: str | Device | None = None) -> Stream:
    """Return the stream that a device uses unless told otherwise."""
    device = target_device(device_target)
    if device not in _defaults:
        stream = object.__new__(Stream)
        stream.device, stream.priority, stream._native = device, 0, device._open()
        _defaults.setdefault(device, stream)
    return _defaults[device]


def current_stream(device_target: str | Device | None = None) -> Stream:
    """Return the stream that this thread or task sends a device's work to."""
    device = target_device(device_target)
    return _context.current().streams.get(device) or default_stream(device)


def set_cur_stream(stream: Stream) -> None:
    """Make `stream` its device's current stream in this thread or task."""
    _expect("set_cur_stream", stream, Stream)
    _context.assign("streams", _streams_with(stream))


def synchronize(device_target: str | Device | None = None) -> None:
    """Wait for all streams of a device, then raise the first error that any of them met."""
    device = target_device(device_target)
    _created.setdefault(device, _Created(device)).synchronize(device._open())
