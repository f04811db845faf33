import gc
import os
import sys
from pathlib import Path

import pytest

import tenplug as tp
from tenplug import hal

MIB = 2**20


def allocate(nbytes):
    return tp.empty((nbytes,), dtype=tp.uint8)


@pytest.fixture(autouse=True)
def base():
    """Start with an empty cache, and give the bytes that other tests left allocated."""
    gc.collect()
    hal.synchronize()
    hal.empty_cache()
    yield hal.memory_allocated()
    hal.set_memory_limit(None)
    hal.empty_cache()


def test_a_freed_block_serves_a_request_of_nearly_its_size(base):
    allocate(1_000_000)
    reserved = hal.memory_reserved()
    x = allocate(990_000)
    assert (hal.memory_allocated(), hal.memory_reserved()) == (base + x.size, reserved)


@pytest.mark.parametrize("nbytes", [1, 64, 65, 512, 513, 2 * MIB - 1, 2 * MIB + 1, 100 * MIB + 1])
def test_rounding_adds_at_most_a_quarter(nbytes):
    before = hal.memory_reserved()
    x = allocate(nbytes)
    assert x.size <= hal.memory_reserved() - before <= max(nbytes * 1.25, nbytes + 63)


@pytest.mark.parametrize("order", [1, -1])
def test_steps_of_many_sizes_share_their_blocks(order):
    def misses():
        stats = hal.memory_stats()
        return stats["allocations"] - stats["cache_hits"]

    def epoch():
        for size in range(4, 17)[::order]:
            held = [allocate(size * MIB // share) for share in (1, 1, 1, 4, 4, 8)]
            del held

    before = hal.memory_reserved()
    epoch()
    epoch()
    assert hal.memory_reserved() - before <= 1.1 * (3 * 16 + 2 * 4 + 2) * MIB
    settled = misses()
    epoch()
    assert misses() == settled


def test_results_that_are_kept_do_not_take_the_blocks_of_larger_temporaries():
    before, kept = hal.memory_reserved(), []
    for _ in range(100):
        allocate(3 * MIB)
        kept.append(allocate(MIB))
    assert hal.memory_reserved() - before <= 120 * MIB


def test_the_cache_is_bounded():
    before = hal.memory_reserved()
    for size in range(1, 400):
        allocate(size * MIB)
        assert hal.memory_reserved() - before <= 1024 * MIB
    hal.empty_cache()
    assert hal.memory_reserved() == before


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif("san" in os.environ.get("LD_PRELOAD", ""), reason="sanitizers keep memory")
@pytest.mark.parametrize("nbytes", [MIB // 16, 50 * MIB])
def test_empty_cache_returns_memory_to_the_system(nbytes):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    tensors = [tp.ones((nbytes,), dtype=tp.uint8) for _ in range(200 * MIB // nbytes)]
    del tensors
    cached = resident()
    hal.empty_cache()
    assert cached - resident() > 150 * MIB


def test_a_limit_evicts_the_cache_before_it_refuses(base):
    limit = hal.memory_reserved() + 10 * MIB
    hal.set_memory_limit(limit)
    allocate(8 * MIB)
    held = allocate(6 * MIB)
    with pytest.raises(MemoryError, match=f"{5 * MIB} bytes"):
        allocate(5 * MIB)
    assert hal.memory_allocated() == base + held.size
    assert allocate(4 * MIB).size == 4 * MIB


def test_rounding_is_never_the_reason_to_refuse():
    before, nbytes = hal.memory_reserved(), 8 * MIB + 64
    hal.set_memory_limit(before + nbytes)
    assert tp.ones((nbytes,), dtype=tp.uint8)[-1].item() == 1
    assert hal.memory_reserved() == before


def test_a_full_device_waits_for_memory_that_a_stream_will_free():
    hal.set_memory_limit(hal.memory_reserved() + 16 * MIB)
    with hal.Stream():
        x = tp.ones((MIB,))
        for _ in range(30):
            x = x + 1
        assert x[-1].item() == 31


@pytest.mark.parametrize("nbytes", [2**50, 2**59])
def test_an_impossible_size_is_a_memory_error(nbytes):
    with pytest.raises(MemoryError, match=str(nbytes)):
        allocate(nbytes)


def test_the_values_inside_a_checkpoint_are_freed_and_computed_once_more():
    calls = []

    def block(x):
        calls.append(None)
        for _ in range(8):
            x = x.tanh()
        return x

    with tp.device("cpu"):
        x = tp.ones(2**16, requires_grad=True)
        gc.collect()
        before = hal.memory_allocated()
        y = tp.autograd.checkpoint(block, x)
        kept = hal.memory_allocated() - before
        y.sum().backward()
        after = hal.memory_allocated() - before
    assert (round(kept / 2**18), round(after / 2**18), len(calls)) == (1, 2, 2)
