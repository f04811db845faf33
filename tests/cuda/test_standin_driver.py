"""The stand-in driver plays each kind of machine, and catches each kind of misuse."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from tests.cuda import standin
from tests.cuda.standin.child import finish, run

COUNT = "print(status('cuInit', 0) == 'SUCCESS' and get('cuDeviceGetCount'))"
# `read(stream)` gives the byte at `x`, which is 0 until a stream fills it.
STREAMS = """
start()
x = upload('B', [0])
call('cuCtxSynchronize')
a, b = get('cuStreamCreate', NON_BLOCKING), get('cuStreamCreate', NON_BLOCKING)
blocking, event = get('cuStreamCreate', 0), get('cuEventCreate', 0)
fill = lambda stream, value=7: call('cuMemsetD8Async', x, value, 1, stream)
read = lambda stream: download('B', x, 1, stream)[0]
"""


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({}, "2"),
        ({"devices": 3}, "3"),
        ({"devices": 0}, "False"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "False"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, "1"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-0202"}, "1"),
        ({"devices": 3, "CUDA_VISIBLE_DEVICES": "0,2,-1,1"}, "2"),
    ],
)
def test_devices_are_counted(options, count):
    assert run(COUNT, **options) == count


def test_visible_devices_keep_their_names_and_capabilities():
    source = """
        call('cuInit', 0)
        name = ctypes.create_string_buffer(64)
        call('cuDeviceGetName', name, 64, 0)
        print(name.value.decode(), *(get('cuDeviceGetAttribute', which, 0) for which in (75, 76)))
    """
    said = run(source, capability="9.0,8.6", CUDA_VISIBLE_DEVICES="1,0")
    assert said == "Stand-in GPU 1 (emulated) 8 6"


def test_an_old_driver_lacks_new_functions():
    source = "print(get('cuDriverGetVersion'), hasattr(driver, 'cuFuncGetParamInfo'))"
    assert run(source) == "13000 True"
    assert run(source, driver=12020) == "12020 False"


def test_no_driver_is_played_even_within_the_stand_in(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/lib")
    monkeypatch.setenv("LD_LIBRARY_PATH", standin.environment(libraries=False)["LD_LIBRARY_PATH"])
    assert standin.environment(libraries=False, driver=None)["LD_LIBRARY_PATH"] == "/opt/lib"


def test_an_unknown_option_is_refused():
    with pytest.raises(TypeError, match="device_count"):
        standin.environment(device_count=1)


def test_the_command_line_runs_a_command_with_options():
    folder = Path(standin.__file__).parent
    command = [sys.executable, "-B", "-c", "from client import *\n" + COUNT]
    wrapper = [sys.executable, folder, "--devices", "5", "--no-libraries", "--"]
    assert subprocess.check_output([*wrapper, *command], cwd=folder, text=True) == "5\n"


def test_nothing_works_before_init_or_after_fork():
    source = """
        def in_child(name):
            if os.fork() == 0:
                print(status(name, *[0] * (name == 'cuInit')), flush=True)
                os._exit(0)
            os.wait()
        in_child('cuCtxSynchronize'), in_child('cuInit')
        start()
        in_child('cuCtxSynchronize'), in_child('cuInit')
    """
    assert run(source).split() == ["NOT_INITIALIZED", "SUCCESS", *["NOT_INITIALIZED"] * 2]


def test_a_context_is_current_in_one_thread_only():
    source = """
        import threading
        start()
        thread = threading.Thread(target=lambda: print(status('cuCtxSynchronize')))
        thread.start(), thread.join()
        print(status('cuCtxSynchronize'))
    """
    assert run(source, "no current context").split() == ["INVALID_CONTEXT", "SUCCESS"]


def test_the_last_release_destroys_what_a_context_held():
    source = """
        kinds = b'allocations', b'bytes', b'streams', b'events', b'contexts', b'queued'
        start()
        upload('f', [1, 2]), get('cuStreamCreate', 0), get('cuEventCreate', 0)
        print(*map(driver.standin_live, kinds))
        call('cuDevicePrimaryCtxRelease', 0)
        print(*map(driver.standin_live, kinds), status('cuCtxSynchronize'))
    """
    assert run(source, "not retained") == "1 8 1 1 1 1\n0 0 0 0 0 0 CONTEXT_IS_DESTROYED"


@pytest.mark.parametrize(
    ("misuse", "error", "complaint"),
    [
        ("'cuMemFree', x + 256", "INVALID_VALUE", "cannot free"),
        ("call('cuMemFree', x) or 'cuMemFree', x", "INVALID_VALUE", "freed bytes"),
        ("'cuMemFreeHost', x", "INVALID_VALUE", "cannot free"),
        ("'cuMemAlloc', byref(c_size_t()), 0", "INVALID_VALUE", "the size is zero"),
        ("'cuMemcpyHtoDAsync', x, b'ab', 2, 0", "INVALID_VALUE", "no allocation has 2 bytes"),
        ("'cuMemcpyHtoDAsync', x, x, 1, 0", "INVALID_VALUE", "is to device memory"),
        ("'cuMemcpyDtoDAsync', x, x, 1, 0", "INVALID_VALUE", "overlap"),
        ("call('cuStreamDestroy', a) or 'cuStreamQuery', a", "INVALID_HANDLE", "live streams"),
        ("'cuEventQuery', a", "INVALID_HANDLE", "live events"),
        ("start(1) and 'cuMemsetD8Async', x, 0, 1, a", "INVALID_HANDLE", "not of the current"),
        ("start(1) and 'cuEventRecord', event, 0", "INVALID_HANDLE", "different contexts"),
        ("'cuEventElapsedTime', byref(c_size_t()), event, event", "INVALID_HANDLE", "never"),
    ],
)
def test_misuse_is_refused_with_its_reason(misuse, error, complaint):
    assert run(STREAMS + f"print(status({misuse}))", complaint) == error


def test_memory_fills_up_and_comes_back():
    source = """
        start()
        first = get('cuMemAlloc', 3 << 20)
        print(status('cuMemAlloc', byref(c_size_t()), 2 << 20))
        call('cuMemFree', first)
        print(status('cuMemAlloc', byref(c_size_t()), 4 << 20))
    """
    assert run(source, memory=4 << 20).split() == ["OUT_OF_MEMORY", "SUCCESS"]


def test_fresh_memory_is_poisoned():
    source = "start(); print(download('f', get('cuMemAlloc', 1 << 32) + (1 << 31), 2))"
    assert run(source) == "[nan, nan]"


@pytest.mark.skipif(" ospke" not in Path("/proc/cpuinfo").read_text(), reason="no protection keys")
def test_a_device_s_memory_is_closed_to_the_host_and_to_other_devices():
    assert finish(STREAMS + "ctypes.string_at(x, 1)").returncode == -signal.SIGSEGV
    source = (
        "start(1); launch(kernel('__global__ void k(char* x) { *x = 1; }'), x)\n"
        "print(status('cuCtxSynchronize'))"
    )
    assert run(STREAMS + source, "1 bytes on device 0") == "ILLEGAL_ADDRESS"


def test_freeing_does_not_wait_for_queued_work():
    source = "fill(a); call('cuMemFree', x); print(status('cuStreamSynchronize', a))"
    assert run(STREAMS + source, "a fill: touched") == "ILLEGAL_ADDRESS"


def test_pinned_memory_is_read_late_and_pageable_memory_at_once():
    source = """
pinned, pageable = get('cuMemHostAlloc', 1, 0), ctypes.create_string_buffer(1)
for host in pinned, ctypes.addressof(pageable):
    ctypes.memset(host, 1, 1)
    call('cuMemcpyHtoDAsync', x, host, 1, a)
    ctypes.memset(host, 2, 1)
    print(read(a))
"""
    assert run(STREAMS + source).split() == ["2", "1"]


@pytest.mark.parametrize(
    ("writer", "reader", "ordered"),
    [
        ("a", "a", True),
        ("a", "b", False),
        ("a", "0", False),
        ("0", "a", False),
        ("blocking", "0", True),
        ("LEGACY", "blocking", True),
        ("PER_THREAD", "LEGACY", True),
        ("0", "PER_THREAD", True),
        ("blocking", "PER_THREAD", False),
    ],
)
def test_streams_are_ordered_only_as_documented(writer, reader, ordered):
    assert run(STREAMS + f"fill({writer}); print(read({reader}))") == ("7" if ordered else "0")


def test_waiting_for_an_event_runs_only_what_came_before_it():
    source = """
fill(a, 1), call('cuEventRecord', event, a), fill(a, 2)
call('cuStreamWaitEvent', b, event, 0)
call('cuEventRecord', event, a), call('cuEventDestroy', event), call('cuStreamDestroy', a)
print(read(b), status('cuCtxSynchronize'), read(b))
"""
    assert run(STREAMS + source) == "1 SUCCESS 2"


def test_other_streams_can_be_made_to_overtake():
    source = """
seen = ctypes.create_string_buffer(1)
call('cuMemcpyDtoHAsync', seen, x, 1, a), fill(b)
call('cuStreamSynchronize', a), print(seen.raw[0])
"""
    assert run(STREAMS + source) == "0"
    assert run(STREAMS + source, schedule="others_first") == "7"


@pytest.mark.parametrize("query", ["'cuStreamQuery', a", "'cuEventQuery', event"])
def test_repeated_queries_complete_in_the_end(query):
    source = f"""
fill(a), call('cuEventRecord', event, a)
print(*(status({query}) for _ in range(3)), read(b))
"""
    assert run(STREAMS + source) == "NOT_READY NOT_READY SUCCESS 7"


def test_elapsed_time_needs_finished_events():
    source = """
call('cuEventRecord', event, a)
elapsed = lambda: status('cuEventElapsedTime', byref(ctypes.c_float()), event, event)
print(elapsed(), status('cuEventSynchronize', event), elapsed())
"""
    assert run(STREAMS + source) == "NOT_READY SUCCESS SUCCESS"


def test_a_chosen_call_fails_and_calls_are_counted():
    source = """
        start()
        allocate = lambda: status('cuMemAlloc', byref(c_size_t()), 1)
        print(allocate(), allocate(), allocate())
        driver.standin_fail(b'cuMemAlloc', 1, 1)
        print(allocate(), driver.standin_calls(b'cuMemAlloc'))
    """
    assert run(source, fail="cuMemAlloc:2") == "SUCCESS OUT_OF_MEMORY SUCCESS\nINVALID_VALUE 4"
