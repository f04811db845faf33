import pytest

import tenplug as tp
from tenplug import hal

MIB = 2**20


@pytest.fixture
def limit(no_collector):
    """Allow so many more bytes than are in use, with the garbage collector off."""
    yield lambda nbytes: hal.set_memory_limit(hal.memory_allocated() + nbytes)
    hal.set_memory_limit(None)


# A batch of 4,096 makes activations of 4 MiB. Forward keeps three, and backward needs more.
@pytest.mark.parametrize(("allowed", "stage"), [(6 * MIB, "forward"), (15 * MIB, "backward")])
def test_a_smaller_batch_runs_after_running_out(limit, allowed, stage):
    layer, reached = tp.nn.Linear(8, 256), []

    def step(batch):
        reached.append("forward")
        loss = layer(tp.ones((batch, 8))).tanh().tanh().sum()
        reached.append("backward")
        loss.backward()

    base = hal.memory_allocated()
    limit(allowed)
    with pytest.raises(
        MemoryError, match=r"cpu is out of memory: cannot allocate 4\.0 MiB.* in use"
    ):
        step(4096)
    assert (reached[-1], layer.weight.grad, hal.memory_allocated()) == (stage, None, base)
    step(64)
    assert layer.weight.grad.shape == (256, 8)


def test_garbage_is_freed_before_giving_up(limit):
    limit(6 * MIB)
    cycle = [tp.ones(MIB)]
    cycle.append(cycle)
    del cycle
    assert tp.ones(MIB).sum().item() == MIB


@pytest.mark.usefixtures("no_collector")
def test_each_peak_can_be_reset_alone():
    def above_now():
        allocated = hal.max_memory_allocated() > hal.memory_allocated()
        return allocated, hal.max_memory_reserved() > hal.memory_reserved()

    resets = {
        hal.reset_max_memory_allocated: (False, True),
        hal.reset_max_memory_reserved: (True, False),
        hal.reset_peak_memory_stats: (False, False),
    }
    for reset, expected in resets.items():
        tp.ones(MIB)
        hal.empty_cache()
        assert above_now() == (True, True)
        reset()
        assert above_now() == expected
