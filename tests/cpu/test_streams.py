import numpy as np
import pytest

import tenplug as tp
from tenplug import hal


def delay(products=20):
    """Give the current stream much more to do than the host needs to queue a few ops."""
    x = tp.ones((400, 400))
    for _ in range(products):
        x @ x


def test_a_created_stream_is_asynchronous():
    stream, seen_busy = hal.Stream(), False
    for _ in range(20):
        with stream:
            delay()
        if seen_busy := not stream.query():
            break
    stream.synchronize()
    assert seen_busy and stream.query()


def test_memory_in_use_on_a_stream_is_not_reused():
    x = tp.ones((1024,))
    with hal.Stream():
        delay()
        total = tp.sum(x)
    del x
    sevens = [tp.full((1024,), 7.0) for _ in range(8)]
    assert (total.item(), sevens[0][0].item()) == (1024, 7)


def test_inline_work_waits_for_queued_work_on_its_operands():
    x = tp.ones((8,))
    with hal.Stream():
        delay()
        doubled = x * 2
    x += 10
    assert (doubled + x).tolist() == [13] * 8


def test_an_upload_takes_the_values_at_the_call():
    array = np.ones(1000, np.float32)
    with hal.Stream():
        delay()
        x = tp.asarray(array, copy=True)
        array[:] = 5
        assert tp.sum(x).item() == 1000


def test_an_event_orders_two_streams():
    first, second = hal.Stream(), hal.Stream()
    x = tp.zeros((8,))
    with first:
        delay()
        x += 1
    second.wait_stream(first)
    with second:
        assert (x * 3).tolist() == [3] * 8


def test_the_default_stream_waits_for_an_event_on_the_host():
    with hal.Stream() as stream:
        start, end = hal.Event(enable_timing=True), hal.Event(enable_timing=True)
        start.record()
        delay()
        end.record()
    hal.default_stream().wait_event(end)
    assert end.query() and stream.query()
    assert start.elapsed_time(end) > 0


@pytest.mark.parametrize(
    "wait",
    [
        lambda stream, result: stream.synchronize(),
        lambda stream, result: stream.record_event().synchronize(),
        lambda stream, result: hal.synchronize(),
        lambda stream, result: result.numpy(),
        lambda stream, result: result.tolist(),
        lambda stream, result: result + 1,
    ],
)
def test_an_error_surfaces_once_at_the_next_wait(wait):
    table, index = tp.ones((10, 2)), tp.asarray([10])
    with hal.Stream() as stream:
        result = table[index]
    with pytest.raises(IndexError, match="index 10 is out of range for size 10"):
        wait(stream, result)
    with stream:
        assert tp.sum(table).item() == 20


def test_an_event_does_not_report_a_later_error():
    table, index = tp.ones((10, 2)), tp.asarray([10])
    with hal.Stream() as stream:
        delay()
        before = stream.record_event()
        table[index]
    hal.default_stream().wait_stream(stream)
    before.synchronize()
    with pytest.raises(IndexError):
        stream.synchronize()


def test_an_error_follows_its_result_to_another_stream_and_no_other_tensor():
    table, index, second = tp.ones((10, 2)), tp.asarray([10]), hal.Stream()
    with hal.Stream() as first:
        good, bad = table + 1, table[index]
    second.wait_stream(first)
    with second:
        table += bad
    hal.default_stream().wait_stream(second)
    assert good.sum().item() == 40
    with pytest.raises(IndexError, match="index 10"):
        second.synchronize()
    first.synchronize()
    assert table.sum().item() == 20


def test_a_later_error_outlives_the_report_of_an_earlier_one():
    table, indices = tp.ones((10, 2)), tp.asarray([10, 11])
    with hal.Stream() as stream:
        table[indices[:1]]
        between = stream.record_event()
        table[indices[1:]]
    hal.default_stream().wait_stream(stream)
    with pytest.raises(IndexError, match="index 10"):
        between.synchronize()
    with pytest.raises(IndexError, match="index 11"):
        stream.synchronize()


def test_an_error_does_not_follow_its_memory_to_a_new_tensor():
    table, index = tp.ones((10, 2)), tp.asarray([10])
    with hal.Stream() as stream:
        table[index]
    hal.default_stream().wait_stream(stream)
    assert (table[0] + 1).tolist() == [2, 2]
    with pytest.raises(IndexError):
        stream.synchronize()


def test_more_work_than_a_queue_holds():
    x = tp.zeros(())
    with hal.Stream():
        delay()
        for _ in range(3000):
            x += 1
    assert x.item() == 3000


def test_ctrl_c_interrupts_a_wait(python):
    script = """
        x = tp.ones((1500, 1500))
        with hal.Stream() as stream:
            for _ in range(1000):
                x **= x
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            stream.synchronize()
        except KeyboardInterrupt:
            print(stream.query(), tp.sum(tp.ones((3,))).item())
    """
    assert python(script) == "False 3.0"


def test_a_stream_survives_fork(python):
    script = """
        x = tp.ones((300, 300))
        with hal.Stream():
            products = [x @ x for _ in range(20)]
            child = os.fork()
            total = tp.sum(products[-1]).item()
        if not child:
            os._exit(total != 300**3)
        print(total, os.waitpid(child, 0)[1])
    """
    assert python(script) == "27000000.0 0"
