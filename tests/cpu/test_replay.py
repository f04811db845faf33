from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cpu.graphs import kernels
from cpu.operands import whole
from cpu.test_streams import delay

import tenplug as tp
from tenplug import hal


def test_a_replay_takes_any_number_of_buffers():
    totals = tp.compile(lambda xs: [tp.sum(x) for x in xs])
    results = totals([tp.full((3,), float(i)) for i in range(300)])
    assert [x.item() for x in results] == [3 * i for i in range(300)]
    assert len(kernels(totals)) == 300


def test_threads_replay_one_graph_at_once():
    w = whole(100, 100)
    weight = tp.asarray(w)
    layers = tp.compile(lambda x: (x @ weight + 1) @ weight * 2)

    def check(seed):
        x = whole(150, 100, seed=seed)
        np.testing.assert_array_equal(layers(tp.asarray(x)).numpy(), (x @ w + 1) @ w * 2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(60)))


def test_other_threads_run_during_a_long_replay(python):
    script = """
        import sys
        sys.setswitchinterval(1000)  # So that only a released GIL lets the other thread in.
        cube, x, ticks = tp.compile(lambda x: x @ x @ x), tp.ones((500, 500)), [0]
        def tick():
            while True:
                ticks[0] += 1
                time.sleep(0.0005)
        cube(x)
        threading.Thread(target=tick, daemon=True).start()
        before = ticks[0]
        print(any(cube(x) is None or ticks[0] > before for _ in range(200)))
    """
    assert python(script) == "True"


def test_a_queued_replay_keeps_its_buffers_and_orders_inline_work():
    @tp.compile
    def step(x, total):
        total += tp.sum(x * 2 + 1)

    total = tp.zeros(())
    step(tp.ones((1024,)), total)
    x = tp.ones((1024,))
    with hal.Stream():
        delay()
        step(x, total)
    del x
    sevens = [tp.full((1024,), 7.0) for _ in range(8)]
    assert ((total + 0).item(), sevens[0][0].item()) == (6144, 7)


def test_a_kernels_error_is_raised_as_eager_raises_it():
    table = tp.ones((10, 2))
    look_up = tp.compile(lambda index: table[index] * 2 + 1)
    with pytest.raises(IndexError, match="index 10 is out of range for size 10"):
        look_up(tp.asarray([10]))
    with hal.Stream() as stream:
        look_up(tp.asarray([11]))
    with pytest.raises(IndexError, match="index 11 is out of range for size 10"):
        stream.synchronize()
    with stream:
        assert look_up(tp.asarray([9])).tolist() == [[3, 3]]
