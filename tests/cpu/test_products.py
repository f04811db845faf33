import itertools

import ml_dtypes
import numpy as np
import pytest
from cpu.operands import LAYOUTS, laid_out, normal, whole
from numpy.testing import assert_array_equal

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import hal

FLOATS = ["float32", "float64"]
HALVES = [np.float16, ml_dtypes.bfloat16]


def assert_rounded(tensor, exact):
    actual = tensor.numpy()
    assert_array_equal(actual.astype(float), exact.astype(actual.dtype).astype(float))


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_size_of_register_tile(dtype):
    for rows, columns in itertools.product(range(1, 15), range(1, 67)):
        a, b = whole(rows, 5, dtype=dtype), whole(5, columns, dtype=dtype)
        assert_array_equal((tp.asarray(a) @ tp.asarray(b)).numpy(), a @ b)


@pytest.mark.parametrize("dtype", [*FLOATS, *HALVES])
@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        pytest.param(1, 1, 1, id="one element"),
        pytest.param(1, 5000, 1, id="dot product"),
        pytest.param(131, 1025, 1, id="one column"),
        pytest.param(6, 37, 131, id="most rows for dot products"),
        pytest.param(7, 37, 131, id="too many for them"),
        pytest.param(12, 50, 300, id="most rows for a sweep"),
        pytest.param(13, 50, 300, id="too many for it"),
        pytest.param(1, 2100, 700, id="sweep in parts"),
        pytest.param(5, 403, 4200, id="sweep of several pieces"),
        pytest.param(14, 135, 1030, id="shallow blocks of a wide matrix"),
        pytest.param(301, 270, 37, id="bands of rows"),
        pytest.param(70, 270, 900, id="a packed band serves several blocks"),
        pytest.param(97, 1024, 70, id="one depth block"),
        pytest.param(49, 1025, 150, id="two depth blocks"),
        pytest.param(70, 2049, 33, id="depth in parts"),
        pytest.param(3, 70_000, 17, id="most parts"),
        pytest.param(50, 300, 1100, id="several column blocks"),
        pytest.param(1000, 3, 2, id="tall"),
    ],
)
def test_each_blocking_in_each_layout(rows, depth, columns, dtype):
    a, b = whole(rows, depth, dtype=dtype), whole(depth, columns, dtype=dtype, seed=1)
    bias = whole(columns, dtype=dtype)
    exact = a.astype(float) @ b.astype(float)
    for left, right in itertools.product(LAYOUTS, repeat=2):
        x, y = laid_out(a, left), laid_out(b, right)
        assert_rounded(x @ y, exact)
        assert_rounded(F.linear(x, y.mT, tp.asarray(bias)), exact + bias.astype(float))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint16", "int64"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 3, 7, 20), (2, 3, 20, 9)),
        ((2, 3, 7, 20), (2, 1, 20, 9)),
        ((1, 7, 20), (4, 20, 1)),
        ((4, 7, 20), (1, 20, 1)),
        ((3, 5, 2100), (3, 2100, 4)),
        ((70_000, 1, 2), (70_000, 2, 2)),
    ],
)
def test_batches(left, right, layout, dtype):
    a, b = whole(*left, dtype=dtype), whole(*right, dtype=dtype, seed=1)
    assert_array_equal((laid_out(a, layout) @ laid_out(b, layout)).numpy(), a @ b)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_a_packed_band_is_not_taken_for_another(threads):
    a, b = whole(2, 1030, 260), whole(2, 260, 530, seed=1)
    tp.set_num_threads(threads)
    transposed = tp.asarray(a.swapaxes(1, 2).copy()).mT
    assert_array_equal((transposed @ tp.asarray(b)).numpy(), a @ b)


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_a_long_depth_does_not_stall(layout):
    depth = 2**24 + 2**20
    ones = tp.broadcast_to(tp.ones((1, 1)), (1, depth))
    assert (ones @ laid_out(np.ones((depth, 2), "float32"), layout)).tolist() == [[depth, depth]]


def test_an_infinity_stays_in_its_own_row_and_column():
    a, b = np.abs(normal(20, 19)), np.abs(normal(19, 21))
    a[3, 18] = b[18, 20] = np.inf
    for layout in LAYOUTS:
        product = (laid_out(a, layout) @ laid_out(b, layout)).numpy()
        assert np.isposinf(product[3]).all() and np.isposinf(product[:, 20]).all()
        assert np.isfinite(product).sum() == 19 * 20


@pytest.mark.parametrize("half", HALVES)
def test_every_half_precision_weight_is_read_exactly(half):
    every = np.arange(2**16, dtype=np.uint16).view(half)[None]
    with np.errstate(invalid="ignore"):
        for rows in (1, 13):
            product = tp.asarray(np.ones((rows, 1), half)) @ tp.asarray(every)
            assert_rounded(product[-1:], every.astype(float))


@pytest.mark.parametrize("dtype", [tp.float32, tp.float16, tp.bfloat16])
@pytest.mark.usefixtures("no_collector")
def test_a_few_rows_meet_a_weight_without_a_copy_of_it(dtype):
    weight, x = tp.ones((2048, 2048), dtype=dtype), tp.ones((3, 2048), dtype=dtype)
    hal.reset_peak_memory_stats()
    before = hal.memory_allocated()
    for product in (F.linear(x, weight), x @ weight, weight @ x[0]):
        assert (product == 2048).all()
    assert hal.max_memory_allocated() - before < weight.size // 16
