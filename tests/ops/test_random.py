import pickle
import threading

import numpy as np
import pytest

import tenplug as tp
from tenplug.ops import random as internals


def test_the_stream_is_philox4x32_10():
    # The known answer for a zero counter and key, published with the Random123 library.
    words = tp.random.Generator(0)._draw(internals._BITS, (4,))
    assert words.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def draws(device=None):
    random = tp.random
    values = (
        random.uniform(5, device=device),
        random.randint(-9, 9, 5, device=device),
        random.permutation(9, device=device),
    )
    return [each.tolist() for each in values]


def test_one_seed_reaches_every_device_and_gives_the_same_values():
    draws("deferred:0")
    tp.random.seed(7)
    first = draws()
    for device in {tp.device(name) for name in ("reference", "deferred:0", "deferred:1")} - {
        tp.device()
    }:
        assert draws(device) == first
    assert draws() != first


def test_a_state_resumes_the_stream():
    draws()
    state = tp.random.get_state()
    expected = draws()
    tp.random.set_state(state)
    assert draws() == expected


def test_an_explicit_generator_is_independent_and_can_be_reseeded_and_pickled():
    generator, before = tp.random.Generator(3), tp.random.get_state().tolist()
    first = tp.random.normal(4, generator=generator).tolist()
    twin = pickle.loads(pickle.dumps(generator))
    second = tp.random.normal(4, generator=generator).tolist()
    assert tp.random.normal(4, generator=twin).tolist() == second != first
    assert tp.random.normal(4, generator=generator.manual_seed(3)).tolist() == first
    assert tp.random.get_state().tolist() == before


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16, tp.float32, tp.float64])
def test_distributions_have_their_ranges_and_moments(dtype):
    uniform = tp.random.uniform(100_000, dtype=dtype).double().numpy()
    assert 0 <= uniform.min() < uniform.max() < 1
    assert (uniform.mean(), uniform.var()) == pytest.approx((1 / 2, 1 / 12), abs=6e-3)
    normal = tp.random.normal(100_000, 2, 3, dtype=dtype).double().numpy()
    assert (normal.mean(), normal.std(), np.mean(normal < -1)) == pytest.approx(
        (2, 3, 0.1587), abs=0.03
    )


def test_integers_cover_their_range():
    counts = np.bincount(tp.random.randint(-3, 4, 70_000, dtype=tp.int8).numpy() + 3)
    assert counts == pytest.approx([10_000] * 7, rel=0.05)
    assert sorted(tp.random.permutation(100).tolist()) == list(range(100))


def test_threads_and_streams_never_draw_the_same_values():
    drawn = []

    def draw():
        with tp.hal.Stream(device_target="cpu"):
            drawn.extend(tp.random.randint(0, 2**62, device="cpu").item() for _ in range(50))

    threads = [threading.Thread(target=draw) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(drawn)) == 200


@pytest.mark.parametrize(("seed", "distinct"), [("None", "3"), ("5", "1")])
def test_forked_children_have_their_own_streams_unless_seeded(program, seed, distinct):
    source = f"""
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        tp.use("reference")
        tp.random.seed({seed})
        tp.random.uniform()
        reader, writer = os.pipe()
        for _ in range(2):
            if os.fork() == 0:
                os.write(writer, tp.random.randint(0, 2**62).numpy().tobytes())
                os._exit(0)
            os.wait()
        own = tp.random.randint(0, 2**62).numpy().tobytes()
        print(len({{os.read(reader, 8), os.read(reader, 8), own}}))
    """
    assert program(source) == distinct
