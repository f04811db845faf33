"""Products with an epilogue or a packed weight. Whole numbers make every result exact."""

import numpy as np
import pytest
from cpu.graphs import kernels, packs
from cpu.operands import LAYOUTS, laid_out, normal, whole

import tenplug as tp
import tenplug.nn.functional as F

# Rows, depth and columns for each way to multiply: dot products, a sweep, tiles, ragged panels,
# several blocks of each axis, and a depth that threads share.
SIZES = [
    *[(1, 64, 70), (6, 900, 50), (7, 40, 300), (12, 40, 300), (13, 5, 2), (49, 33, 17)],
    *[(100, 1030, 150), (97, 8, 2100), (20, 2500, 30), (600, 20, 40)],
]


def finish(product, residual, scale):
    """Applied twice, or to a partial sum, this gives another result."""
    return abs(product * scale - 3) + residual


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("op", ["linear", "matmul"])
@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_each_element_goes_through_the_epilogue_once(rows, depth, columns, op, constant):
    x, w, bias = whole(rows, depth), whole(depth, columns, seed=1), whole(columns, seed=2)
    residual, scale = whole(rows, columns, seed=3), whole(columns, seed=4)
    weight = tp.asarray(w.T.copy() if op == "linear" else w)

    @tp.compile
    def layer(x, passed, bias, *rest):
        w = weight if constant else passed
        return finish(F.linear(x, w, bias) if op == "linear" else x @ w + bias, *rest)

    result = layer(tp.asarray(x), weight.clone(), *map(tp.asarray, (bias, residual, scale)))
    assert len(kernels(layer)) == 1
    np.testing.assert_array_equal(result.numpy(), finish(x @ w + bias, residual, scale))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("scale", [(), (50, 1), (3, 1, 1, 70), (2, 50, 70)])
@pytest.mark.parametrize("weights", [(), (2,), (3, 2)])
def test_an_epilogue_takes_batches_and_operands_of_any_layout(layout, scale, weights):
    x, w = whole(3, 2, 50, 9, dtype="float64"), whole(*weights, 9, 70, dtype="float64")
    residual, scale = whole(3, 2, 50, 70, dtype="float64"), whole(*scale, dtype="float64")
    weight = laid_out(w, layout)
    layer = tp.compile(lambda x, *rest: finish(x @ weight, *rest))
    result = layer(tp.asarray(x), laid_out(residual, layout), tp.asarray(scale))
    assert not weights or len(kernels(layer)) == 1
    np.testing.assert_array_equal(result.numpy(), finish(x @ w, residual, scale))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "size", "groups", "side"),
    [
        *[(3, 40, 3, 1, 15), (40, 70, 1, 1, 15), (130, 70, 3, 1, 9), (260, 20, 3, 1, 5)],
        *[(8, 6, 3, 1, 9), (12, 60, 3, 3, 9), (12, 4, 3, 4, 9), (20, 20, 3, 20, 15)],
        *[(20, 20, 9, 20, 9), (16, 40, 3, 1, 1)],
    ],
)
def test_a_convolution_equals_its_eager_kernels(inputs, outputs, size, groups, side, layout):
    weight = tp.asarray(whole(outputs, inputs // groups, size, size))
    bias = tp.asarray(whole(outputs))

    def layer(x, residual, scale):
        return finish(F.conv2d(x, weight, bias, 2, size // 2, groups=groups), residual, scale)

    half = (side + 1) // 2
    arrays = whole(3, inputs, side, side), whole(3, outputs, half, half), whole(3, outputs, 1, 1)
    args, compiled = [laid_out(array, layout) for array in arrays], tp.compile(layer)
    np.testing.assert_array_equal(compiled(*args).numpy(), layer(*args).numpy())
    assert kernels(compiled)[0] == "conv2d+multiply+subtract+abs+add"
    assert packs(compiled)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x @ w > 2,
        lambda x, w: (x @ w).to(tp.float64) * 3,
        lambda x, w: F.relu(x.to(tp.float16) @ w.to(tp.float16)) + 1,
        lambda x, w: (x.to(tp.int32) @ w.to(tp.int32)) * 3,
        lambda x, w: x @ w[:, :1] * 2 + 1,
        lambda x, w: x.reshape(100, 2, 2) @ w.reshape(100, 2, 2) * 2 + 1,
        lambda x, w: F.linear(x, w, x[:, 0]) * 2,
        lambda x, w: w @ w + w,
        lambda x, w: x @ w * w + x,
    ],
)
def test_unusual_products_are_right_whether_or_not_they_fuse(function):
    x, w = tp.asarray(whole(20, 20)), tp.asarray(whole(20, 20, seed=1))
    result, expected = tp.compile(lambda x: function(x, w))(x), function(x, w)
    assert (result.dtype, result.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    "epilogue",
    [
        lambda y, other: F.relu(y),
        lambda y, other: F.relu(y + other),
        lambda y, other: F.relu(other + y),
        lambda y, other: F.relu(y + y),
        lambda y, other: F.relu(y + 1),
        lambda y, other: F.relu(y - other),
        lambda y, other: F.relu(y) + other,
        lambda y, other: F.relu(y + other[:1]),
    ],
)
def test_a_relu_with_a_residual_and_its_look_alikes_equal_eager(epilogue, layout):
    weight, other = tp.asarray(normal(301, 260, 1, 1)), normal(2, 301, 5, 7)
    other[1, 300, 2, 3] = np.nan

    def layer(x, other):
        return epilogue(F.conv2d(x, weight), other)

    args = [laid_out(array, layout) for array in (normal(2, 260, 5, 7), other)]
    np.testing.assert_array_equal(tp.compile(layer)(*args).numpy(), layer(*args).numpy())


def test_nan_passes_through_an_epilogue():
    x, weight = normal(30, 20), tp.asarray(normal(40, 20))
    x[17, 3] = np.nan
    result = tp.compile(lambda x: F.relu(F.linear(x, weight)))(tp.asarray(x)).numpy()
    np.testing.assert_allclose(result, np.maximum(x @ weight.numpy().T, 0), atol=1e-5)
    assert np.isnan(result[17]).all()


@pytest.mark.parametrize(("rows", "packed"), [(1, False), (6, False), (7, True), (2000, False)])
def test_a_weight_is_packed_only_where_that_pays(rows, packed):
    weight = tp.asarray(whole(90, 40))
    layer = tp.compile(lambda x: F.linear(x, weight))
    layer(tp.ones((rows, 40)))
    assert packs(layer) == packed


def test_a_packed_weight_follows_the_original_and_the_thread_count():
    x, w = whole(64, 300), whole(300, 200)
    weight = tp.asarray(w.copy())
    layer = tp.compile(lambda x: x @ weight)
    for threads in (3, 1, 2):
        tp.set_num_threads(threads)
        np.testing.assert_array_equal(layer(tp.asarray(x)).numpy(), x @ w)
        weight += 1
        w += 1
    assert packs(layer) and layer.cache_info().traces == 1
