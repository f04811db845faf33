"""Errors, memory, threads and the end of the process, on a stand-in that is told to misbehave."""

import pytest


def test_an_error_has_the_call_and_canns_own_message_and_leaves_the_device_usable(playing):
    script = """
        x = tp.zeros(3)
        for name in (b"aclnnExpGetWorkspaceSize", b"aclnnExp"):
            cann().standin_fail(name, ctypes.c_long(1), 561000)
            print(error_of(x.exp))
        print(x.exp().tolist())
    """
    planning, running, after = playing(script).splitlines()
    start = "RuntimeError: ascend: aclnnExp{} failed with error 561000. CANN says: EZ1001"
    assert planning.startswith(start.format("GetWorkspaceSize"))
    assert running.startswith(start.format(""))
    assert after == "[1.0, 1.0, 1.0]"


def test_a_kernel_fault_is_raised_by_the_next_wait(playing):
    script = """
        y = tp.zeros(3).exp()
        print(error_of(y.tolist))
    """
    found = playing(script, fault="aclnnExp:1", leaks="descriptors")
    assert found.startswith("RuntimeError: ascend: aclrtSynchronizeStream failed with error 507015")
    assert "CANN says: EZ9999" in found


def test_a_full_device_gives_up_its_cache_and_then_raises_memory_error(playing):
    script = """
        def mebibytes(count):
            return tp.zeros(count << 20, dtype=tp.uint8)

        for count in (12, 14, 20):
            mebibytes(count)  # Its fill is still queued when it is given back.
        print(error_of(lambda: mebibytes(40)))
        hal.empty_cache()
        print(cann().standin_live(b"allocations"), tp.ones(2).sum().item())
    """
    error, after = playing(script, memory=32 << 20).splitlines()
    assert error.startswith("MemoryError") and f"{40 << 20}" in error
    assert after == "0 2.0"


def test_no_room_at_any_step_of_a_launch_leaks_nothing(playing):
    script = """
        x, index = tp.arange(12.0).reshape(4, 3), tp.asarray([3, -1, 0])
        expected, before, failures = x[index].tolist(), hal.memory_allocated(), 0
        for room in range(0, 1 << 16, 64):
            hal.empty_cache()
            x.device._hal.set_memory_limit(0, hal.memory_reserved() + room)
            try:
                assert x[index].tolist() == expected
                break
            except MemoryError:
                failures += 1
        print(3 < failures < 1000, hal.memory_allocated() - before)
        print(cann().standin_calls(b"aclDestroyAclOpExecutor") > 0)
    """
    assert playing(script).split() == ["True", "0", "True"]


def test_cann_gets_the_cache_and_another_try_when_it_has_no_room(playing):
    script = """
        def starved(name, work, times=1):
            tp.empty(1 << 20, dtype=tp.uint8)
            for nth in range(times):
                cann().standin_fail(name, ctypes.c_long(nth + 1), 207001)
            print(error_of(work), hal.memory_reserved() < 1 << 20)

        x = tp.ones(3)
        starved(b"aclrtMallocHost", x.tolist)
        starved(b"aclrtCreateStream", hal.Stream)
        starved(b"aclrtCreateEventExWithFlag", hal.default_stream().record_event)
        starved(b"aclnnAddsGetWorkspaceSize", lambda: x.__iadd__(1))
        starved(b"aclnnAdds", lambda: x.__iadd__(1))
        starved(b"aclnnAdds", lambda: x.__iadd__(1), times=2)
        print(x.tolist())
    """
    *tried_again, refused, values = playing(script).splitlines()
    assert tried_again == ["None True"] * 5 and values == "[3.0, 3.0, 3.0]"
    assert refused.startswith("MemoryError: ascend: aclnnAdds failed with error 207001")


def test_garbage_is_collected_to_make_room_for_a_workspace(playing):
    script = """
        x = tp.ones((4, 4))
        cycle = [tp.empty(1 << 20, dtype=tp.uint8)]
        cycle.append(cycle)
        x.device._hal.set_memory_limit(0, hal.memory_allocated() + 64)  # For the result alone.
        del cycle
        print((x @ x).sum().item())
    """
    assert playing(script) == "64.0"


def test_a_steady_loop_asks_cann_for_no_memory_and_does_not_wait(playing):
    script = """
        def counts():
            return list(map(cann().standin_calls, (b"aclrtMalloc", b"aclrtSynchronizeStream")))

        x = tp.ones((8, 8))
        for turn in range(6):
            if turn == 2:
                before = counts()
            x = (x @ x).softmax(1)[tp.asarray([7, 6, 5, 4, 3, 2, 1, 0])]
        print(counts() == before, cann().standin_live(b"queued") > 0)
    """
    assert playing(script) == "True True"


def test_a_bad_index_is_remembered_through_thousands_of_good_ones(playing):
    script = """
        x, good, bad = tp.ones((4, 1)), tp.asarray([0]), tp.asarray([4])
        F.embedding(bad, x)
        for _ in range(2100):
            F.embedding(good, x)
        print(error_of(hal.synchronize), error_of(hal.synchronize))
    """
    assert playing(script) == "IndexError: embedding: index 4 is out of range for size 4. None"


def test_a_bad_index_reaches_the_reader_of_a_result_that_was_long_finished(playing):
    script = """
        x, bad, first, second = tp.ones((4, 1)), tp.asarray([4]), hal.Stream(), hal.Stream()
        with first:
            rows = F.embedding(bad, x)
        with second:
            rows = rows * 2
        while not second.query():
            pass
        print(error_of((x * 2).tolist), error_of(rows.tolist))
    """
    assert playing(script) == "None IndexError: embedding: index 4 is out of range for size 4."


@pytest.mark.parametrize("schedule", ["needed", "others_first"])
def test_streams_wait_by_themselves_for_work_on_the_same_memory(playing, schedule):
    script = """
        x, side = tp.ones(64), hal.Stream()
        with side:
            before = x * 2
        x += 10
        with side:
            after = x * 2
        print(after[0].item(), before[0].item())

        hal.synchronize()
        waits = cann().standin_calls(b"aclrtStreamWaitEvent")
        for _ in range(3):  # Two readers do not hold each other up.
            kept = x * 2
            with side:
                other = x * 3
        print(cann().standin_calls(b"aclrtStreamWaitEvent") - waits)
    """
    assert playing(script, schedule=schedule).split() == ["22.0", "2.0", "0"]


def test_each_thread_gets_the_context_of_the_device_that_it_uses(playing):
    script = """
        tensors = [tp.ones(4, device=f"ascend:{i}") * (i + 1) for i in range(2)]
        sums = []

        def work():
            sums.append([(x + x).sum().item() for x in tensors])
            with tp.device("ascend:1"):
                event = hal.Stream().record_event()
            event.wait()  # An event of another device.

        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print(sums == [[8, 16]] * 3)
    """
    assert playing(script) == "True"


def test_dropped_streams_are_used_again(playing):
    script = """
        for _ in range(50):
            hal.Stream().synchronize()
        print(cann().standin_live(b"streams"))
    """
    assert int(playing(script)) <= 3


def test_exit_is_clean_with_live_tensors_queued_work_and_a_daemon_thread(playing):
    script = """
        import atexit
        atexit.register(lambda: print(x.sum().item()))  # Before CANN starts, so it runs late.
        x, stream, busy = tp.ones(100), hal.Stream(), threading.Event()

        def spin():
            while True:
                (x + x).sum().item()
                busy.set()

        threading.Thread(target=spin, daemon=True).start()
        busy.wait()
        with stream:
            y, event = x * 2, stream.record_event()
    """
    assert playing(script, leaks="all") == "100.0"


def test_cann_is_left_running_for_a_library_that_started_it(playing):
    script = """
        tp.backend()
        assert cann().aclInit(None) == 0
        print(tp.ones(3).sum().item(), cann().aclFinalize())
    """
    assert playing(script, leaks="descriptors") == "3.0 0"


def test_a_child_can_use_a_device_unless_its_parent_has(playing):
    script = """
        def in_child():
            sys.stdout.flush()
            if os.fork() == 0:
                print(error_of(lambda: tp.ones(3).sum().item()))
                sys.exit()
            assert os.wait()[1] == 0

        hal.device_count(), tp.backend()
        in_child()
        kept = tp.ones(3)
        in_child()
        print(kept.sum().item())
    """
    before, after, parent = playing(script).splitlines()
    assert (before, parent) == ("None", "3.0") and "spawn" in after


def test_determinism_is_switched_only_when_it_changes(playing):
    script = """
        x = tp.ones(3)
        for wanted in (False, True, True, False):
            tp.use_deterministic_algorithms(wanted)
            x.sum()
            print(*map(cann().standin_calls, (b"aclrtCtxSetSysParamOpt", b"aclrtSetSysParamOpt")))
    """
    assert playing(script).splitlines() == ["0 0", "1 1", "1 1", "2 2"]


@pytest.mark.parametrize("allowed", [True, False])
def test_float32_convolution_is_exact_whether_or_not_cann_takes_it(playing, allowed):
    script = """
        weight = tp.ones((1, 1, 2, 2), requires_grad=True)
        out = F.conv2d(tp.full((1, 1, 3, 3), 1024.25), weight)
        print(out.flatten().tolist(), cann().standin_calls(b"aclnnMatmul"))
        out.sum().backward()
        assert weight.grad.flatten().tolist() == out.flatten().tolist()
    """
    assert playing(script, float32_convolution=allowed) == f"{[4097.0] * 4} {int(not allowed)}"
