"""Elementwise functions against NumPy, over the whole range of each dtype."""

import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import tenplug as tp
from tenplug.plugin import DTYPES

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=12)

FLOATS = [tp.float16, tp.bfloat16, tp.float32, tp.float64]
INTEGERS = [dtype for dtype in DTYPES.values() if dtype.integral]

SMOOTH = [
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "reciprocal", "square"),
]
STEPPED = ["abs", "negative", "positive", "sign", "floor", "ceil", "trunc", "round"]
SMOOTH_PAIRS = ["add", "subtract", "multiply", "divide", "pow", "atan2", "hypot", "logaddexp"]
ORDER = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]

NOT_IN_NUMPY = {"rsqrt": lambda x: 1 / np.sqrt(x), "erf": np.vectorize(math.erf, otypes=[float])}


def numpys(name, *operands):
    with np.errstate(all="ignore"):
        return np.asarray((NOT_IN_NUMPY.get(name) or getattr(np, name))(*operands))


def cast(values, dtype):
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(dtype.numpy)


@functools.cache
def edges(dtype):
    """Return special values, and those round which formulas overflow or change, in both signs."""
    limits = tp.finfo(dtype)
    ends = [limits.smallest_subnormal, limits.smallest_normal, limits.max, math.inf]
    near_one = [1 - limits.eps / 2, 1, 1 + limits.eps]
    turns = [0, limits.eps, 0.5, 1.5, 2, 2.5, 3, 19.9, 20.1, 2.0**28, 2.0**29]
    sizes = [*ends, *near_one, *turns, math.log(limits.max) + 0.25, 2 * math.sqrt(limits.max)]
    return cast([*sizes, *[-float(size) for size in sizes], math.nan], dtype)


def any_bits(dtype, count=64):
    """Return a strategy for `count` elements: any bit patterns, and some ordinary values."""

    def drawn(seed):
        rng = np.random.default_rng(seed)
        wild = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype.numpy)
        return np.where(rng.random(count) < 0.5, wild, cast(rng.normal(0, 3, count), dtype))

    return st.integers(0, 2**32).map(drawn)


def assert_accurate(name, dtype, *operands, floor=0.0):
    """Allow 4 units in the last place (1 for halves), and no wrong NaN, infinity or zero."""
    result = getattr(tp, name)(*map(tp.asarray, operands))
    assert result.dtype is dtype
    exact = numpys(name, *[cast(x, tp.float64) for x in operands])
    got, rounded = cast(result.numpy(), tp.float64), cast(cast(exact, dtype), tp.float64)
    limits, units = tp.finfo(dtype), 1 if dtype.itemsize == 2 else 4
    with np.errstate(all="ignore"):
        unit = np.maximum(limits.eps * np.maximum(abs(exact), floor), limits.smallest_subnormal)
        right = np.where(np.isfinite(rounded), abs(got - exact) <= units * unit, got == rounded)
    right |= np.isnan(got) & np.isnan(exact)
    if name not in ("sign", "maximum", "minimum", "logaddexp"):  # Either zero will do for these.
        right &= (exact != 0) | (np.signbit(got) == np.signbit(exact))
    assert right.all(), [x[~right][:5] for x in (*operands, got, exact)]


@pytest.mark.parametrize("name", SMOOTH + STEPPED)
@seeded
@given(data=st.data())
def test_a_function_of_one_float_is_accurate_everywhere(name, data):
    for dtype in FLOATS:
        assert_accurate(name, dtype, np.concatenate([edges(dtype), data.draw(any_bits(dtype))]))


@pytest.mark.parametrize("name", [*SMOOTH_PAIRS, "copysign", "remainder", "maximum", "minimum"])
@seeded
@given(data=st.data())
def test_a_function_of_two_floats_is_accurate_everywhere(name, data):
    for dtype in FLOATS:
        grid = np.meshgrid(edges(dtype), edges(dtype))
        a, b = (np.concatenate([x.ravel(), data.draw(any_bits(dtype))]) for x in grid)
        # Where exp(a) + exp(b) is near 1, the logarithm cancels in any implementation.
        assert_accurate(name, dtype, a, b, floor=name == "logaddexp")


@pytest.mark.parametrize("dtype", FLOATS)
def test_predicates_are_numpys(dtype):
    x = edges(dtype)
    wide = cast(x, tp.float64)
    for name in ("isnan", "isinf", "isfinite", "signbit"):
        assert getattr(tp, name)(tp.asarray(x)).tolist() == numpys(name, wide).tolist()
    for name in ORDER:
        got = getattr(tp, name)(tp.asarray(x)[:, None], tp.asarray(x))
        assert got.tolist() == numpys(name, wide[:, None], wide).tolist()


@pytest.mark.parametrize(
    "name",
    [
        *("add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", *ORDER),
    ],
)
@seeded
@given(data=st.data(), shapes=arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0))
def test_integers_promote_broadcast_and_wrap_as_in_numpy(name, data, shapes):
    pairs = [
        (a.numpy, b.numpy)
        for a, b in itertools.product(INTEGERS, repeat=2)
        if np.result_type(a.numpy, b.numpy).kind != "f"
    ]
    dtypes = data.draw(st.sampled_from(pairs))
    a, b = map(data.draw, map(arrays.arrays, dtypes, shapes.input_shapes))
    got = getattr(tp, name)(tp.asarray(a), tp.asarray(b))
    np.testing.assert_array_equal(got.numpy(), numpys(name, a, b), strict=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_stay_exact_through_rounding_and_become_float32_in_maths(dtype):
    limits = tp.iinfo(dtype)
    values = np.array([limits.min, 0, 1, 7, limits.max], dtype.numpy)
    for name in STEPPED:
        expected = values if name in ("floor", "ceil", "trunc") else numpys(name, values)
        got = getattr(tp, name)(tp.asarray(values)).numpy()
        np.testing.assert_array_equal(got, expected, strict=True)
    for name in ("atan", "log2", "asinh"):
        assert_accurate(name, tp.float32, values)


@pytest.mark.parametrize("dtype", [tp.float32, tp.float64])
def test_the_logarithm_of_a_power_of_its_base_is_whole(dtype):
    for function, base, powers in ((tp.log2, 2.0, range(-126, 128)), (tp.log10, 10.0, range(11))):
        assert function(tp.asarray([base**n for n in powers], dtype=dtype)).tolist() == [*powers]


@pytest.mark.parametrize("name", [*SMOOTH_PAIRS, "copysign", "nextafter", "maximum"])
def test_a_number_may_stand_on_either_side(name):
    x = np.array([0.25, 1.5, 3], np.float32)
    function = getattr(tp, name)
    for got, operands in (
        (function(tp.asarray(x), 2), (x, 2)),
        (function(2, tp.asarray(x)), (2, x)),
    ):
        np.testing.assert_allclose(got.numpy(), numpys(name, *operands), rtol=5e-7, strict=True)
    with pytest.raises(tp.DTypeError, match=f"^{name}: at least one argument must be a Tensor"):
        function(1.0, 2.0)
    with pytest.raises(tp.ShapeError, match=f"^{name}: cannot broadcast"):
        function(tp.ones(2), tp.ones(3))


def slope(function, points, position, step):
    ahead, behind = (
        function(*[x + move * (i == position) for i, x in enumerate(points)])
        for move in (step, -step)
    )
    return (ahead - behind) / (2 * step)


@pytest.mark.parametrize("name", [*SMOOTH, *SMOOTH_PAIRS, "abs", "copysign", "remainder"])
def test_first_and_second_derivatives_match_finite_differences(name):
    points = [np.array([0.3, 0.55, 0.8]) + (name == "acosh")]
    if name not in (*SMOOTH, "abs"):
        points.append(np.array([-0.7, 0.55 if name == "logaddexp" else 0.2, 1.9]))
    tensors, reference = list(map(tp.asarray, points)), functools.partial(numpys, name)
    for i, j in itertools.product(range(len(points)), repeat=2):
        first = tp.grad(lambda *xs: getattr(tp, name)(*xs).sum(), i)
        second = tp.grad(lambda *xs, first=first: first(*xs).sum(), j)
        expected = slope(reference, points, i, 1e-6)
        np.testing.assert_allclose(first(*tensors).numpy(), expected, rtol=1e-7, atol=1e-9)
        expected = slope(lambda *xs, i=i: slope(reference, xs, i, 1e-4), points, j, 1e-4)
        np.testing.assert_allclose(second(*tensors).numpy(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (tp.hypot, (0, 0), [0, 0]),
        (tp.hypot, (3e30, 4e30), [0.6, 0.8]),
        (tp.atan2, (0, 0), [0, 0]),
        (tp.atan2, (3e-30, 4e-30), [1.6e29, -1.2e29]),
        (tp.logaddexp, (-math.inf, -math.inf), [0.5, 0.5]),
        (tp.logaddexp, (-math.inf, 1), [0, 1]),
        (tp.logaddexp, (1e30, 1e30), [0.5, 0.5]),
        (tp.asinh, (1e30,), [1e-30]),
        (tp.acosh, (1e30,), [1e-30]),
        (tp.pow, (0, 0), [0, 0]),
        (tp.clamp, (1, 1, 2), [1, 0, 0]),
        (tp.sign, (math.nan,), [0]),
        (tp.nextafter, (1, 2), [1, 0]),
    ],
)
def test_gradients_are_finite_at_awkward_points(function, at, expected):
    leaves = [tp.asarray(float(value), requires_grad=True) for value in at]
    function(*leaves).backward()
    np.testing.assert_allclose([x.grad.item() for x in leaves], expected, rtol=1e-6)


def test_an_in_place_op_reads_an_overlapping_input_before_it_writes():
    values = np.arange(1.0, 201.0, dtype=np.float32)
    x = tp.asarray(values)
    x[1:] += x[:-1]
    x *= tp.flip(x)
    values[1:] += values[:-1].copy()
    np.testing.assert_array_equal(x.numpy(), values * values[::-1])
