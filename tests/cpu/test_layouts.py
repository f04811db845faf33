"""The drivers of elementwise ops, reductions and indexing, at sizes round their tiles."""

import itertools

import numpy as np
import pytest
from cpu.operands import LAYOUTS, laid_out, normal, whole
from numpy.testing import assert_allclose, assert_array_equal

import tenplug as tp

WIDTHS = ["int8", "int16", "float32", "float64"]
SHAPES = [
    (1, 2049),
    (3, 3),
    (700, 3),
    (3, 700),
    (33, 65),
    (5, 6),
    (9, 511),
    (9, 512),
    (2, 3, 131, 130),
]


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("shape", SHAPES)
def test_elementwise_ops_in_every_mix_of_layouts(shape, dtype):
    a, b = whole(*shape, dtype=dtype), whole(*shape, dtype=dtype, seed=1)
    for left, right in itertools.product(LAYOUTS, repeat=2):
        x, y = laid_out(a, left), laid_out(b, right)
        assert_array_equal((x - y).numpy(), a - b)
        assert_array_equal(tp.where(x < y, x, 7).numpy(), np.where(a < b, a, 7))
        assert_array_equal((x * y[..., :1] + y[..., :1, :]).numpy(), a * b[..., :1] + b[..., :1, :])
        x += y
        assert_array_equal(x.numpy(), a + b)
        x[...] = y
        assert_array_equal(x.numpy(), b)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float64"])
@pytest.mark.parametrize("count", [2, 15, 16])
def test_joining_up_to_and_beyond_the_arguments_of_one_launch(count, dtype):
    for axis in (0, 1):
        arrays = [whole(1 + i % 3, 40, dtype=dtype, seed=i).swapaxes(0, axis) for i in range(count)]
        tensors = [laid_out(x, how) for x, how in zip(arrays, itertools.cycle(LAYOUTS))]
        assert_array_equal(tp.concat(tensors, axis=axis).numpy(), np.concatenate(arrays, axis))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_tail_writes_nothing_past_its_end(dtype):
    for length in range(1, 35):
        memory = tp.asarray(np.zeros(64, dtype))
        window = memory[1 : 1 + length]
        window += 1
        assert memory.tolist() == [0] + [1] * length + [0] * (63 - length)


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "shape", [(70_001,), (600, 31), (600, 32), (40_000, 3), (9, 513), (5, 4, 33, 130), (3, 1, 9000)]
)
def test_reductions_over_every_set_of_axes(shape, layout, dtype):
    array = whole(*shape, dtype=dtype) * whole(*shape, dtype=dtype, seed=1)
    array.flat[array.size // 3], array.flat[-1] = 100, -100
    x = laid_out(array, layout)
    for count in range(1, len(shape) + 1):
        for axes in itertools.combinations(range(len(shape)), count):
            for name in ("sum", "max", "min"):
                assert_array_equal(
                    getattr(tp, name)(x, axis=axes).numpy(), getattr(array, name)(axes)
                )
    for axis in range(len(shape)):
        assert_array_equal(tp.argmax(x, axis=axis).numpy(), array.argmax(axis))
        assert_array_equal(tp.argmin(x, axis=axis).numpy(), array.argmin(axis))
        assert_array_equal(tp.cumulative_sum(x, axis=axis).numpy(), array.cumsum(axis))
        assert_array_equal(tp.argsort(x, axis=axis).numpy(), array.argsort(axis, kind="stable"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [3, 4, 7, 16, 67, 128, 256, 257, 512, 513, 1024, 1025])
def test_the_sum_of_a_row_does_not_depend_on_its_neighbours(length, dtype):
    array = normal(37, length + 2, dtype=dtype)[:, 1:-1]
    x = tp.asarray(np.pad(array, ((0, 0), (1, 1)), constant_values=np.nan))[:, 1:-1]
    sums = tp.sum(x, axis=1).numpy()
    assert_allclose(sums, array.sum(1, np.float64), atol=length * np.finfo(dtype).eps)
    assert_array_equal(tp.sum(x[5:], axis=1).numpy(), sums[5:])


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("rows", [6, 16, 17, 64, 65, 150])
@pytest.mark.parametrize("columns", [7, 64, 80, 81, 300])
def test_a_transposed_copy_fills_its_target_and_nothing_else(rows, columns, dtype):
    array = np.arange(2 * rows * columns, dtype=dtype).reshape(2, columns, rows)
    x = tp.asarray(array).mT
    assert_array_equal(x.contiguous().numpy(), array.swapaxes(1, 2))
    frame = tp.asarray(np.full((2, rows + 2, columns + 2), -1, dtype))
    frame[:, 1:-1, 1:-1] = x
    framed = np.pad(array.swapaxes(1, 2), ((0, 0), (1, 1), (1, 1)), constant_values=-1)
    assert_array_equal(frame.numpy(), framed)


@pytest.mark.parametrize("length", [4, 9, 31, 32, 129, 513, 1100])
def test_a_nan_is_found_at_every_position(length):
    array = normal(length, length)
    np.fill_diagonal(array, np.nan)
    x = tp.asarray(array)
    for axis in (0, 1):
        assert np.isnan(tp.max(x, axis=axis).numpy()).all()
        assert np.isnan(tp.min(x, axis=axis).numpy()).all()
        assert tp.argmax(x, axis=axis).tolist() == list(range(length))
        assert tp.argmin(x, axis=axis).tolist() == list(range(length))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float32", "float64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_running_products_partial_sorts_and_searches(layout, dtype):
    array = whole(40, 300, dtype=dtype)
    x, factors = laid_out(array, layout), np.where(array[:12] == 0, 1, array[:12])
    for axis, few in ((0, factors), (1, factors[:, :12])):
        products = tp.cumulative_prod(laid_out(few, layout), axis=axis, dtype=x.dtype)
        assert_array_equal(products.numpy(), few.cumprod(axis, dtype=dtype))
        for k in (1, 9, 10, 40):
            smallest = array.argsort(axis, kind="stable").take(range(k), axis)
            assert_array_equal(tp.topk(x, k, axis, largest=False)[1].numpy(), smallest)
    if x.dtype.floating:
        array[0, :4] = np.nan, np.nan, -np.inf, -0.0
    table, x = np.sort(array[0]), laid_out(array, layout)
    for side in ("left", "right"):
        found = tp.searchsorted(laid_out(table, "reversed"), x, side=side)
        assert_array_equal(found.numpy(), table.searchsorted(array, side))


def test_long_sums_do_not_stall_along_either_axis():
    count = 2**24 + 2**20
    assert tp.sum(tp.ones((count, 2)), axis=0).tolist() == [count, count]
    assert tp.sum(tp.ones((2, count)), axis=1).tolist() == [count, count]


def test_positions_beyond_32_bits():
    x = tp.zeros((2**31 + 8,), dtype=tp.uint8)
    x[-1] = 1
    assert tp.sum(x).item() == 1
    assert tp.argmax(x).item() == 2**31 + 7
    assert x[tp.asarray([2**31 + 7, 7])].tolist() == [1, 0]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(7, 3), (70_000, 2), (5, 4097), (4, 9000)])
def test_gathering_and_its_gradient(shape, layout):
    array = whole(*shape)
    for axis, size in enumerate(shape):
        index = np.random.default_rng(0).integers(-size, size, size + 2)
        key = (slice(None),) * axis
        x = laid_out(array, layout).detach().requires_grad_()
        picked = x[(*key, tp.asarray(index))]
        grad, expected = whole(*picked.shape), np.zeros_like(array)
        picked.backward(laid_out(grad, layout))
        np.add.at(expected, (*key, index), grad)
        assert_array_equal(picked.detach().numpy(), array[(*key, index)])
        assert_array_equal(x.grad.numpy(), expected)


def test_a_write_with_one_bad_index_changes_nothing():
    x = tp.zeros((10,))
    with pytest.raises(IndexError, match="index 10 is out of range for size 10"):
        x[tp.asarray([0, 1, 10])] = 1.0
    assert x.tolist() == [0] * 10
