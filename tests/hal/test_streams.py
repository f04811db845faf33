import threading

import pytest

import tenplug as tp
from tenplug import hal


def test_work_on_a_stream_can_be_ordered_awaited_and_timed():
    x, stream = tp.ones(1024), hal.Stream(priority=-1)
    start, end = hal.Event(enable_timing=True), hal.Event(enable_timing=True, blocking=True)
    stream.wait_stream(hal.current_stream())
    with hal.StreamCtx(stream):
        start.record()
        total = x.sum()
    assert stream.record_event(end) is end
    del x
    tp.full(1024, 7.0)
    end.wait()
    assert total.item() == 1024
    assert start.elapsed_time(end) >= 0
    assert end.query()
    assert stream.query()


def test_nothing_runs_on_a_deferred_stream_until_it_is_awaited():
    with tp.device("deferred:1"):
        stream = hal.Stream()
        with stream:
            x = tp.ones(3)
        event = stream.record_event()
        assert (stream.device, stream.query(), event.query()) == (x.device, False, False)
        del stream
        hal.synchronize()
        assert (event.query(), x.tolist()) == (True, [1, 1, 1])


def test_an_error_surfaces_once_by_the_next_synchronisation():
    stream = hal.Stream()
    with pytest.raises(IndexError, match="index 5"), stream:
        tp.ones(3)[tp.asarray([5])]
        hal.synchronize()
    with stream:
        assert tp.ones(3).sum().item() == 3


def test_stream_scopes_nest_survive_errors_and_stay_in_their_thread():
    default, outer, inner, seen = hal.default_stream(), hal.Stream(), hal.Stream(), []

    def elsewhere():
        seen.append(hal.current_stream())
        hal.set_cur_stream(inner)
        seen.append(hal.current_stream())

    with hal.StreamCtx(outer), hal.StreamCtx(None):
        with pytest.raises(ZeroDivisionError), hal.StreamCtx(inner):
            raise ZeroDivisionError
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        seen.append(hal.current_stream())
    assert [*seen, hal.current_stream()] == [default, inner, outer, default]


def test_a_stream_set_inside_another_scope_outlives_it():
    stream = hal.Stream()
    with tp.no_grad():
        hal.set_cur_stream(stream)
    current = hal.current_stream()
    hal.set_cur_stream(hal.default_stream())
    assert current is stream is not hal.current_stream()


def test_misused_events_and_streams_are_explained():
    timed, untimed = hal.Event(enable_timing=True), hal.Event()
    assert untimed.query()
    with pytest.raises(RuntimeError, match="recorded first"):
        timed.elapsed_time(timed)
    with pytest.raises(RuntimeError, match="enable_timing"):
        timed.elapsed_time(untimed)
    for wrong in (
        lambda: hal.Stream("high"),
        lambda: hal.StreamCtx(1),
        lambda: hal.Stream().wait_event(None),
        lambda: hal.set_cur_stream(timed),
    ):
        with pytest.raises(TypeError, match="expected"):
            wrong()


def test_the_error_of_a_dropped_stream_is_not_lost():
    with tp.device("deferred:1"):
        stream = hal.Stream()
        with stream:
            tp.ones(3)[tp.asarray([5])]
        hal.default_stream().wait_stream(stream)
        hal.default_stream().synchronize()
        del stream
        hal.Stream()
        with pytest.raises(IndexError, match="index 5"):
            hal.synchronize()


def test_a_scope_restores_only_its_own_devices_stream():
    other = hal.Stream(device_target="bare")
    with hal.Stream():
        hal.set_cur_stream(other)
    current = hal.current_stream(), hal.current_stream("bare")
    hal.set_cur_stream(hal.default_stream("bare"))
    assert current == (hal.default_stream(), other)
