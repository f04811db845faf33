"""Fused elementwise ops, which must equal the separate kernels bit for bit."""

import operator
import random

import numpy as np
import pytest
from cpu.graphs import kernels
from cpu.operands import LAYOUTS, laid_out, normal, whole

import tenplug as tp
import tenplug.nn.functional as F


def fused(function, *args):
    """Return the result of one kernel, having held it against eager's."""
    compiled = tp.compile(function)
    result, expected = compiled(*args), function(*args)
    (name,) = kernels(compiled)
    assert "+" in name
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    ours, theirs = (x.to(tp.float64).numpy() for x in (result, expected))
    np.testing.assert_array_equal(ours, theirs)
    numbers = ~np.isnan(theirs)
    np.testing.assert_array_equal(np.signbit(ours[numbers]), np.signbit(theirs[numbers]))
    return result


def mixture(x, y):
    z = x * y + 2
    return tp.where(z > x, z * z, y) - 0.5 * x


def mixture_in_numpy(x, y):
    z = x * y + 2
    return np.where(z > x, z * z, y) - 0.5 * x


@pytest.mark.parametrize("size", [1, 7, 8, 767, 768, 769, 2048, 2049, 16383, 16384, 100_003])
def test_every_element_of_every_block_is_computed(size):
    x, y = whole(size), whole(size, seed=1)
    result = fused(mixture, tp.asarray(x), tp.asarray(y))
    np.testing.assert_array_equal(result.numpy(), mixture_in_numpy(x, y))


@pytest.mark.parametrize("layout", [*LAYOUTS, "channels_last"])
@pytest.mark.parametrize("other", [(3, 5, 33, 35), (5, 1, 1), (3, 1, 1, 35), (33, 1), ()])
def test_operands_may_have_any_strides_and_be_broadcast(layout, other):
    x, y = whole(3, 5, 33, 35), np.asarray(whole(*other, seed=1))
    result = fused(mixture, laid_out(x, layout), tp.asarray(y))
    np.testing.assert_array_equal(result.numpy(), mixture_in_numpy(x, y))


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16, tp.float32, tp.float64])
def test_each_op_rounds_as_it_does_alone(dtype):
    def function(x, y):
        gated = F.gelu(x * 0.1 + y) * tp.exp(-x) / 3
        return tp.where(x == 0.1, 7.0, tp.clip(gated, -0.3, 0.7)) + tp.where(x < y, x, gated)

    x, y = normal(1500), normal(1500, seed=1)
    x[:5] = np.nan, np.inf, -np.inf, -0.0, 0.1
    fused(function, tp.asarray(x).to(dtype), tp.asarray(y).to(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [47, 48, 95, 96, 97, 192, 383, 384, 1000])
def test_cheap_ops_keep_the_order_of_their_operands_in_registers(size, dtype):
    def function(x, y):
        a = y - (x * 0.3 + y - 0.1)
        b = 1.7 / (y * (0.2 + a / y)) ** 2
        c = tp.minimum(y, tp.maximum(x, tp.maximum(tp.minimum(-a, x), y) * 2))
        return tp.sqrt(abs(b)) * tp.tanh(c) + F.relu(c) * a

    x, y = normal(size, dtype=dtype), normal(size, dtype=dtype, seed=1)
    x[:4], y[:4] = (np.nan, 1, -0.0, np.inf), (1, np.nan, 0, 2)
    fused(function, tp.asarray(x), tp.asarray(y))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integers_wrap_and_their_numbers_keep_every_bit(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max

    def function(x):
        return ((x * 77 + high) // 3 ^ (high - 1)) % 101 + low

    x = np.arange(1200).astype(dtype)
    np.testing.assert_array_equal(fused(function, tp.asarray(x)).numpy(), function(x))


def test_values_of_different_widths_share_the_temporaries():
    def function(x, counts, mask):
        chosen = (x > 0) & mask | (counts == 2)
        small = (chosen.to(tp.int8) * 3).to(tp.int64) + counts
        return (small.to(tp.float64) * x).to(tp.float16) >= 1.5

    mask = tp.asarray(whole(3000, seed=2) > 0)
    fused(function, tp.asarray(normal(3000)), tp.asarray(whole(3000, dtype="int64")), mask)


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_never_overwrite_a_value_that_is_still_needed(seed):
    ops = [
        *(operator.add, operator.sub, operator.mul, operator.truediv, tp.maximum, tp.minimum),
        *(lambda a, b: 0.3 - a * b, lambda a, b: abs(a) + tp.tanh(b), lambda a, b: -a * 2 + b),
        lambda a, b: tp.where(a < b, a, 0.5),
        lambda a, b: a.to(tp.float16) + b.to(tp.float16),
        lambda a, b: a.to(tp.float64) * b,
    ]

    def function(*values):
        choose, values = random.Random(seed).choice, list(values)
        for _ in range(10):
            pair = values[-1], choose(values)
            values.append(choose(ops)(*choose([pair, pair[::-1]])))
        return values[-1]

    args = [tp.asarray(normal(900, seed=i)) for i in range(3)]
    np.testing.assert_array_equal(tp.compile(function)(*args).numpy(), function(*args).numpy())


def test_numbers_that_compare_equal_stay_apart():
    fused(lambda x: tp.copysign(x, 0.0) * tp.copysign(x + 1e300, -0.0), tp.asarray(normal(9)))


def test_the_most_inputs_and_many_live_values_fit():
    def function(*xs):
        terms = [x * (i + 2) for i, x in enumerate(xs)] + [x + 0.5 for x in xs]
        return sum(terms[1:], terms[0])

    shapes = [(40, 70), (70,), (40, 1)]
    fused(function, *(tp.asarray(normal(40, 70, dtype="float64", seed=i)) for i in range(5)))
    arrays = [tp.asarray(normal(*shapes[i % 3], seed=i)) for i in range(12)]
    fused(lambda first, *rest: sum(rest, first), *arrays)


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
def test_the_output_may_be_an_input(layout):
    @tp.compile
    def update(x, y):
        x.copy_(mixture(x, y))

    values, y = whole(150, 300), whole(300, seed=1)
    x = laid_out(values, layout)
    update(x, tp.asarray(y))
    assert len(kernels(update)) == 1
    np.testing.assert_array_equal(x.numpy(), mixture_in_numpy(values, y))


def test_complex_chains_run_op_by_op():
    x = normal(20) + 1j * normal(20, seed=1)
    np.testing.assert_array_equal(tp.compile(lambda z: -(z + z))(tp.asarray(x)).numpy(), -2 * x)
