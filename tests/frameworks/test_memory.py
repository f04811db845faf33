"""Strides, writes and untyped bytes, over tensors that have none of them."""

import threading

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug.plugin import PRIMITIVES

pytestmark = pytest.mark.usefixtures("on_device")


def test_every_primitive_has_a_kernel_and_so_have_convolution_and_pooling():
    windows = {"conv2d", "conv2d_backward_input", "conv2d_backward_weight"}
    windows |= {f"{kind}_pool2d{end}" for kind in ("max", "sum") for end in ("", "_backward")}
    assert PRIMITIVES | windows <= tp.device()._backend.kernels.keys()


def test_computing_moves_nothing_through_the_host(monkeypatch):
    x, weight = (tp.ones((2, 2, 6, 6), requires_grad=True) for _ in range(2))

    def step():
        pooled = F.max_pool2d(F.conv2d(x, weight, padding=3).relu(), 2)
        (pooled.flatten(1) @ pooled.flatten(1).T).softmax(1).cumsum(0).sum().backward()

    step()  # This uploads the constants.
    framework = tp.device()._hal._framework
    for name in ("from_host", "to_host"):
        monkeypatch.setattr(framework, name, lambda x, name=name: pytest.fail(name))
    step()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint64", "float32"])
def test_random_views_read_and_write_as_in_numpy(dtype):
    rng = np.random.default_rng(0)
    for _ in range(15):
        shape = rng.integers(1, 5, rng.integers(1, 8)).tolist()
        key = tuple(slice(None, None, int(rng.choice([1, 1, 2, -1]))) for _ in shape)
        order = rng.permutation(len(shape)).tolist()
        expected = rng.integers(0, 2 if dtype == "bool" else 200, shape).astype(dtype)
        base = tp.asarray(expected)
        view, wanted = base[key].permute(order), expected[key].transpose(order)
        np.testing.assert_array_equal(view.clone().numpy(), wanted)

        other = rng.integers(0, 2, [rng.choice([1, size]) for size in wanted.shape]).astype(dtype)
        view *= tp.asarray(other)
        wanted *= other
        np.testing.assert_array_equal(base.numpy(), expected)


def test_more_axes_than_a_framework_takes():
    x = np.arange(2.0**12).reshape((2,) * 12)
    column = x[(slice(None), slice(1)) * 6]
    got = (tp.asarray(x).permute(*range(11, -1, -1)) + tp.asarray(column)).sum((1, 4, 7, 11))
    np.testing.assert_array_equal(got.numpy(), (x.T + column).sum((1, 4, 7, 11)))


def test_a_copy_keeps_its_values_when_either_is_written():
    array = np.arange(6.0)
    x = tp.asarray(array)
    y = x.clone()
    array[:] = -1
    x[1:3] = 7
    y += 1
    assert (x.tolist(), y.tolist()) == ([0, 7, 7, 3, 4, 5], [1, 2, 3, 4, 5, 6])


def test_one_buffer_holds_several_dtypes_at_any_offsets():
    from tenplug_frameworks._array import from_bytes

    hal = tp.device()._hal
    for nbytes in (40, 43):
        buffer, expected = hal.allocate(0, nbytes), bytearray(range(nbytes))
        hal.upload(0, memoryview(expected), buffer)
        for offset, dtype in [(8, tp.float32), (3, tp.int64), (18, tp.int16), (24, tp.float64)]:
            data = bytes(range(100 + offset, 116 + offset))
            buffer.cell.write(offset, from_bytes(hal._framework, data, dtype))
            expected[offset : offset + 16] = data
            read = buffer.cell.read(offset, 16 // dtype.itemsize, dtype).bitcast(tp.int8)
            assert hal._framework.to_host(read.native).tobytes() == data
        for start in (0, 5, 8):
            got = bytearray(nbytes - start)
            hal.download(0, hal.view(buffer, start), memoryview(got))
            assert got == expected[start:]


def test_threads_that_write_parts_of_one_tensor_lose_nothing():
    x = tp.zeros((4, 10, 2), dtype=tp.int64)

    def write(row):
        for column in range(10):
            x[row, column] = 1
            x[row, :, column % 2] += 1

    threads = [threading.Thread(target=write, args=(row,)) for row in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    row = [[1 + (10 - column) // 2, 1 + (11 - column) // 2] for column in range(10)]
    assert x.tolist() == [row] * 4


def test_a_bad_index_is_named_and_nothing_is_written():
    x = tp.arange(10.0)
    with pytest.raises(IndexError, match="index -11 is out of range for size 10"):
        x[tp.asarray([3, -11, 12])] = 0
    assert x.tolist() == list(range(10))


def test_a_lack_of_memory_is_a_memory_error_and_the_device_lives():
    from tenplug_frameworks._array import arange
    from tenplug_frameworks._memory import using

    with pytest.raises(MemoryError):
        tp.empty(2**50)
    framework = tp.device()._hal._framework
    column = arange(framework, 2**23).reshape(-1, 1)
    with pytest.raises(MemoryError), using(framework, "add"):
        column + column.reshape(1, -1)  # More than a process can address.
    assert tp.ones(3).sum().item() == 3
