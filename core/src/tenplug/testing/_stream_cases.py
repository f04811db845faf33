"""Scenarios for `Streams`. Each keeps a stream busy, so that a missing wait reads an old value."""

from __future__ import annotations

import functools
import gc
import math
import time

import numpy as np

import tenplug as tp
from tenplug.hal import Event, Stream
from tenplug.plugin import Streams
from tenplug.tensor import host
from tenplug.testing._case import Section
from tenplug.testing._expect import expect, expect_equal, raises, require

CASES = scenario = Section("streams")

SIZE = 1024

_BUSY_SECONDS = 0.02
"""Far longer than the host takes to get to the read that would come too early."""

_MOST_ELEMENTS = 1 << 25
_MOST_ROUNDS = 512


def _toil(size: int, rounds: int) -> None:
    x = tp.ones(size)
    for _ in range(rounds):
        x *= x


@functools.cache
def _workload(device: tp.Device) -> tuple[int, int]:
    """Return the size and the number of ops that keep this device busy for long enough."""
    memory = device._backend.devices[device.index].total_memory or math.inf
    size, rounds = 1 << 12, 8
    _toil(size, 1)  # Kernels may have to be compiled.
    while True:
        tp.hal.synchronize(device)
        start = time.perf_counter()
        _toil(size, rounds)
        tp.hal.synchronize(device)
        if time.perf_counter() - start > _BUSY_SECONDS or rounds >= _MOST_ROUNDS:
            return size, rounds
        if size < _MOST_ELEMENTS and size * 64 < memory:
            size *= 2
        else:
            rounds *= 2


def occupy(stream: Stream) -> None:
    """Queue work that takes a while."""
    workload = _workload(stream.device)
    with stream:
        _toil(*workload)


def ready_ones(device: tp.Device) -> tp.Tensor:
    """Return finished ones, with all that the scenarios do to them prepared, lest that wait."""
    _workload(device)
    x = tp.zeros(SIZE)
    x += 1
    x.clone()
    tp.hal.synchronize(device)
    return x


def pending(device: tp.Device, priority: int = 0) -> tuple[Stream, tp.Tensor]:
    """Return a busy stream, and ones that the last op on it is going to turn into twos."""
    require(isinstance(device._hal, Streams), "it has no Streams")
    x, stream = ready_ones(device), Stream(priority)
    occupy(stream)
    with stream:
        x += 1
    return stream, x


def read_on(stream: Stream, x: tp.Tensor) -> host.Array:
    """Return what an op on `stream` finds in `x`."""
    with stream:
        return x.clone().numpy()


@scenario
def a_download_waits_for_its_stream(device: tp.Device) -> None:
    for priority in (0, -1):
        stream, x = pending(device, priority)
        found = np.zeros(SIZE, np.float32)
        device._hal.download(stream._native, x._handle, found.view(np.uint8).data)
        expect_equal("A download behind queued work", found, 2)


@scenario
def a_read_on_the_host_waits_for_its_stream(device: tp.Device) -> None:
    stream, x = pending(device)
    with stream:
        expect_equal("A read behind queued work", x.numpy().copy(), 2)


@scenario
def an_upload_waits_its_turn(device: tp.Device) -> None:
    stream, x = pending(device)
    with stream:
        before, sevens = x.clone(), np.full(SIZE, 7, np.float32)
        host.write(x, sevens)
        sevens[:] = 9
        expect_equal("A copy made before an upload", before.numpy(), 2)
        expect_equal("An upload behind queued work", x.numpy(), 7)


@scenario
def wait_event_holds_later_work(device: tp.Device) -> None:
    for blocking in (False, True):
        other = Stream() if blocking else tp.hal.current_stream()
        stream, x = pending(device)
        other.wait_event(stream.record_event(Event(blocking=blocking)))
        expect_equal("What a stream read after wait_event", read_on(other, x), 2)


@scenario
def synchronize_finishes_the_work(device: tp.Device) -> None:
    other, (stream, x) = Stream(), pending(device)
    stream.synchronize()
    done = stream.query()
    expect_equal("What another stream read after synchronize", read_on(other, x), 2)
    expect(done, "query_stream is False after synchronize.")


@scenario
def synchronize_event_finishes_the_work_before_it(device: tp.Device) -> None:
    other, (stream, x) = Stream(), pending(device)
    event = stream.record_event()
    event.synchronize()
    done = event.query()
    expect_equal("What another stream read after synchronize_event", read_on(other, x), 2)
    expect(done, "query_event is False after synchronize_event.")


@scenario
def queries_do_not_say_done_too_soon(device: tp.Device) -> None:
    for query in ("query_stream", "query_event"):
        other, (stream, x) = Stream(), pending(device)
        if stream.query() if query == "query_stream" else stream.record_event().query():
            expect_equal(f"What another stream read once {query} was True", read_on(other, x), 2)
        stream.synchronize()


@scenario
def memory_in_use_on_a_stream_is_not_reused(device: tp.Device) -> None:
    stream, x = pending(device)
    with stream:
        doubled = x + x
        kept = doubled.clone()
    del x, doubled  # One was allocated on the default stream, and one on this.
    sevens = [tp.asarray(np.full(SIZE, 7, np.float32), copy=True) for _ in range(16)]
    tp.hal.current_stream().synchronize()
    expect_equal("A result whose inputs were dropped while it was queued", read_on(stream, kept), 4)
    for each in sevens:
        expect_equal("A new tensor, after work on a dropped one", each.numpy(), 7)


@scenario
def a_dropped_stream_finishes_its_work(device: tp.Device) -> None:
    stream, x = pending(device)
    event = stream.record_event()
    del stream
    gc.collect()
    event.wait()
    expect_equal("The result of a dropped stream", x.clone().numpy(), 2)


@scenario
def events_give_the_time_in_milliseconds(device: tp.Device) -> None:
    (stream, _), first, last = pending(device), Event(True), Event(True)
    began = time.perf_counter()
    first.record(stream)
    occupy(stream)
    last.record(stream)
    elapsed = first.elapsed_time(last)
    around = (time.perf_counter() - began) * 1000
    expect(0 < elapsed <= 2 * around, f"elapsed_time gave {elapsed} for {around:.1f} ms at most.")


@scenario
def an_error_in_queued_work_is_raised_once(device: tp.Device) -> None:
    index, (stream, x) = tp.asarray([0, SIZE]), pending(device)
    with stream, raises(IndexError, "Waiting for an op with a bad index"):
        tp.take(x, index)
        stream.synchronize()
    expect_equal("A result on a stream that has had an error", read_on(stream, x), 2)
