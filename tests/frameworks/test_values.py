"""Each kernel on the values at which frameworks are known to go their own way."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F

FLOATS = ["float32", "float64"]
HALVES = ["float16", "bfloat16"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
EVERY = ["bool", *INTEGERS, *HALVES, *FLOATS]

LONG = 70_001
"""Enough elements for a framework to use several threads, and other loops."""


def edges(dtype):
    """Return the values of `dtype` that are most likely to be got wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 65, 2**24 + 1, 2**53 + 1, limits.max // 2]
        sizes += [limits.max // 2 + 1, limits.max // 2 + 2, limits.max - 1, limits.max]
        both = {limits.min, *sizes, *(-size for size in sizes)}
        return np.array(sorted(x for x in both if limits.min <= x <= limits.max), dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 1e-10, 1e-4, 0.1, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 9, 20, 88.5, 100, 709.5, 1e6 + 0.5]
    sizes += [2**23 + 1, 2**52 + 1, 1e20, limits.smallest_normal, limits.max, np.inf, np.nan]
    if tp.device()._hal.subnormals:
        sizes.append(limits.smallest_subnormal)
    with np.errstate(over="ignore"):
        return np.array([sign * float(size) for size in sizes for sign in (1, -1)]).astype(dtype)


def pairs(dtype):
    return [np.array(each) for each in np.meshgrid(edges(dtype), edges(dtype))]


def drawn(dtype, *shape, seed=0):
    return np.random.default_rng(seed).choice(edges(dtype), shape)


def normal(dtype, *shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "ulps"),
    [
        *[(name, 0) for name in ("negative", "abs", "floor", "ceil", "round")],
        *[(name, 4) for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos")],
        *[(name, 8) for name in ("tanh", "erf")],
    ],
)
def test_function_of_one_float(agrees, name, ulps, dtype):
    spread = normal(dtype, LONG) * np.logspace(-9, 3, LONG, dtype=dtype)
    for x in (edges(dtype), drawn(dtype, LONG), spread):
        agrees(getattr(tp, name), x, ulps=ulps)


_COMPARISONS = ["equal", "not_equal", "less", "less_equal"]


def _in_every_arrangement(agrees, function, dtype, **tolerance):
    """Frameworks have other loops for broadcast operands, for numbers and for long vectors."""
    values = edges(dtype)
    agrees(function, *pairs(dtype), **tolerance)
    agrees(function, values[:, None], values[None], **tolerance)
    agrees(function, drawn(dtype, LONG), drawn(dtype, LONG, seed=1), **tolerance)
    for number in values[:, None]:
        agrees(function, values, number, **tolerance)
        agrees(function, number, values, **tolerance)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("name", "ulps"),
    [
        *[(name, 0) for name in ("add", "subtract", "multiply", "divide", *_COMPARISONS)],
        *[(name, 0) for name in ("floor_divide", "remainder", "copysign", "nextafter")],
        ("atan2", 4),
    ],
)
def test_function_of_two_floats(agrees, name, ulps, dtype):
    _in_every_arrangement(agrees, getattr(tp, name), dtype, ulps=ulps)


@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 4), ("float64", 450)])
def test_pow(agrees, dtype, ulps):
    """In float64 two frameworks lose a digit for each in b * log(a); the kit allows 1e-13."""

    def power(a, b):
        if a.device.type == "reference":  # NumPy would take a lone 0.5 for sqrt, wrong at -inf.
            a, b = (x.contiguous() for x in tp.broadcast_arrays(a, b))
        return tp.pow(a, b)

    _in_every_arrangement(agrees, power, dtype, ulps=ulps)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_the_larger_of_two_floats_keeps_nan(agrees, name, dtype):
    _in_every_arrangement(agrees, getattr(tp, name), dtype, floor=1)  # Either zero will do.


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    "name",
    [
        *["add", "subtract", "multiply", "floor_divide", "remainder", "pow", "maximum", "minimum"],
        *[f"bitwise_{name}" for name in ("and", "or", "xor", "left_shift", "right_shift")],
        *_COMPARISONS,
    ],
)
def test_function_of_two_integers(agrees, name, dtype):
    agrees(getattr(tp, name), *pairs(dtype))
    if dtype == "int64" and name != "pow":  # All others are computed as this one.
        _in_every_arrangement(agrees, getattr(tp, name), dtype)


@pytest.mark.parametrize("dtype", EVERY)
def test_where_and_fill_keep_every_value(agrees, dtype):
    a, b = pairs(dtype)
    agrees(tp.where, drawn("bool", *a.shape), a, b)
    agrees(tp.where, drawn("bool", len(a), 1), a[0], b[:1, :1])
    for number in edges(dtype).tolist():
        agrees(lambda x, number=number: tp.full_like(x, number), a[0])


@pytest.mark.parametrize("source", EVERY)
def test_cast(agrees, source):
    for target in EVERY:
        x = edges(source)
        if target in INTEGERS and source in (*HALVES, *FLOATS):
            x = np.append(x, np.array(2.0**63 + 2**55 if source in FLOATS else 0).astype(source))
            limits = np.iinfo(target)
            x = x[[limits.min <= float(each) <= limits.max for each in x]]
        agrees(lambda x, target=target: x.to(getattr(tp, target)), x)


@pytest.mark.parametrize("half", HALVES)
def test_every_half_is_widened_exactly_and_every_tie_rounds_to_even(agrees, half):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    agrees(lambda x: x.float(), every)
    with np.errstate(all="ignore"):
        wide = every.astype(float)
        ties = ((wide[:-1] + wide[1:]) / 2).astype(np.float32)
        around = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    agrees(lambda x: x.to(getattr(tp, half)), np.concat([ties, *around, np.float32([65520])]))


def test_float64_is_rounded_to_half_precision_once(on_device):
    above_a_tie = tp.asarray([1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40], dtype=tp.float64)
    assert above_a_tie.to(tp.float16)[0].item() == 1 + 2**-10
    assert above_a_tie.to(tp.bfloat16)[1].item() == 1 + 2**-7


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64", *FLOATS])
@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin", "argsort"])
def test_ordering(agrees, name, dtype):
    def along(axis):
        return lambda x: getattr(tp, name)(x, axis=axis)

    agrees(along(0), np.stack(pairs(dtype)), floor=1)
    agrees(along(1), np.stack(pairs(dtype), -1).reshape(-1, 2), floor=1)
    agrees(along(0), drawn(dtype, LONG), floor=1)
    agrees(along(1), drawn(dtype, 3, 40, 5), floor=1)
    for each in edges(dtype):
        agrees(along(0), np.full(37, each), floor=1)


@pytest.mark.parametrize("name", ["sum", "prod", "cumulative_sum", "cumulative_prod"])
def test_accumulation(agrees, name):
    def along(axis):
        return lambda x: getattr(tp, name)(x, axis=axis)

    for axis in range(3):
        agrees(along(axis), drawn("int64", 5, 40, 3) | 1)
    agrees(along(0), drawn("int64", LONG) | 1)
    for dtype in FLOATS:
        triples = np.array(list(itertools.product([1, -2, 0, np.inf, -np.inf, np.nan], repeat=3)))
        agrees(along(1), triples.astype(dtype), floor=1)
        agrees(along(0), triples.T.astype(dtype), floor=1)
    agrees(along(0), 1 + normal("float64", 999, 2) / 100, ulps=100)


def test_long_sums_do_not_stall(agrees):
    tenths = np.full((300_000, 2), 0.1, np.float32)
    agrees(lambda x: x.sum(0), tenths, ulps=1)
    agrees(lambda x: x.cumsum(0), tenths, ulps=1)
    rows = np.zeros(tenths.shape, np.int64)
    agrees(lambda x, index: tp.scatter_add(x[:1], 0, index, x), tenths, rows, ulps=1)


def test_products_of_integers_are_exact(agrees):
    agrees(tp.matmul, drawn("int64", 3, 9, 7), drawn("int64", 3, 7, 5, seed=1))
    agrees(lambda a, b: a.mT @ b.mT, drawn("int64", 7, 9), drawn("int64", 5, 7, seed=1))


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_of_floats_keep_their_precision_and_nan(agrees, dtype):
    agrees(tp.matmul, np.full((256, 256), 1024.5 + 2**-12, dtype), np.eye(256, dtype=dtype))
    agrees(tp.matmul, normal(dtype, 2, 33, 70), normal(dtype, 2, 70, 9), ulps=16, floor=8)
    zeros, odd = np.zeros((3, 3), dtype), np.diag([np.nan, np.inf, 1]).astype(dtype)
    agrees(tp.matmul, zeros, odd, floor=1)
    agrees(tp.matmul, odd, zeros, floor=1)


@pytest.mark.parametrize("dtype", ["bool", "int16", "int64", "bfloat16", *FLOATS])
def test_the_last_write_to_a_place_wins(agrees, dtype):
    def written(x, index, values):
        x[index] = values
        return x

    index = np.random.default_rng(0).integers(0, 9, (LONG, 2))
    values = drawn(dtype, LONG, 2)
    agrees(written, values[:11], index[:, 0] - 9, values)
    agrees(lambda x, index, values: x.scatter(0, index, values), values[:11], index, values)


@pytest.mark.parametrize("dtype", ["int64", *FLOATS])
def test_no_addition_to_a_place_is_lost(agrees, dtype):
    index = np.random.default_rng(0).integers(0, 3, (LONG, 2))
    values = drawn(dtype, LONG, 2) if dtype == "int64" else np.ones((LONG, 2), dtype)
    agrees(lambda x, index: tp.scatter_add(x[:4], 0, index, x), values, index)
    agrees(lambda x, index: tp.scatter_add(x[:4], 0, index[:, :1].expand(-1, 2), x), values, index)


@pytest.mark.parametrize("count", [1, 4, 4097])
def test_random_numbers_are_those_of_every_backend(agrees, count):
    def draw():
        generator = tp.random.Generator(2**63 + 2**31 + 5, device=tp.device())
        return tp.stack([tp.random.uniform(count, generator=generator) for _ in range(2)])

    agrees(draw)


@pytest.mark.parametrize("dtype", ["bool", "uint16", "float16", "float64"])
def test_gather_and_concat_keep_every_value(agrees, dtype):
    x, index = drawn(dtype, 3, 7, 4), np.random.default_rng(0).integers(-7, 7, (3, 9, 4))
    agrees(lambda x, index: tp.take_along_axis(x, index, axis=1), x, index)
    agrees(lambda x, index: x[:, index[0]], x, index)
    agrees(lambda x: tp.concat([x, x[:, 2:5], tp.flip(x)], axis=1), x)


def test_linear_and_matmul_in_each_layout(agrees):
    x, weight = np.arange(60.0).reshape(3, 4, 5), np.arange(30.0).reshape(6, 5)
    for lay in (lambda x: x, lambda x: x.mT.contiguous().mT):
        agrees(lambda x, w, lay=lay: F.linear(lay(x[0]), lay(w), w[:, 1]), x, weight)
        agrees(lambda x, w, lay=lay: lay(x) @ lay(w.T).expand(3, 5, 6), x, weight)


def _gradient(function, position=0):
    def run(*inputs):
        out = function(*[x.requires_grad_() for x in inputs])
        out.backward(tp.arange(out.size).reshape(out.shape).to(out.dtype) % 7 - 3)
        return inputs[position].grad

    return run


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("geometry", [(2, 2, 0, 1), (3, 2, 1, 1), ((2, 3), (3, 1), 1, (2, 3))])
def test_pooling_of_ties_nan_and_infinity(agrees, geometry, ceil_mode):
    rng = np.random.default_rng(0)
    x = rng.choice(np.float32([-np.inf, 0, 1, np.nan]), (2, 3, 9, 8), p=[0.7, 0.13, 0.13, 0.04])
    for pool in (
        lambda x: F.max_pool2d(x, *geometry, ceil_mode=ceil_mode),
        lambda x: F.avg_pool2d(x, *geometry[:3], ceil_mode=ceil_mode),
    ):
        agrees(pool, x, ulps=4, floor=1)
        agrees(_gradient(pool), x, ulps=4, floor=4)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("seed", range(12))
def test_convolution_of_any_geometry(agrees, seed, dtype):
    rng = np.random.default_rng(seed)
    kernel, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (5, 4, 3))
    padding, groups = tuple(rng.integers(0, 5, 2).tolist()), [1, 1, 2, 6][seed % 4]
    dilation = dilation if seed % 3 == 0 else 1

    def convolve(x, weight, bias):
        return F.conv2d(x, weight, bias, stride, padding, dilation, groups)

    # Small whole numbers give exact sums in any order.
    shapes = [(2, 6, 9, 8), (12, 6 // groups, *kernel), (12,)]
    inputs = [rng.integers(-9, 9, shape).astype(dtype) for shape in shapes]
    for function in (convolve, _gradient(convolve, 0), _gradient(convolve, 1)):
        agrees(function, *inputs, floor=1)
    inputs[0][0, 0, 4, 4] = np.nan
    agrees(convolve, *inputs, floor=1)
