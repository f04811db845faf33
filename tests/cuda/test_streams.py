"""Work on several streams. The stand-in runs work as late as it may, or else as early."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import tenplug as tp
from tenplug import hal


@pytest.mark.parametrize("schedule", ["", "others_first"])
def test_memory_is_reused_only_in_order(playing, schedule):
    script = """
        side = hal.Stream()

        # Dropped while another stream still has to read it.
        x = tp.ones(1024)
        side.wait_stream(hal.current_stream())
        with hal.StreamCtx(side):
            total = x.sum()
        del x
        sevens = tp.full((1024,), 7.0)
        print(sevens.sum().item(), total.item())

        # Fresh, but with work of its last owner still queued, and first written by another stream.
        total = tp.ones(512).sum()
        fresh = tp.empty(512)
        with hal.StreamCtx(side):
            fresh.fill_(3)
        side.synchronize()
        print(total.item(), fresh.sum().item())
    """
    options = {"schedule": schedule} if schedule else {}
    assert playing(script, **options).splitlines() == ["7168.0 1024.0", "512.0 1536.0"]


def test_memory_comes_back_from_a_stream_that_nobody_waits_for(playing):
    script = """
        side = hal.Stream()
        for _ in range(200):
            x = tp.empty(1 << 16)
            with hal.StreamCtx(side):
                x[:1].fill_(1)
        print(hal.memory_reserved() // x.nbytes < 20)
    """
    assert playing(script) == "True"


def test_dropped_streams_are_used_again(playing):
    script = """
        for priority in [0, -1, -100, 100] * 25:
            with hal.StreamCtx(hal.Stream(priority=priority)):
                tp.ones(2).tolist()
        print(driver().standin_live(b"streams") <= 4)
    """
    assert playing(script) == "True"


def test_a_read_waits_for_the_stream_that_wrote():
    with hal.StreamCtx(hal.Stream()):
        x = tp.full((5000,), 2.0)
    assert x.numpy().sum() == 10000


def bad_lookup():
    return tp.nn.functional.embedding(tp.asarray([1, 10]), tp.ones((10, 4)))


def test_a_bad_index_is_raised_once_and_by_its_own_stream():
    side = hal.Stream()
    with hal.StreamCtx(side):
        bad_lookup()
    assert tp.ones(3).sum().item() == 3
    with pytest.raises(IndexError, match="embedding: index 10 is out of range for size 10"):
        side.synchronize()
    hal.synchronize()


@pytest.mark.parametrize("wait", ["event", "stream", "read"])
def test_a_bad_index_reaches_whoever_waits_for_it(wait):
    side = hal.Stream()
    with hal.StreamCtx(side):
        rows = bad_lookup()
    with pytest.raises(IndexError, match="embedding"):
        if wait == "event":
            side.record_event().synchronize()
        elif wait == "stream":
            hal.current_stream().wait_stream(side)
            tp.ones(1).item()
        else:
            rows.numpy()
    hal.synchronize()


def test_threads_share_the_device_each_on_its_own_stream():
    def work(number):
        with hal.StreamCtx(hal.Stream()):
            return [(tp.asarray([float(number)] * 300) + i).sum().item() for i in range(20)]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, range(4)))
    assert found == [[300 * (number + i) for i in range(20)] for number in range(4)]
