"""The methods of convolution, each with its gradients, against direct sums in float64."""

import numpy as np
import pytest
import torch
from cpu.graphs import kernels, packs
from cpu.operands import laid_out, normal, whole
from numpy.testing import assert_allclose, assert_array_equal

import tenplug as tp
import tenplug.nn.functional as F

# Batch, inputs, height, width, outputs and padding.
WINOGRAD = {
    "whole tiles": (2, 32, 16, 16, 32, 1),
    "ragged tiles and channels": (3, 37, 15, 18, 45, 1),
    "no padding": (2, 32, 18, 22, 70, 0),
    "more padding than the filter needs": (2, 48, 10, 19, 33, (3, 2)),
    "one row of tiles": (9, 40, 4, 31, 48, (1, 0)),
    "few tiles": (1, 150, 14, 11, 83, 1),
    "many filters and blocks": (6, 200, 31, 32, 170, 1),
    "parts of several slabs": (9, 35, 32, 35, 33, 1),
}


@pytest.fixture(autouse=True)
def with_winograd():
    before = tp.is_winograd_convolution_enabled()
    tp.use_winograd_convolution(True)
    yield
    tp.use_winograd_convolution(before)


def operands(name, fill=normal):
    """Return x, the weight, the bias and a gradient of the result, and the options."""
    batch, inputs, height, width, outputs, padding = WINOGRAD[name]
    sides = np.array([height, width]) + 2 * np.array(padding) - 2
    shapes = (batch, inputs, height, width), (outputs, inputs, 3, 3), (outputs,)
    return [fill(*shape) for shape in (*shapes, (batch, outputs, *sides))], {"padding": padding}


def ours(arrays, options, layout="channels_last"):
    """Return the result and the gradients of x and the weight."""
    x, weight, bias, grad = (laid_out(x, layout if x.ndim == 4 else "contiguous") for x in arrays)
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    out = F.conv2d(x, weight, bias, **options)
    return [each.detach().numpy() for each in (out, *tp.autograd.grad(out, (x, weight), grad))]


def exact(arrays, options):
    x, weight, bias, grad = (torch.tensor(x, dtype=torch.float64).requires_grad_() for x in arrays)
    out = torch.nn.functional.conv2d(x, weight, bias, **options)
    return [each.detach().numpy() for each in (out, *torch.autograd.grad(out, (x, weight), grad))]


def assert_near(results, expected):
    for actual, wanted in zip(results, expected, strict=True):
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        assert_allclose(actual, wanted, rtol=0, atol=1e-5 * largest)


@pytest.mark.parametrize("name", WINOGRAD)
def test_winograd_is_near_and_its_switch_makes_sums_exact(name):
    arrays, options = operands(name, whole)
    expected = exact(arrays, options)
    for layout in ("channels_last", "contiguous", "reversed"):
        results = ours(arrays, options, layout)
        assert_near(results, expected)
        assert not any(map(np.array_equal, results, expected))
    tp.use_winograd_convolution(False)
    for actual, wanted in zip(ours(arrays, options), expected, strict=True):
        assert_array_equal(actual, wanted)


def test_winograd_leaves_float64_alone():
    arrays, options = operands("whole tiles", lambda *shape: whole(*shape, dtype="float64"))
    assert all(map(np.array_equal, ours(arrays, options), exact(arrays, options)))


@pytest.mark.parametrize("name", ["ragged tiles and channels", "few tiles"])
@pytest.mark.parametrize("operand", [0, 1, 3])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e38])
def test_winograd_spreads_nan_and_infinity_no_further_than_direct_sums(name, operand, value):
    arrays, options = operands(name)
    arrays = [x / 8 for x in arrays]
    middle = (1, 1) if operand == 1 else (4, 7)
    arrays[operand][0, 5, *middle] = value
    arrays[operand][-1, -1, -1, -1] = -value
    results = ours(arrays, options)
    tp.use_winograd_convolution(False)
    assert_near(results, ours(arrays, options))


@pytest.mark.parametrize("name", WINOGRAD)
def test_winograd_has_the_same_bits_on_any_threads(name):
    arrays, options = operands(name)
    expected = ours(arrays, options)
    for threads in (1, 7):
        tp.set_num_threads(threads)
        assert all(map(np.array_equal, ours(arrays, options), expected))


@pytest.mark.parametrize("name", WINOGRAD)
def test_compiled_winograd_equals_eager_and_follows_the_switch(name):
    arrays, options = operands(name)
    arrays[0][0, 0, 2, 2] = np.nan
    x, weight, bias, residual = map(tp.asarray, arrays)

    def layer(x, residual):
        return abs(F.conv2d(x, weight, bias, **options) - 3) + residual

    compiled = tp.compile(layer)
    for mode in (True, False):
        tp.use_winograd_convolution(mode)
        assert_array_equal(compiled(x, residual).numpy(), layer(x, residual).numpy())
        assert kernels(compiled)[0] == "conv2d+subtract+abs+add"
        assert name != "few tiles" or packs(compiled)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("image", "kernel", "options"),
    [
        ((2, 64, 13, 18), (3, 3), {"padding": 1}),
        ((3, 45, 20, 37), (3, 3), {"padding": 1, "stride": 2}),
        ((2, 24, 5, 9), (7, 7), {"padding": 3}),
        ((2, 9, 11, 12), (2, 5), {"padding": (4, 7), "stride": (3, 2), "dilation": (1, 2)}),
        ((2, 19, 9, 14), (3, 4), {"padding": (9, 2), "stride": (2, 4), "dilation": (12, 3)}),
        ((1, 2, 1, 1500), (1, 9), {"padding": (0, 4)}),
        ((70, 3, 40, 40), (3, 3), {}),
        ((2, 67, 45, 47), (3, 3), {"padding": 1}),
    ],
)
def test_depthwise_is_exact(image, kernel, options, dtype):
    channels = image[1]
    arrays = [whole(*shape, dtype=dtype) for shape in (image, (channels, 1, *kernel), (channels,))]
    options = options | {"groups": channels}
    shape = F.conv2d(*map(tp.asarray, arrays), **options).shape
    arrays.append(whole(*shape, dtype=dtype, seed=1))
    for actual, wanted in zip(ours(arrays, options), exact(arrays, options), strict=True):
        assert_array_equal(actual, wanted)


@pytest.mark.parametrize("layout", ["channels_last", "contiguous", "reversed"])
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((3, 20, 37, 41), (70, 20, 3, 3), {"padding": 1}),
        ((2, 3, 131, 120), (67, 3, 7, 7), {"padding": 3, "stride": 2}),
        ((4, 24, 45, 38), (40, 24, 3, 2), {"padding": (5, 1), "dilation": (3, 2)}),
        ((4, 24, 45, 38), (40, 24, 3, 2), {"padding": (9, 0)}),
        ((101, 24, 5, 6), (104, 24, 3, 5), {"padding": (1, 2)}),
        ((5, 72, 40, 33), (90, 12, 3, 3), {"padding": 1, "groups": 6}),
        ((5, 60, 40, 33), (20, 3, 3, 3), {"groups": 20}),
        ((6, 100, 61, 50), (150, 100, 1, 1), {"stride": (2, 1)}),
        ((1, 150, 7, 6), (37, 150, 3, 3), {"padding": 1, "stride": 2}),
    ],
)
def test_direct_sums_are_exact_in_bands_and_with_any_filters(image, filters, options, layout):
    tp.use_winograd_convolution(False)
    arrays = whole(*image), whole(*filters), whole(filters[0])
    expected = torch.nn.functional.conv2d(*map(torch.tensor, arrays), **options).numpy()
    x, weight, bias = *(laid_out(each, layout) for each in arrays[:2]), tp.asarray(arrays[2])
    assert_array_equal(F.conv2d(x, weight, bias, **options).numpy(), expected)
    compiled = tp.compile(lambda x: F.conv2d(x, weight, bias, **options) * 2 + 1)
    assert_array_equal(compiled(x).numpy(), expected * 2 + 1)


def test_depthwise_has_the_same_bits_on_any_threads():
    arrays = [normal(*shape) for shape in ((5, 40, 30, 30), (40, 1, 3, 3), (40,), (5, 40, 28, 28))]
    expected = ours(arrays, {"groups": 40})
    tp.set_num_threads(1)
    assert all(map(np.array_equal, ours(arrays, {"groups": 40}), expected))
