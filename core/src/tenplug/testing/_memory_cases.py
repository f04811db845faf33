"""Scenarios for `Memory`: statistics, the cache and the limit."""

from __future__ import annotations

import gc

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import _graph_mode
from tenplug.plugin import Memory, MemoryStats
from tenplug.testing._case import Section
from tenplug.testing._expect import expect, expect_equal, raises, require

CASES = scenario = Section("memory")

_MIB = 1 << 20


def _allocator(device: tp.Device) -> Memory:
    require(isinstance(hal := device._hal, Memory), "it has no Memory")
    assert isinstance(hal, Memory)
    return hal


def _settled(device: tp.Device) -> MemoryStats:
    """Return the figures with no garbage, no queued work and nothing in the cache."""
    allocator = _allocator(device)
    gc.collect()
    tp.hal.synchronize(device)
    allocator.empty_cache(device.index)
    return allocator.memory_stats(device.index)


def _bytes(nbytes: int) -> tp.Tensor:
    return tp.empty(nbytes, dtype=tp.uint8)


@scenario
def statistics_follow_allocations(device: tp.Device) -> None:
    before, held = _settled(device), [_bytes(3 * _MIB), _bytes(1000)]
    now = _allocator(device).memory_stats(device.index)
    grown = now.allocated - before.allocated
    expect(3 * _MIB + 1000 <= grown < 8 * _MIB, f"3 MiB and 1,000 bytes count as {grown:,} bytes.")
    expect(now.reserved >= now.allocated, f"Less is reserved than allocated: {now}.")
    expect(now.peak_allocated >= now.allocated, f"The peak is below what is allocated: {now}.")
    expect(now.peak_reserved >= now.reserved, f"The peak is below what is reserved: {now}.")
    expect(now.allocations >= before.allocations + 2, f"Two allocations were not counted: {now}.")
    del held
    left = _settled(device).allocated - before.allocated
    expect(left == 0, f"{left:,} bytes stay allocated after their buffers were dropped.")


@scenario
def peaks_stay_until_each_is_reset(device: tp.Device) -> None:
    allocator, before = _allocator(device), _settled(device)
    _bytes(32 * _MIB)
    now = _settled(device)
    expect(now.peak_allocated >= before.allocated + 32 * _MIB, f"The peak missed 32 MiB: {now}.")
    allocator.reset_peaks(device.index, True, False)
    after = _settled(device)
    expect(after.peak_allocated == after.allocated, f"The allocated peak was not reset: {after}.")
    expect(after.peak_reserved == now.peak_reserved, f"The other peak was reset too: {after}.")
    allocator.reset_peaks(device.index, False, True)
    after = _settled(device)
    expect(after.peak_reserved == after.reserved, f"The reserved peak was not reset: {after}.")


@scenario
def empty_cache_gives_memory_back(device: tp.Device) -> None:
    _bytes(1)
    before, kept = _settled(device), tp.arange(1000)
    for size in (8, 16, 48):
        _bytes(size * _MIB)
    left = _settled(device).reserved - before.reserved
    expect(left < 8 * _MIB, f"{left:,} more bytes are reserved, with the cache emptied.")
    expect_equal("A tensor that outlived empty_cache", kept.numpy(), [*range(1000)])


@scenario
def the_limit_holds_and_the_cache_gives_way(device: tp.Device) -> None:
    allocator, before = _allocator(device), _settled(device)
    allocator.set_memory_limit(device.index, limit := before.reserved + 64 * _MIB)
    try:
        for size in (32, 40, 48):  # Together they fit only if the cache is given back.
            _bytes(size * _MIB)
        with raises(MemoryError, "Allocating past the limit"):
            _bytes(limit + _MIB)
        now = allocator.memory_stats(device.index)
        expect(now.limit == limit and now.reserved <= limit, f"The limit is {limit}, but {now}.")
        expect_equal("A result after a MemoryError", (tp.ones(9) + 1).numpy(), 2)
    finally:
        allocator.set_memory_limit(device.index, before.limit)
    if before.limit is None:
        _bytes(80 * _MIB)


@scenario
def too_much_is_a_memory_error(device: tp.Device) -> None:
    before = _settled(device)
    with raises(MemoryError, "Allocating an exbibyte"):
        device._hal.allocate(device._stream(), 1 << 60)
    expect(_settled(device).allocated == before.allocated, "A failed allocation was counted.")
    expect_equal("A result after a MemoryError", (tp.ones(9) + 1).numpy(), 2)


def _layers(x: tp.Tensor) -> tp.Tensor:
    return F.softmax(F.layer_norm(x @ x.T, len(x)) * 2).sum(0).cumsum(0)


@scenario
def launches_keep_no_buffer(device: tp.Device) -> None:
    before = _settled(device)
    functions = [_layers] if _graph_mode.absence() else [_layers, tp.compile(_layers)]
    for function in functions:
        # An input this large cannot pass for a workspace that the backend made on first use.
        x = tp.empty((4, _MIB * 4))[:, :9].fill_(1)
        function(x).numpy()
        del x
        left = _settled(device).allocated - before.allocated
        expect(left < 64 * _MIB, f"{left:,} bytes stay allocated after some ops have run.")
