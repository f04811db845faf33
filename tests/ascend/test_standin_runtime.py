"""The stand-in runtime plays each kind of machine, and catches each kind of misuse."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from tests.ascend import standin
from tests.ascend.standin.child import finish, run

# The byte at `x` is 0 until a stream fills it. `y` is another byte.
STREAMS = """
start()
x, y = upload(bytes(1)), upload(bytes(1))
a, b = get('aclrtCreateStream'), get('aclrtCreateStream')
event = get('aclrtCreateEventExWithFlag', FOR_WAITS | FOR_TIMING)
fill = lambda stream: call('aclrtMemsetAsync', x, 1, 7, 1, stream)
wait = lambda stream: call('aclrtSynchronizeStream', stream)
"""
# `negate` is the arguments of an op that needs a workspace, as its input is strided.
OPS = """
start()
x, y = upload(bytes(64)), upload(bytes(64))
negate = 'Neg', tensor(x, [8], [2], stored=16), tensor(y, [8])
size, executor = plan(*negate)
workspace = allocate(size)
"""


def refusal(setup, mistake, **options):
    """Return the status and the message that `mistake` ends in, which must be on stderr too."""
    source = f"{setup}\ntry: {mistake}\nexcept RefusedError as refused: print(*refused.args)"
    return run(source, "emulated CANN: ", **options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "0 2"),
        ({"devices": 0}, "207004 0"),
        ({"ASCEND_RT_VISIBLE_DEVICES": ""}, "207004 0"),
        ({"devices": 4, "ASCEND_RT_VISIBLE_DEVICES": "1,3"}, "0 2"),
        ({"devices": 4, "ASCEND_RT_VISIBLE_DEVICES": "0,2,1,3"}, "0 2"),
        ({"ASCEND_RT_VISIBLE_DEVICES": "1,5"}, "0 1"),
    ],
)
def test_devices_are_counted(options, said):
    source = "n = ctypes.c_int(9); print(result('aclrtGetDeviceCount', ctypes.byref(n)), n.value)"
    assert run(source, **options) == said


def test_the_name_says_that_it_is_emulated():
    source = "start(); print(result('aclrtGetSocName', kind=ctypes.c_char_p).decode())"
    assert run(source, soc="Ascend910_9391") == "Ascend910_9391 (emulated)"


@pytest.mark.parametrize(
    ("options", "holders"),
    [
        ({}, "[['libopapi'], ['libopapi'], ['libopapi']]"),
        ({"layout": "split"}, "[['libopapi_math'], ['libopapi_nn'], ['libopapi_transformer']]"),
        ({"layout": "none"}, "[[], [], []]"),
        ({"missing": "aclnnExp,aclnnMatmul"}, "[[], [], ['libopapi']]"),
    ],
)
def test_ops_are_where_the_layout_puts_them(options, holders):
    source = """
        names = 'aclnnExpGetWorkspaceSize', 'aclnnMatmul', 'aclnnFlashAttentionScore'
        print([[file for file in libraries if hasattr(libraries[file], name)] for name in names])
    """
    assert run(source, **options) == holders


def test_without_a_driver_the_runtime_does_not_load():
    assert "libascend_hal.so: cannot open" in finish("", driver=False).stderr


def test_without_set_env_a_library_does_not_find_the_others():
    load = "import ctypes, os; ctypes.CDLL(os.environ['ASCEND_HOME_PATH'] + '/lib64/libopapi.so')"
    command = [sys.executable, Path(standin.__file__).parent]
    for options, status in [([], 0), (["--no-set-env"], 1)]:
        line = [*command, *options, "--", sys.executable, "-S", "-c", load]
        done = subprocess.run(line, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
    assert "libnnopbase.so: cannot open" in done.stderr


@pytest.mark.parametrize(
    ("options", "error"),
    [({"device": 1}, TypeError), ({"leaks": True}, ValueError), ({"layout": "both"}, ValueError)],
)
def test_a_wrong_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        standin.environment(**options)


@pytest.mark.parametrize(
    "touch",
    [
        "ctypes.string_at(allocate(8), 1)",
        "ctypes.memset(allocate(8), 0, 1)",
        "p = get('aclrtMallocHost', 8); call('aclrtFreeHost', p); ctypes.string_at(p, 1)",
    ],
)
def test_the_host_crashes_on_memory_that_is_not_its_own(touch):
    no_core = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    assert finish(f"{no_core}; start(); {touch}").returncode == -signal.SIGSEGV


def test_fresh_memory_is_poisoned_and_barely_aligned():
    assert run("start(); x = allocate(2); print(peek(x, 2).hex(), x % 128)") == "ffff 64"


def test_memory_runs_out_with_its_padding_counted():
    source = """
        start()
        x = allocate(33)
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        call('aclrtGetMemInfo', 1, ctypes.byref(free), ctypes.byref(total))
        print(free.value, total.value, result('aclrtMalloc', ctypes.byref(free), 900, 0), message())
        call('aclrtFree', x)
        allocate(900)
        print(message())
    """
    said = run(source, memory=1024)
    assert said.startswith("928 1024 207001 EL0004: aclrtMalloc: failed to allocate 900 bytes")
    assert said.endswith("None")


@pytest.mark.parametrize(
    ("steps", "seen"),
    [
        ("fill(a)", 0),
        ("fill(a); wait(b); wait(None)", 0),
        ("fill(a); wait(a)", 7),
        ("fill(a); call('aclrtSynchronizeDevice')", 7),
        ("call('aclrtRecordEvent', event, a); fill(a); call('aclrtSynchronizeEvent', event)", 0),
        ("fill(a); call('aclrtRecordEvent', event, a); call('aclrtSynchronizeEvent', event)", 7),
        (
            "fill(a); call('aclrtRecordEvent', event, a); call('aclrtStreamWaitEvent', b, event)\n"
            "call('aclrtRecordEvent', event, None); wait(b)",
            7,
        ),
        ("fill(a); call('aclrtMemcpyAsync', y, 1, b'1', 1, TO_DEVICE, a)", 7),
    ],
)
def test_work_runs_only_when_a_wait_needs_it(steps, seen):
    assert run(f"{STREAMS}{steps}\nprint(peek(x)[0])") == str(seen)


def test_other_streams_can_be_made_to_overtake():
    assert run(f"{STREAMS}fill(a); wait(b); print(peek(x)[0])", schedule="others_first") == "7"


def test_pinned_memory_is_read_when_the_copy_runs():
    source = """
pinned = get('aclrtMallocHost', 1)
ctypes.memset(pinned, 1, 1)
call('aclrtMemcpyAsync', x, 1, pinned, 1, TO_DEVICE, a)
ctypes.memset(pinned, 2, 1)
wait(a)
print(peek(x)[0])
"""
    assert run(STREAMS + source) == "2"


def test_polling_ends_and_the_two_queries_have_opposite_senses():
    source = """
fill(a), fill(b), call('aclrtRecordEvent', event, b)
print(*(query('aclrtStreamQuery', a) for _ in range(3)), end=' ')
print(*(query('aclrtQueryEventStatus', event) for _ in range(3)))
"""
    assert run(STREAMS + source) == "1 1 0 0 0 1"


def test_a_context_belongs_to_a_thread():
    source = """
        import threading
        start()
        context = get('aclrtGetCurrentContext')
        def work():
            print(result('aclrtSynchronizeDevice'), result('aclrtSetCurrentContext', context),
                  result('aclrtSynchronizeDevice'))
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
        print(message())
    """
    assert run(source, "this thread has no current context") == "107002 0 0\nNone"


def test_a_forked_child_is_refused():
    source = """
        start()
        if os.fork() == 0:
            os._exit(result('aclrtSynchronizeDevice') == 507899)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run(source, "forked") == "1"


@pytest.mark.parametrize(
    ("mistake", "status", "words"),
    [
        ("call('aclFinalize'); allocate(1)", 100001, "aclInit has not been called"),
        ("call('aclrtResetDevice', 0); allocate(1)", 107002, "no current context"),
        ("call('aclrtResetDevice', 1)", 107002, "more often than it was set"),
        ("start(2)", 107001, "no device 2"),
        ("start(1); wait(a)", 107003, "the stream is of device 0"),
        ("start(1); peek(x)", 107000, "src is on device 0"),
        ("start(1); call('aclrtRecordEvent', event, None)", 107003, "the event is of device 0"),
        ("call('aclrtDestroyStream', a); wait(a)", 107003, "not a live stream"),
        ("allocate(0)", 100000, "the size is zero"),
        ("call('aclrtFree', None)", 100000, "null"),
        ("call('aclrtFree', x); call('aclrtFree', x)", 107000, "not the start of a live"),
        ("call('aclrtFreeHost', x)", 107000, "not pinned memory"),
        ("peek(x, 2)", 107000, "overruns its allocation"),
        ("call('aclrtMemcpy', x, 1, y, 1, TO_DEVICE)", 107000, "src is not in pinned memory"),
        ("call('aclrtMemcpy', x, 0, y, 1, ON_DEVICE)", 107000, "destMax 0"),
        ("call('aclrtMemcpy', x, 1, x, 1, ON_DEVICE)", 107000, "overlap"),
        ("call('aclrtMemcpyAsync', b'1', 1, b'2', 1, TO_HOST_FROM_HOST, a)", 207000, "the host"),
        ("fill(a); call('aclrtFree', x); wait(a)", 507015, "has been freed"),
        (
            "call('aclrtStreamWaitEvent', a, get('aclrtCreateEventExWithFlag', FOR_TIMING))",
            207000,
            "without ACL_EVENT_SYNC",
        ),
        (
            "call('aclrtRecordEvent', event, a); get('aclrtEventElapsedTime', event, event)",
            107006,
            "not been recorded and waited for",
        ),
    ],
)
def test_misuse_of_the_runtime_is_refused(mistake, status, words):
    said = refusal(STREAMS, mistake)
    assert said.startswith(str(status))
    assert words in said


def test_a_busy_stream_is_not_destroyed_in_silence():
    source = f"{STREAMS}fill(a); call('aclrtDestroyStream', a); print(peek(x)[0])"
    assert run(source, "not synchronised first") == "7"


LAUNCH = "call('aclnnNeg', workspace, size, executor, None)"
SYNCHRONISE = "call('aclrtSynchronizeDevice')"


@pytest.mark.parametrize(
    ("mistake", "status", "words"),
    [
        (f"{LAUNCH}; {LAUNCH}", 161002, "used up"),
        ("call('aclnnExp', workspace, size, executor, None)", 161002, "from aclnnNeg"),
        ("call('aclDestroyAclOpExecutor', executor)", 161002, "not made repeatable"),
        (f"start(1); {LAUNCH}", 361001, "another context"),
        ("call('aclrtResetDevice', 0); plan(*negate)", 361001, "no current context"),
        (f"size -= 1; {LAUNCH}", 161002, "has 31 bytes, but needs 32"),
        (f"workspace = None; {LAUNCH}", 161001, "the workspace is null"),
        (f"workspace = y; {LAUNCH}", 161002, "the workspace overlaps out"),
        (f"workspace = allocate(31); {LAUNCH}", 161002, "overruns its allocation"),
        (
            f"{LAUNCH}; call('aclrtFree', workspace); {SYNCHRONISE}",
            507015,
            "workspace is in memory",
        ),
        (f"{LAUNCH}; call('aclrtFree', x); {SYNCHRONISE}", 507015, "self is in memory that has"),
        (f"call('aclDestroyTensor', negate[1]); {LAUNCH}", 161002, "between the two phases"),
        ("plan('Neg', None, negate[2])", 161001, "self is null"),
        ("tensor(x, [2], [-1], offset=1)", None, "stride is [-1]"),
        ("tensor(x, [2], offset=-1)", None, "offset is -1"),
        ("tensor(x + 4, [2])", None, "aligned to 32"),
        ("tensor(x, [2], [2])", None, "element 2 of a storage of 2"),
        ("launch('Neg', tensor(x + 32, [8]), negate[2])", 161002, "multiple of 64"),
        ("launch('Neg', tensor(x, [8], stored=17), negate[2])", 161002, "overruns"),
        ("launch('Neg', tensor(get('aclrtMallocHost', 32), [8]), negate[2])", 161002, "device"),
        (
            "z = allocate(256); launch('Neg', tensor(z, [9]), tensor(z + 64, [9]))",
            161002,
            "out lies in the padding of self",
        ),
        (
            "members = create('aclCreateTensorList', integers(negate[1:]), 2); "
            "call('aclDestroyTensorList', members); call('aclDestroyTensor', negate[1])",
            161002,
            "is destroyed",
        ),
    ],
)
def test_misuse_of_aclnn_is_refused(mistake, status, words):
    said = refusal(OPS, mistake)
    assert said.startswith(str(status))
    assert words in said


def test_blocks_with_their_padding_may_be_neighbours():
    source = f"z = allocate(256); launch('Neg', tensor(z, [8]), tensor(z + 64, [8])); {SYNCHRONISE}"
    assert run(OPS + source) == ""


def test_the_workspace_is_scribbled_on():
    source = f"workspace = upload(bytes(size)); {LAUNCH}; {SYNCHRONISE}; print(peek(workspace)[0])"
    assert run(OPS + source) == "255"


def test_a_repeatable_executor_lasts_until_it_is_destroyed():
    source = f"""
call('aclSetAclOpExecutorRepeatable', executor); {LAUNCH}; {LAUNCH}
print(live('executors'), result('aclDestroyAclOpExecutor', executor), live('executors'))
"""
    assert run(OPS + source) == "1 0 0"


def test_chosen_calls_fail():
    source = """
        start()
        attempt = lambda: result('aclrtMalloc', ctypes.byref(ctypes.c_int64()), 8, 0)
        print(attempt(), attempt(), attempt(), end=' ')
        result('standin_fail', 'aclrtMalloc', 2, 42)
        print(attempt(), attempt(), result('standin_calls', 'aclrtMalloc'), live('allocations'))
    """
    assert run(source, fail="aclrtMalloc:2,aclrtMalloc:3:507899") == "0 207001 507899 0 42 5 2"


def test_a_launch_that_fails_uses_its_executor_up():
    source = "print(result('aclnnNeg', workspace, size, executor, None), live('executors'))"
    assert run(OPS + source, fail="aclnnNeg:1") == "561000 0"


@pytest.mark.parametrize(
    ("arm", "options"),
    [("", {"fault": "aclnnNeg:1"}), ("result('standin_fault', 'aclnnNeg', 1)", {})],
)
def test_a_kernel_fault_comes_late_and_stays_until_a_reset(arm, options):
    source = f"""{arm}
{LAUNCH}
print(result('aclrtSynchronizeStream', None), message())
print(result('aclrtSynchronizeDevice'), peek(y, 4))
call('aclrtResetDevice', 0), start(), {SYNCHRONISE}
"""
    said = run(OPS + source, **options)
    assert said.startswith("507015 EZ9999: aclrtSynchronizeStream: the task of aclnnNeg faulted")
    assert said.endswith(f"507015 {bytes(4)}")


@pytest.mark.parametrize(
    ("ending", "leaks", "reported"),
    [
        ("", "descriptors", ["the process ends without aclFinalize"]),
        ("call('aclFinalize')", "descriptors", []),
        ("call('aclFinalize')", "all", ["leaked allocations: 3"]),
    ],
)
def test_leaks_are_reported_at_exit(ending, leaks, reported):
    lines = {*reported, "leaked tensors: 2", "leaked executors: 1"}
    said = finish(OPS + ending, leaks=leaks).stderr
    assert set(said.splitlines()) == {f"emulated CANN: {line}" for line in lines}
