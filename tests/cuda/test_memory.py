"""The allocator, transfers, and a driver that fails."""

import numpy as np
import pytest

import tenplug as tp
from tenplug import hal

MIB = 2**20


def test_a_full_device_gives_its_cache_back_and_then_recovers(playing):
    script = """
        def take(mebibytes):
            return tp.empty(mebibytes << 20, dtype=tp.uint8)

        take(24), take(28)
        kept = take(40)  # This fits only once the two above have been given back.
        try:
            take(40)
        except MemoryError as error:
            print("40.0 MiB" in str(error))
        print(hal.memory_allocated() >> 20, tp.ones(1000).sum().item())
        del kept
        hal.empty_cache()
        print(hal.memory_reserved(), driver().standin_live(b"bytes"))
    """
    assert playing(script, memory=64 * MIB).splitlines() == ["True", "40 1000.0", "0 0"]


def test_memory_that_queued_work_needs_is_not_given_back_early(playing):
    script = """
        with hal.StreamCtx(stream := hal.Stream()):
            total = tp.ones(1 << 18).sum()
        big = tp.empty(3 << 20, dtype=tp.uint8)
        stream.synchronize()
        print(total.item())
    """
    assert playing(script, memory=4 * MIB - 1) == str(2.0**18)


def test_a_steady_loop_asks_the_driver_for_nothing_and_never_waits(playing):
    script = """
        def calls():
            names = b"cuMemAlloc cuMemFree cuEventRecord cuStreamSynchronize cuCtxSynchronize"
            return [driver().standin_calls(name) for name in names.split()]

        x = tp.ones(1000)
        for step in range(20):
            if step == 3:
                before = calls()
            x = (x * 2 + x) / 3
        print(calls() == before, x.sum().item())
    """
    assert playing(script) == "True 1000.0"


@pytest.mark.parametrize("size", [1, 4 * MIB - 1, 4 * MIB + 1, 21 * MIB + 3])
def test_transfers_of_any_size_pass_through_the_ring_whole(size):
    sent = np.random.default_rng(size).integers(0, 256, size, np.uint8)
    source = sent.copy()
    x = tp.asarray(source)
    source[:] = 0
    np.testing.assert_array_equal(x.numpy(), sent)


def test_uploads_that_lap_the_ring_before_any_is_read_keep_their_values():
    tensors = [tp.asarray(np.full(MIB + 5, i, np.uint8)) for i in range(40)]
    assert [np.unique(x.numpy()).tolist() for x in tensors] == [[i] for i in range(40)]


def test_statistics_are_kept_for_each_device(no_collector):
    if hal.device_count() < 2:
        pytest.skip("This needs two devices.")
    before = hal.memory_allocated()
    with tp.device("cuda:1"):
        other = hal.memory_allocated()
        x = tp.ones(1000)
        assert hal.memory_allocated() == other + x.nbytes
    assert hal.memory_allocated() == before


def test_every_failing_call_is_an_error_that_names_it_and_that_passes(playing):
    script = """
        def work(size):
            stream, start, end = hal.Stream(priority=-1), hal.Event(True), hal.Event(True)
            x = tp.asarray(np.ones(size, np.float32))
            stream.wait_stream(hal.current_stream())
            with hal.StreamCtx(stream):
                start.record()
                y = x + x
                end.record()
            stream.query(), end.query(), end.synchronize(), start.elapsed_time(end)
            assert y.numpy().sum() == 2 * size
            kept.append(stream)
            del x, y, start, end
            hal.empty_cache()
            hal.synchronize()

        kept = []
        work(10)
        names = '''cuMemAlloc cuMemFree cuCtxSynchronize cuMemHostAlloc cuMemHostGetDevicePointer
            cuMemcpyHtoDAsync cuMemcpyDtoHAsync cuLaunchKernel cuCtxGetCurrent cuCtxPushCurrent
            cuCtxGetStreamPriorityRange cuStreamCreateWithPriority cuStreamQuery
            cuStreamSynchronize cuStreamWaitEvent cuEventCreate cuEventRecord cuEventQuery
            cuEventSynchronize cuEventElapsedTime cuEventDestroy'''
        for name in names.split():
            driver().standin_fail(name.encode(), 1, 999)
            try:
                work(10)
                print("unnoticed:", name)
            except RuntimeError as error:
                assert name in str(error) and "CUDA_ERROR_UNKNOWN" in str(error), error
            work(10)
        print("done")
    """
    assert playing(script) == "done"


def test_a_module_that_does_not_fit_is_loaded_after_the_cache_is_emptied(playing):
    script = """
        tp.empty(1000)
        driver().standin_fail(b"cuModuleLoadData", 1, 2)
        print(tp.ones(2).tolist(), driver().standin_calls(b"cuMemFree"))
    """
    assert playing(script) == "[1.0, 1.0] 1"


def test_free_memory_is_the_drivers_figure_of_the_moment(playing):
    script = """
        kept = tp.empty(16 << 20, dtype=tp.uint8)
        print(hal.get_device_properties().free_memory >> 20)
    """
    assert playing(script, memory=64 * MIB) == "48"


def test_any_failure_on_a_full_device_is_tried_again_with_the_cache_emptied(playing):
    script = """
        x = tp.ones(2)
        tp.empty(1000)
        driver().standin_fail(b"cuLaunchKernel", 1, 999)
        print((x + x).tolist(), driver().standin_calls(b"cuMemFree"))
    """
    assert playing(script, memory=64 * MIB) == "[2.0, 2.0] 1"
