"""The stand-in captures a stream into a graph, and holds a capture to the documented rules."""

import pytest
from tests.cuda.standin.child import run

CAPTURING = """
start()
add = kernel('__global__ void k(int* x, long step) { *x += step; }')
x, outside, inside = upload('i', [0]), get('cuEventCreate', 0), get('cuEventCreate', 0)
a, b = get('cuStreamCreate', NON_BLOCKING), get('cuStreamCreate', NON_BLOCKING)
call('cuEventRecord', outside, b), call('cuCtxSynchronize')
RELAXED, graph = 2, c_void_p()
call('cuStreamBeginCapture', a, RELAXED)
launch(add, x, 1, stream=a), call('cuEventRecord', inside, a), launch(add, x, 10, stream=a)
"""
INSTANTIATED = """
call('cuStreamEndCapture', a, byref(graph))
executable = get('cuGraphInstantiateWithFlags', graph, 0)
call('cuGraphDestroy', graph)
"""


def test_captured_work_runs_only_when_launched_and_as_often():
    source = """
print(status('cuCtxSynchronize'), download('i', x))
call('cuGraphLaunch', executable, b), call('cuGraphLaunch', executable, LEGACY)
print(driver.standin_live(b'graphs'), driver.standin_live(b'graph_execs'))
call('cuGraphExecDestroy', executable)
print(download('i', x, stream=a), download('i', x), driver.standin_live(b'graph_execs'))
"""
    assert run(CAPTURING + INSTANTIATED + source) == "SUCCESS [0]\n0 1\n[0] [22] 0"


def test_a_graph_does_not_keep_its_memory_alive():
    source = """
call('cuMemFree', x), call('cuGraphLaunch', executable, a)
print(status('cuCtxSynchronize'))
"""
    assert run(CAPTURING + INSTANTIATED + source, "4 freed bytes") == "ILLEGAL_ADDRESS"


def test_a_relaxed_capture_allows_allocation_and_other_streams():
    source = """
get('cuMemAlloc', 1), call('cuEventQuery', outside), launch(add, x, 5)
print(download('i', x), status('cuStreamEndCapture', a, byref(graph)))
"""
    assert run(CAPTURING + source) == "[5] SUCCESS"


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        ("'cuStreamSynchronize', a", "STREAM_CAPTURE_UNSUPPORTED"),
        ("'cuStreamQuery', a", "STREAM_CAPTURE_UNSUPPORTED"),
        ("'cuCtxSynchronize'", "STREAM_CAPTURE_UNSUPPORTED"),
        ("'cuMemcpyHtoDAsync', x, b'abcd', 4, a", "STREAM_CAPTURE_UNSUPPORTED"),
        ("'cuStreamWaitEvent', b, inside, 0", "STREAM_CAPTURE_UNSUPPORTED"),
        ("'cuStreamWaitEvent', a, outside, 0", "STREAM_CAPTURE_ISOLATION"),
        ("'cuEventQuery', inside", "CAPTURED_EVENT"),
    ],
)
def test_breaking_a_rule_invalidates_the_capture_but_not_the_stream(misuse, error):
    source = f"""
print(status({misuse}), launch(add, x, 1, stream=a))
print(status('cuStreamEndCapture', a, byref(graph)), graph.value)
print(launch(add, x, 3, stream=a), download('i', x, stream=a))
"""
    invalid = "STREAM_CAPTURE_INVALIDATED"
    assert run(CAPTURING + source, "emulated") == f"{error} {invalid}\n{invalid} None\nSUCCESS [3]"


def test_the_legacy_stream_is_neither_captured_nor_usable_beside_a_blocking_capture():
    source = """
print(status('cuStreamBeginCapture', 0, RELAXED))
call('cuStreamBeginCapture', get('cuStreamCreate', 0), RELAXED)
print(launch(add, x, 1))
"""
    said = run(CAPTURING + source, "legacy").split()
    assert said == ["STREAM_CAPTURE_UNSUPPORTED", "STREAM_CAPTURE_IMPLICIT"]
