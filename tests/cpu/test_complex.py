"""Complex tensors are moved, selected and added without the host."""

import itertools

import numpy as np
import pytest
from cpu.operands import LAYOUTS, laid_out, whole
from numpy.testing import assert_array_equal

import tenplug as tp

pytestmark = pytest.mark.parametrize("dtype", ["complex64", "complex128"])


def gaussian(*shape, dtype, seed=0):
    return (whole(*shape, seed=seed) + 1j * whole(*shape, seed=seed + 10)).astype(dtype)


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (70, 33)])
def test_elementwise_ops_in_every_mix_of_layouts(shape, dtype):
    a, b = gaussian(*shape, dtype=dtype), gaussian(*shape, dtype=dtype, seed=1)
    chosen, number = a.real > 0, 0.1 - 0.7j
    for left, right in itertools.product(LAYOUTS, repeat=2):
        x, y = laid_out(a, left), laid_out(b, right)
        assert_array_equal((-x - y[:1] + number).numpy(), -a - b[:1] + number)
        picked = tp.where(tp.asarray(chosen), x, number)
        assert_array_equal(picked.numpy(), np.where(chosen, a, number))
        assert_array_equal(tp.concat([x, y], axis=1).numpy(), np.concatenate([a, b], axis=1))
        x[...] = y
        x[:, ::2] = number
        assert_array_equal(x.numpy(), np.where(np.arange(shape[1]) % 2, b, number))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_casts_sums_and_indexing(layout, dtype):
    array, index = gaussian(9, 40, dtype=dtype), np.array([3, -1, 0])
    x = laid_out(array, layout)
    for other in (tp.complex64, tp.complex128):
        assert_array_equal(tp.astype(x, other).numpy(), array.astype(other.name), strict=True)
    for axis in (0, 1, None):
        assert_array_equal(tp.sum(x, axis=axis).numpy(), array.sum(axis))
    assert_array_equal(x[:, tp.asarray(index)].numpy(), array[:, index])
    x[tp.asarray(index)] = tp.asarray(array[4:7].copy())
    array[index] = array[4:7].copy()
    assert_array_equal(x.numpy(), array)
