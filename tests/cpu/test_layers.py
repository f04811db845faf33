"""Forward and backward kernels against PyTorch in float64."""

import numpy as np
import pytest
import torch
from cpu.operands import laid_out, normal, whole
from numpy.testing import assert_allclose

import tenplug as tp
import tenplug.nn.functional as F

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])

IMAGE_LAYOUTS = ["contiguous", "channels_last", "reversed"]


def check(layer, arrays, dtype, layout="contiguous", *, exact=False):
    """Compare `layer(functional, asarray, *tensors)` and its gradients with PyTorch's."""
    layouts = [layout if x.ndim == arrays[0].ndim else "contiguous" for x in arrays]
    ours = [laid_out(x.astype(dtype), how) for x, how in zip(arrays, layouts, strict=True)]
    ours = [x.detach().requires_grad_() for x in ours]
    theirs = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    out = layer(F, tp.asarray, *ours)
    expected = layer(torch.nn.functional, torch.tensor, *theirs)
    grad = whole(*out.shape, dtype=dtype, seed=2)
    out.backward(laid_out(grad, layout if grad.ndim == arrays[0].ndim else "contiguous"))
    expected.backward(torch.tensor(grad, dtype=torch.float64))

    pairs = [(out, expected), *((x.grad, y.grad) for x, y in zip(ours, theirs, strict=True))]
    for actual, wanted in pairs:
        wanted = wanted.detach().numpy()
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        tolerance = 0 if exact else 32 * np.finfo(dtype).eps * scale
        assert_allclose(actual.detach().numpy(), wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("layout", IMAGE_LAYOUTS)
@pytest.mark.parametrize(
    ("image", "weight", "options"),
    [
        ((3, 1, 28, 28), (32, 1, 3, 3), {"padding": 1}),
        ((2, 5, 9, 8), (7, 5, 3, 2), {}),
        ((2, 17, 6, 7), (70, 17, 1, 1), {}),
        ((2, 17, 6, 7), (20, 17, 1, 1), {"stride": 2, "padding": 1}),
        ((1, 130, 5, 5), (67, 130, 3, 3), {"padding": 1}),
        ((1, 3, 23, 20), (8, 3, 7, 7), {"stride": 2, "padding": 3}),
        ((2, 4, 13, 14), (6, 4, 3, 3), {"stride": (2, 3), "dilation": (2, 2), "padding": (5, 0)}),
        ((2, 4, 13, 14), (6, 4, 2, 4), {"stride": (4, 4), "dilation": (3, 2), "padding": (0, 1)}),
        ((2, 3, 2, 2), (4, 3, 3, 3), {"stride": 5, "padding": 2}),
        ((1, 20, 3, 3), (9, 20, 3, 3), {}),
        ((1, 5, 5, 4), (270, 5, 3, 2), {}),
        ((2, 6, 8, 8), (9, 2, 3, 3), {"groups": 3, "padding": 1, "stride": 2}),
        ((2, 6, 8, 8), (4, 3, 1, 1), {"groups": 2}),
        ((2, 3, 8, 8), (6, 1, 3, 3), {"groups": 3}),
        ((2, 37, 9, 11), (37, 1, 3, 3), {"groups": 37, "padding": 1}),
        ((3, 70, 30, 29), (70, 1, 5, 3), {"groups": 70, "stride": 2, "dilation": (1, 3)}),
        ((2, 4, 6, 6), (4, 1, 1, 1), {"groups": 4, "stride": 2, "padding": 2}),
    ],
)
def test_convolution(image, weight, options, layout, dtype):
    arrays = whole(*image), whole(*weight, seed=1), whole(weight[0])
    check(lambda f, _, *x: f.conv2d(*x, **options), arrays, dtype, layout, exact=True)


@pytest.mark.parametrize("layout", IMAGE_LAYOUTS)
@pytest.mark.parametrize("channels", [1, 16, 37])
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 2},
        {"kernel_size": 3},
        {"kernel_size": 3, "stride": 2, "padding": 1},
        {"kernel_size": (2, 3), "stride": (3, 1), "ceil_mode": True},
        {"kernel_size": 4, "stride": 3, "padding": 2, "ceil_mode": True},
    ],
)
def test_pooling(options, channels, layout, dtype):
    arrays = [whole(5, channels, 14, 11)]  # Full of ties, of which the first must win.
    check(lambda f, _, x: f.max_pool2d(x, **options), arrays, dtype, layout, exact=True)
    check(lambda f, _, x: f.max_pool2d(x, **options, dilation=2), arrays, dtype, layout, exact=True)
    check(lambda f, _, x: f.avg_pool2d(x, **options), arrays, dtype, layout)


@pytest.mark.parametrize("shape", [(3, 2), (5, 15), (17, 16), (33, 17), (700, 130), (2, 1025)])
def test_rows(shape, dtype):
    x = normal(*shape) * 3
    target = np.arange(shape[0]) % shape[1]
    target[1] = -100
    check(lambda f, _, x: f.softmax(x, -1), [x], dtype)
    check(lambda f, _, x: f.log_softmax(x, -1), [x], dtype, "transposed")
    check(lambda f, array, x: f.cross_entropy(x, array(target), reduction="none"), [x], dtype)
    check(lambda f, array, x: f.cross_entropy(x, array(target), reduction="sum"), [x], dtype)


@pytest.mark.parametrize("shape", [(5, 15), (17, 16), (33, 17), (700, 130), (2, 1025)])
def test_layer_and_rms_norm(shape, dtype):
    arrays = normal(*shape) + 2, normal(shape[1]), normal(shape[1], seed=1)
    for count in (1, 2, 3):
        check(lambda f, _, x, *rest: f.layer_norm(x, shape[1:], *rest), arrays[:count], dtype)
    for count in (1, 2):
        check(lambda f, _, x, *w: f.rms_norm(x, shape[1:], *w, eps=1e-5), arrays[:count], dtype)

    def of_a_constant(f, array, weight, bias):
        return f.layer_norm(array(arrays[0], dtype=weight.dtype), shape[1:], weight, bias)

    check(of_a_constant, arrays[1:], dtype)


@pytest.mark.parametrize("layout", IMAGE_LAYOUTS)
@pytest.mark.parametrize("shape", [(40, 19), (9, 1, 5), (4, 37, 5, 7), (8, 16, 33, 33)])
def test_batch_norm(shape, layout, dtype):
    arrays = normal(*shape) + 2, normal(shape[1]), normal(shape[1], seed=1)
    for count in (1, 3):
        check(
            lambda f, _, x, *rest: f.batch_norm(x, None, None, *rest, training=True),
            arrays[:count],
            dtype,
            layout,
        )


@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "transposed"])
@pytest.mark.parametrize(
    ("queries", "keys", "width", "values"),
    [(1, 70, 16, 16), (5, 3, 7, 9), (144, 96, 32, 32), (145, 130, 8, 17), (200, 101, 20, 4)],
)
def test_attention(queries, keys, width, values, layout, dtype):
    sizes = (queries, width), (keys, width), (keys, values)
    arrays = [normal(2, 3, *size, seed=seed) for seed, size in enumerate(sizes)]
    seen = normal(queries, keys) > -0.5
    seen[queries // 2] = False

    def attend(mask=None, causal=False):
        return lambda f, array, *x: f.scaled_dot_product_attention(
            *x, attn_mask=None if mask is None else array(mask), is_causal=causal
        )

    for layer in (attend(), attend(causal=True), attend(seen), attend(seen[:, :1].copy())):
        check(layer, arrays, dtype, layout)


@pytest.mark.parametrize("slope", [-0.2, 0, 0.2])
def test_attention_over_several_windows_of_keys(slope, dtype):
    sizes = 140, 1100, 1100
    arrays = [normal(1, 2, size, 8, seed=seed) for seed, size in enumerate(sizes)]
    row, key = np.arange(140)[:, None], np.arange(1100)
    # The best key is in the first window or the last, and some rows see nothing of either.
    hidden = np.where(row % 3 == 0, key < 700, (row % 3 == 1) & (key > 300))
    mask = np.where(hidden, -np.inf, slope * (key - 550) / 8).astype(dtype)
    for added in (mask, np.asfortranarray(mask)):

        def attend(f, array, *x, added=added):
            return f.scaled_dot_product_attention(*x, array(added).to(x[0].dtype))

        check(attend, arrays, dtype)


@pytest.mark.parametrize("queries", [1, 200])
def test_attention_that_skips_hidden_keys(queries, dtype):
    arrays = [normal(2, 2, size, 8, seed=seed) for seed, size in enumerate((queries, 900, 900))]
    row, key = np.arange(queries)[:, None], np.arange(900)
    masks = [
        key <= row + 37,
        (key < 3) | (abs(key - 3 * row - 200) < 20),
        (key % 41 == 40) & (row >= 0),
        (key > 500) & (row >= 100),
        key >= np.array([5, 333]).reshape(2, 1, 1, 1),
    ]
    for mask in masks:
        check(
            lambda f, array, *x, mask=mask: f.scaled_dot_product_attention(*x, array(mask)),
            arrays,
            dtype,
        )

    def causal_too(f, array, *x):
        if f is F:
            return f.scaled_dot_product_attention(*x, array(key >= 50), is_causal=True)
        return f.scaled_dot_product_attention(*x, array((key >= 50) & (key <= row)))

    check(causal_too, arrays, dtype)


@pytest.mark.parametrize("activation", ["relu", "sigmoid", "silu", "gelu", "gelu_tanh"])
def test_activations(activation, dtype):
    name, _, approximate = activation.partition("_")
    options = {"approximate": approximate} if approximate else {}
    for x in (np.linspace(-8, 8, 4001), np.array([-1e12, -1e4, -90, 90, 1e4])):
        check(lambda f, _, x: getattr(f, name)(x, **options), [x.astype("float32")], dtype)
