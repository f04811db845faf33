"""Scenarios for the methods that every HAL has."""

from __future__ import annotations

import gc
import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tenplug as tp
from tenplug.plugin import Buffer, Hal, NativeStream
from tenplug.testing._case import Array, Section
from tenplug.testing._expect import expect, expect_equal, require

CASES = scenario = Section("hal")

_SIZES = (1, 15, 16, 17, 255, 4097, 70_001, (5 << 20) + 3)
"""The last is more than a staging buffer for transfers is likely to hold."""


def random_bytes(nbytes: int, seed: int = 0) -> Array:
    return np.random.default_rng([nbytes, seed]).integers(0, 256, nbytes, np.uint8)


def stored(hal: Hal, stream: NativeStream, data: Array) -> Buffer:
    buffer = hal.allocate(stream, data.nbytes)
    hal.upload(stream, data.data, buffer)
    return buffer


def fetched(hal: Hal, stream: NativeStream, buffer: Buffer, nbytes: int) -> Array:
    data = np.zeros(nbytes, np.uint8)
    hal.download(stream, buffer, data.data)
    return data


@scenario
def bytes_survive_a_round_trip(device: tp.Device) -> None:
    hal, stream = device._hal, device._stream()
    buffers = [stored(hal, stream, random_bytes(nbytes)) for nbytes in _SIZES]
    for nbytes, buffer in zip(_SIZES, buffers, strict=True):
        expect_equal("A download", fetched(hal, stream, buffer, nbytes), random_bytes(nbytes))


@scenario
def views_read_and_write_part_of_a_buffer(device: tp.Device) -> None:
    hal, stream, data = device._hal, device._stream(), random_bytes(1000)
    buffer = stored(hal, stream, data)
    for offset, nbytes in ((0, 8), (1, 3), (16, 64), (516, 100), (999, 1)):
        view, part = hal.view(buffer, offset), slice(offset, offset + nbytes)
        expect_equal(f"A view at {offset}", fetched(hal, stream, view, nbytes), data[part])
        data[part] = random_bytes(nbytes, 1)
        hal.upload(stream, data[part].data, view)
        expect_equal(
            "The buffer, after an upload to a view", fetched(hal, stream, buffer, 1000), data
        )


@scenario
def a_view_keeps_its_buffer_alive(device: tp.Device) -> None:
    hal, stream, data = device._hal, device._stream(), random_bytes(4096)
    view = hal.view(stored(hal, stream, data), 64)
    gc.collect()
    others = [stored(hal, stream, random_bytes(4096, 1)) for _ in range(8)]
    expect_equal("A view of a dropped buffer", fetched(hal, stream, view, 4032), data[64:])
    del others


@scenario
def live_buffers_do_not_overlap(device: tp.Device) -> None:
    hal, stream, rng = device._hal, device._stream(), np.random.default_rng(0)
    live: dict[int, tuple[Buffer, Array]] = {}
    for step in range(200):
        data = random_bytes(int(2 ** rng.uniform(0, 16)), step)
        live[int(rng.integers(40))] = stored(hal, stream, data), data
    for buffer, data in live.values():
        expect_equal("One of many buffers", fetched(hal, stream, buffer, data.nbytes), data)


@scenario
def an_upload_takes_its_source_as_it_is_at_the_call(device: tp.Device) -> None:
    hal, stream = device._hal, device._stream()
    for nbytes in _SIZES:
        source = random_bytes(nbytes)
        buffer = stored(hal, stream, source)
        source[:] = ~source
        expect_equal(
            "An upload whose source changed", fetched(hal, stream, buffer, nbytes), ~source
        )


@scenario
def an_upload_may_come_from_constant_bytes(device: tp.Device) -> None:
    hal, stream, data = device._hal, device._stream(), random_bytes(100)
    buffer = hal.allocate(stream, 100)
    hal.upload(stream, memoryview(data.tobytes()), buffer)
    expect_equal("An upload of `bytes`", fetched(hal, stream, buffer, 100), data)


@scenario
def empty_buffers_can_be_allocated(device: tp.Device) -> None:
    device._hal.allocate(device._stream(), 0)
    expect(tp.zeros((0, 3)).numpy().shape == (0, 3), "An empty tensor changed its shape.")


@scenario
def host_memory_is_shared_and_aligned(device: tp.Device) -> None:
    hal, stream = device._hal, device._stream()
    require(hal.host_memory, "its buffers are not host memory")
    for nbytes in _SIZES[:-1]:
        buffer = stored(hal, stream, data := random_bytes(nbytes))
        shared = np.frombuffer(hal.host_view(stream, buffer), np.uint8)[:nbytes]
        expect(shared.ctypes.data % 16 == 0, "A buffer is not aligned to 16 bytes.")
        expect_equal("A host view", shared, data)
        expect(shared.flags.writeable, "A host view is not writable.")
        shared[:] = ~data
        expect_equal("What a host view wrote", fetched(hal, stream, buffer, nbytes), ~data)
        del buffer
        stored(hal, stream, data)
        expect_equal("A host view of a dropped buffer", shared, ~data)


@scenario
def borrowed_memory_is_not_copied(device: tp.Device) -> None:
    hal, stream, data = device._hal, device._stream(), random_bytes(104)
    buffer = hal.borrow(stream, data[4:].data) if hal.host_memory else None
    require(buffer is not None, "it does not borrow host memory")
    data[:] = ~data
    expect_equal("Borrowed memory", fetched(hal, stream, hal.view(buffer, 8), 92), data[12:])


@scenario
def devices_are_described(device: tp.Device) -> None:
    for info in device._backend.devices:
        expect(info.name.strip() != "", "A device has no name.")
        expect(info.total_memory >= 0, f"{info.name} has {info.total_memory} bytes of memory.")
        json.dumps(dict(info.details))
    expect(device._hal.num_threads() >= 1, "num_threads is less than 1.")


@scenario
def devices_work_side_by_side(device: tp.Device) -> None:
    count = len(device._backend.devices)
    require(count > 1, "it has one device")
    other, values = tp.device(device, (device.index + 1) % count), np.arange(1000)
    here, there = tp.asarray(values), tp.asarray(-values, device=other)
    here, there = here + here, there + there
    expect_equal(f"A sum on {other}", (there + here.to(other) * 2).numpy(), values * 2)
    expect_equal(f"A sum on {device}", (here + there.to(device) * 2).numpy(), values * -2)


@scenario
def launches_are_re_entrant(device: tp.Device) -> None:
    together = threading.Barrier(4)

    def work(seed: int, start: Callable[[], object] = together.wait) -> None:
        values = np.random.default_rng(seed).integers(-9, 9, (67, 67)).astype(np.float32)
        start()
        x = tp.asarray(values, device=device)
        for _ in range(5):
            got = ((x + seed) @ x).sum(0).numpy()
            expect_equal("A result in a thread", got, ((values + seed) @ values).sum(0))

    work(4, start=lambda: None)  # Alone first, so that an op that is wrong anyway is found out.
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
