"""Tensors over memory that the allocator does not own."""

import weakref

import numpy as np
import pytest

import tenplug as tp
from tenplug import hal
from tenplug.tensor import host
from tenplug_cpu._hal import CpuHal


def borrowed(array):
    return host.borrow(array, getattr(tp, array.dtype.name), tp.device())


def test_writes_show_on_both_sides_at_any_alignment():
    for start in range(5):
        array = np.arange(40, dtype=np.float32)
        x = borrowed(array[start:][::-1])
        x *= 2
        array[-1] = 100
        assert array[:-1].tolist() == [*range(start), *range(2 * start, 78, 2)]
        assert x[0].item() == 100


@pytest.mark.usefixtures("no_collector")
def test_the_owner_lives_as_long_as_any_view_and_no_longer():
    array = np.arange(10.0)
    owner, before = weakref.ref(array), hal.memory_allocated()
    tail = borrowed(array)[7:]
    del array
    assert owner() is not None and hal.memory_allocated() == before
    assert tail.tolist() == [7, 8, 9]
    del tail
    assert owner() is None


def test_the_owner_outlives_queued_work():
    array, slow = np.ones(1024, np.float32), tp.ones((400, 400))
    x = borrowed(array)
    with hal.Stream():
        for _ in range(10):
            slow @ slow
        total = tp.sum(x)
    del x
    array[:] = 7
    assert total.item() == 1024


def test_memory_that_cannot_be_written_is_refused():
    with pytest.raises(BufferError, match="not writable"):
        CpuHal.borrow(None, memoryview(b"constant"))
