"""The kernels that are compiled for how large tensors lie, against float64 NumPy."""

import numpy as np
import pytest
from tests.cuda.library_checks import calling, close, exact, normal, unaligned

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn, optim

DTYPES = [tp.float32, tp.bfloat16]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_maps_of_whole_repeated_and_scattered_operands(dtype):
    x = normal(264, 256, dtype=dtype)
    for y in (x, x[0], x[:, :1], unaligned(x), normal(256, 264, dtype=dtype).mT):
        close(x * y, exact(x) * exact(y))
    close(x[:, 1:] * 3, exact(x)[:, 1:] * 3)
    close(x[:, 8:] * 3, exact(x)[:, 8:] * 3)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(1100, 64), (70, 1032), (3, 30_000), (1100, 63)], ids=str)
def test_reductions_with_lanes_along_either_axis(shape, dtype):
    x = normal(*shape, dtype=dtype)
    for axis in (0, 1):
        close(x.sum(axis), exact(x).sum(axis))
        np.testing.assert_array_equal(x.argmax(axis).numpy(), exact(x).argmax(axis))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("width", [128, 776, 4096, 8192, 16_392, 2051])
def test_rows_in_registers_and_long_rows_at_any_alignment(width, dtype):
    x, weight = normal(11, width, dtype=dtype).requires_grad_(), normal(width, dtype=dtype)
    a, w, target = exact(x), exact(weight), np.arange(11) * (width - 1) // 10
    chances = np.exp(a) / np.exp(a).sum(1, keepdims=True)
    close(x.softmax(1) * width, chances * width)
    unit = (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5)
    close(F.layer_norm(x, (width,), weight), unit * w)
    F.cross_entropy(x, tp.asarray(target), reduction="sum").backward()
    close(x.grad, chances - (np.arange(width) == target[:, None]))


def test_an_optimizer_step_on_whole_vectors_is_that_on_single_elements():
    start, grad = normal(2**16), normal(2**16)
    whole, single = nn.Parameter(start.clone()), nn.Parameter(unaligned(start))
    whole.grad = single.grad = grad
    optim.AdamW([whole, single], lr=0.1).step()
    assert tp.equal(whole, single).all()
    close(whole, exact(start) * 0.999 - 0.1 * exact(grad) / (abs(exact(grad)) + 1e-8))


@pytest.mark.parametrize("sizes", [(128, 128, 4099), (131, 4099, 128)], ids=str)
def test_a_half_product_is_padded_to_whole_vectors(sizes):
    rows, depth, columns = sizes
    x, weight, bias = (
        normal(*shape, dtype=tp.bfloat16) for shape in ((depth, rows), (columns, depth), (columns,))
    )
    with calling(cublasLtMatmul=1):
        out = F.linear(x.mT, weight, bias)
    close(out, exact(x).T @ exact(weight).T + exact(bias))
