"""The float32 polynomials and the half-precision conversions, against float64."""

import math

import ml_dtypes
import numpy as np
import pytest
from cpu.operands import laid_out, normal
from numpy.testing import assert_allclose, assert_array_equal

import tenplug as tp
import tenplug.nn.functional as F

erf = np.vectorize(math.erf, otypes=[float])
erfc = np.vectorize(math.erfc, otypes=[float])

EDGES = [0, np.inf, np.nan, 1, 1e-45, 1e-38, 88.72, 88.73, 103.9, 2**20, 2**20 + 1, 2**23, 3.4e38]

FROM_LIBM = [
    "log2",
    "log10",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "asinh",
    "acosh",
    "atanh",
]


@pytest.fixture(scope="module")
def samples():
    """Numbers of every exponent, a dense run where most are used, and the edges of each method."""
    patterns = np.arange(0, 0x7F800000, 20_011, dtype=np.uint32).view(np.float32)
    turns = np.arange(1, 600_000, 7) * np.pi / 2
    positive = np.concatenate([patterns, np.linspace(0, 12, 100_001), turns, EDGES])
    return np.concatenate([positive, -positive]).astype(np.float32)


@pytest.mark.parametrize(
    ("function", "exact", "ulps"),
    [
        (tp.exp, np.exp, 1.5),
        (tp.expm1, np.expm1, 2),
        (tp.log, np.log, 1.5),
        (tp.log1p, np.log1p, 2),
        (tp.sin, np.sin, 2),
        (tp.cos, np.cos, 2),
        (tp.tanh, np.tanh, 3),
        (tp.erf, erf, 3),
        (F.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 3),
        (tp.sqrt, np.sqrt, 0.5),
        (tp.floor, np.floor, 0),
        (tp.ceil, np.ceil, 0),
        (tp.trunc, np.trunc, 0),
        (tp.round, np.rint, 0),
        (tp.sign, np.sign, 0),
        *[(getattr(tp, name), getattr(np, name), 3) for name in FROM_LIBM],
    ],
)
def test_error_in_units_of_the_last_place(function, exact, ulps, samples):
    actual = function(tp.asarray(samples)).numpy()
    with np.errstate(all="ignore"):
        expected = exact(samples.astype(np.float64))
        rounded = expected.astype(np.float32)
        errors = np.abs(actual - expected) / np.spacing(np.abs(rounded))
    finite, signed = np.isfinite(rounded), ~np.isnan(rounded)
    assert errors[finite].max() <= ulps
    assert_array_equal(actual[~finite], rounded[~finite])
    assert_array_equal(np.signbit(actual[signed]), np.signbit(rounded[signed]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["atan2", "hypot", "logaddexp", "copysign", "nextafter"])
def test_binary_functions_on_every_pair_of_special_values(name, dtype):
    limits = np.finfo(dtype)
    sizes = np.array([0, limits.smallest_subnormal, 0.3, 1, 90, limits.max, np.inf, np.nan], dtype)
    a = np.concatenate([sizes, -sizes])
    actual = getattr(tp, name)(tp.asarray(a[:, None]), tp.asarray(a)).numpy()
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(a[:, None], a)
    exact = name in ("copysign", "nextafter")
    assert_allclose(actual, expected, 0 if exact else 4 * limits.eps, 0 if exact else limits.tiny)
    signed = ~np.isnan(expected) | (name == "copysign")
    assert_array_equal(np.signbit(actual[signed]), np.signbit(expected[signed]))


@pytest.mark.parametrize("layout", ["contiguous", "transposed"])
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_computed_in_float32_and_rounded_once(half, layout):
    a, b = normal(70, 33).astype(half), normal(70, 33, seed=1).astype(half)
    x, y, wide_a, wide_b = laid_out(a, layout), tp.asarray(b), a.astype("f4"), b.astype("f4")
    with tp.profile() as profile:
        pairs = [
            (x * y, wide_a * wide_b),
            (0.1 - x, np.float32(0.1) - wide_a),
            (tp.where(x < y, 0.1, y), np.where(wide_a < wide_b, np.float32(0.1), wide_b)),
            (x.__itruediv__(y), wide_a / wide_b),
        ]
    assert "cast" not in {event.name for event in profile.events}
    for actual, expected in pairs:
        assert_array_equal(actual.numpy().view("u2"), expected.astype(half).view("u2"))


@pytest.mark.parametrize("function", [tp.exp, F.sigmoid])
def test_an_exponential_does_not_depend_on_extreme_neighbours(function):
    x = np.linspace(-87.3, 87.3, 30_001, dtype=np.float32)
    mixed = np.stack([x, np.resize(np.float32([-100, 200]), x.shape)], 1)
    assert_array_equal(function(tp.asarray(mixed)).numpy()[:, 0], function(tp.asarray(x)).numpy())


def test_softmax_keeps_its_relative_accuracy_down_to_the_normal_numbers():
    gaps = np.linspace(-87.3, 0, 50_001, dtype=np.float32)
    chances = tp.asarray(np.stack([gaps, np.zeros_like(gaps)], 1)).softmax(1).numpy()
    ratios = chances[:, 0].astype(np.float64) / chances[:, 1]
    errors = np.abs(ratios / np.exp(gaps.astype(np.float64)) - 1)
    assert (errors <= (2.5 - gaps / 40) * np.finfo(np.float32).eps).all()
    assert tp.asarray([-88, -1e30, -np.inf, 0]).softmax(0).tolist() == [0, 0, 0, 1]


def test_gelu_keeps_its_relative_accuracy_in_the_negative_tail():
    x = np.linspace(-12, 12, 20_000, dtype=np.float32)
    expected = x * erfc(x.astype(np.float64) / -math.sqrt(2)) / 2
    errors = np.abs(F.gelu(tp.asarray(x)).numpy() / expected - 1)
    # Rounding x * x / 2 costs the exponential that many half units in the last place.
    assert (errors <= (5 + x * x / 4) * np.finfo(np.float32).eps).all()


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_rounds_to_nearest_even(half):
    dtype = getattr(tp, np.dtype(half).name)
    every = np.arange(2**16, dtype=np.uint16).view(half)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        assert_array_equal(tp.astype(tp.asarray(every), tp.float32).numpy(), wide)
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), EDGES])
        x = x.astype(np.float32)
        narrowed = tp.astype(tp.asarray(x), dtype).numpy()
        assert_array_equal(narrowed.astype(np.float32), x.astype(half).astype(np.float32))


@pytest.mark.parametrize(("dtype", "step"), [(tp.float16, 2**-10), (tp.bfloat16, 2**-7)])
def test_float64_is_rounded_to_half_precision_once(dtype, step):
    just_above_a_tie = tp.asarray([1 + step / 2 + 2**-40], dtype=tp.float64)
    assert tp.astype(just_above_a_tie, dtype).item() == 1 + step
