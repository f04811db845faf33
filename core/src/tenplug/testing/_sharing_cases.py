"""Scenarios for `Sharing`, in which the backend also plays the other library."""

from __future__ import annotations

import gc
import weakref
from typing import Any

import numpy as np

import tenplug as tp
from tenplug.hal import Stream
from tenplug.plugin import Sharing, Streams
from tenplug.tensor.memory import Storage, tensor_over
from tenplug.testing._case import Section
from tenplug.testing._expect import expect, expect_equal, require
from tenplug.testing._hal_cases import fetched, random_bytes, stored
from tenplug.testing._stream_cases import occupy, pending, read_on, ready_ones

CASES = scenario = Section("sharing")


class _Foreign:
    """A tensor that can be reached only through DLPack."""

    def __init__(self, x: tp.Tensor) -> None:
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


def _sharing(device: tp.Device) -> Any:
    require(isinstance(device._hal, Sharing), "it has no Sharing")
    return device._hal


@scenario
def addresses_are_aligned_and_follow_views(device: tp.Device) -> None:
    hal = _sharing(device)
    buffer = hal.allocate(device._stream(), 1000)
    address = hal.address(buffer)
    expect(address and address % 16 == 0, f"A buffer is at {address:#x}, not a multiple of 16.")
    distance = hal.address(hal.view(buffer, 68)) - address
    expect(distance == 68, f"A view at offset 68 has an address {distance} bytes on.")


@scenario
def adopted_memory_is_not_copied(device: tp.Device) -> None:
    hal, stream, data = _sharing(device), device._stream(), random_bytes(1000)
    original = stored(hal, stream, data)
    adopted = hal.adopt(stream, hal.address(original) + 4, 996, original)
    expect_equal("Adopted memory", fetched(hal, stream, hal.view(adopted, 8), 988), data[12:])
    data[4:] = ~data[4:]
    hal.upload(stream, data[4:].data, adopted)
    expect_equal("Memory written by its adopter", fetched(hal, stream, original, 1000), data)


@scenario
def an_owner_lives_just_as_long_as_its_memory_is_needed(device: tp.Device) -> None:
    hal, x, stream = _sharing(device), ready_ones(device), Stream()
    owner = _Foreign(x)
    watch, handle = (
        weakref.ref(owner),
        hal.adopt(stream._native, hal.address(x._handle), 4096, owner),
    )
    adopted = tensor_over(hal.view(handle, 0), x._spec, Storage(None, x.nbytes), 0)
    del owner, handle
    gc.collect()
    expect(watch() is not None, "The owner was dropped while a view of its memory was alive.")
    occupy(stream)
    with stream:
        adopted += 1
        del adopted
        expect(watch() or stream.query(), "The owner was dropped with work still queued.")
        expect_equal("Memory that a kernel of its adopter wrote", x.numpy(), 2)
    tp.hal.synchronize(device)
    tp.hal.empty_cache(device)
    gc.collect()
    expect(watch() is None, "The owner is still held after synchronize and empty_cache.")


@scenario
def lend_makes_the_consumer_wait(device: tp.Device) -> None:
    hal, consumer, (stream, x) = _sharing(device), Stream(), pending(device)
    hal.lend(stream._native, x._handle, -1)
    hal.lend(stream._native, x._handle, hal.stream_handle(consumer._native))
    expect_equal("What the consumer's stream read after lend", read_on(consumer, x), 2)


@scenario
def dlpack_carries_layouts_and_writes(device: tp.Device) -> None:
    hal, values = _sharing(device), np.arange(60, dtype=np.float32).reshape(6, 10)
    x = tp.asarray(values, copy=True)
    if not hal.host_memory:
        place = tuple(x.__dlpack_device__())
        expect(place == (hal.dlpack_type, device.index), f"DLPack is told of the device {place}.")
    for key in (np.s_[:], np.s_[1:, 1::2], np.s_[2, 3]):
        shared = tp.from_dlpack(_Foreign(x[key]), device=device, copy=False)
        shared += 1
        values[key] += 1
        expect_equal("A tensor written through DLPack", x.numpy(), values)
    if isinstance(device._hal, Streams):
        consumer, (stream, x) = Stream(), pending(device)
        tp.hal.current_stream().wait_stream(stream)
        capsule = x.__dlpack__(stream=hal.stream_handle(consumer._native))
        expect_equal("What a consumer's stream read after __dlpack__", read_on(consumer, x), 2)
        del capsule
