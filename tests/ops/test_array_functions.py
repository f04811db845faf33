"""The standard's functions of whole arrays give what NumPy's give, on every dtype."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tenplug as tp

seeded = settings(max_examples=30, derandomize=True, deadline=None, database=None)

INTEGERS = ["int8", "int32", "int64", "uint8", "uint16", "uint64"]
ORDERED = ["bool", *INTEGERS, "float16", "float32", "float64"]
EVERY = [*ORDERED, "complex64", "complex128"]


@st.composite
def arrays(draw, dtypes=EVERY, min_dims=1, max_dims=3, min_side=0, nan=False):
    """Small whole numbers, so that ties are common and sums and products exact."""
    shape = hnp.array_shapes(min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=4)
    shape, dtype = draw(shape), np.dtype(draw(st.sampled_from(dtypes)))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    values = rng.integers(0 if dtype.kind in "bu" else -2, 3, shape)
    if dtype.kind == "c":
        values = values + 1j * rng.integers(-1, 2, shape)
    if nan and dtype.kind == "f":
        values = np.where(rng.random(shape) < 0.2, np.nan, values)
    return np.asarray(values, dtype)


def axis_in(array):
    return st.integers(-array.ndim, array.ndim - 1)


def axes_in(array):
    return st.none() | hnp.valid_tuple_axes(array.ndim)


def converted(value):
    return tp.asarray(value.T).permute(*reversed(range(value.ndim))) if is_array(value) else value


def is_array(value):
    return isinstance(value, np.ndarray)


def same(name, *args, **options):
    ours = getattr(tp, name)(*map(converted, args), **{k: converted(v) for k, v in options.items()})
    expected = getattr(np, name)(*args, **options)
    assert getattr(ours, "_fields", None) == getattr(expected, "_fields", None)
    pairs = zip(ours, expected, strict=True) if isinstance(ours, tuple) else [(ours, expected)]
    for got, wanted in pairs:
        np.testing.assert_array_equal(got.numpy(), wanted, strict=True)


@seeded
@given(arrays(), st.data())
def test_rearranging(x, data):
    axis, shift = data.draw(axis_in(x)), data.draw(st.integers(-9, 9))
    same("roll", x, shift)
    same("roll", x, (shift, 1), axis=(axis, 0))
    same("tile", x, data.draw(st.lists(st.integers(0, 3), max_size=4)))
    same("repeat", x, abs(shift))
    counts = data.draw(hnp.arrays(int, x.shape[axis], elements=st.integers(0, 3)))
    same("repeat", x, counts, axis=axis)
    same("broadcast_arrays", x, np.ones((2, *[1] * x.ndim), np.int8))
    same("nonzero", x)
    if x.ndim > 1:
        same("diagonal", x, shift // 3, -1, 0)
        same("triu", x, k=shift // 3)
    if x.ndim < 3:
        same("diag", x, shift // 3)


@seeded
@given(st.lists(arrays(max_dims=1), max_size=3), st.sampled_from(["xy", "ij"]))
def test_meshgrid(vectors, indexing):
    same("meshgrid", *vectors, indexing=indexing)


@seeded
@given(hnp.mutually_broadcastable_shapes(num_shapes=3, min_side=0))
def test_broadcast_shapes(shapes):
    assert tp.broadcast_shapes(*shapes.input_shapes) == shapes.result_shape


@seeded
@given(arrays(), st.booleans(), st.data())
def test_scans_and_differences(x, initial, data):
    axis = data.draw(axis_in(x))
    for name in ("cumulative_sum", "cumulative_prod"):
        same(name, x, axis=axis, include_initial=initial)
        same(name, x, axis=axis, dtype=np.complex128)
    same("diff", x, axis=axis, n=data.draw(st.integers(0, 5)))
    same("diff", x, axis=axis, n=2, prepend=x, append=np.ones((), x.dtype))


@seeded
@given(arrays(min_dims=0, max_dims=2), st.booleans(), st.data())
def test_reductions(x, keepdims, data):
    axis = data.draw(axes_in(x))
    for name in ("sum", "any", "all", "count_nonzero"):
        same(name, x, axis=axis, keepdims=keepdims)


@seeded
@given(arrays(["float32", "float64", "complex64", "complex128"], min_side=1), st.data())
def test_statistics(x, data):
    axis = data.draw(axes_in(x))
    for name in ("mean", "var", "std", "prod"):
        got, expected = getattr(tp, name)(converted(x), axis=axis), getattr(np, name)(x, axis=axis)
        np.testing.assert_allclose(got.numpy(), expected, rtol=1e-5, atol=1e-6, strict=True)


@seeded
@given(arrays(ORDERED, min_side=1, nan=True), st.sampled_from(["left", "right"]), st.data())
def test_sorting_and_searching(x, side, data):
    axis = data.draw(axis_in(x))
    same("argsort", x, axis=axis, stable=True)
    same("argmax", x, axis=axis)
    table = data.draw(arrays([x.dtype], max_dims=1, nan=True))
    same("searchsorted", np.sort(table), x, side=side)
    same("searchsorted", table, x, side=side, sorter=np.argsort(table))
    same("searchsorted", np.sort(table), 1, side=side)


@seeded
@given(arrays(min_dims=0, nan=True), st.booleans(), st.data())
def test_sets(x, invert, data):
    same("unique_all", x)
    same("unique_counts", x)
    same("unique_inverse", x[x == x])  # Here alone NumPy numbers the NaNs in no fixed order.
    values = tp.unique_values(converted(x)).numpy()
    np.testing.assert_array_equal(values, np.unique(x, equal_nan=False), strict=True)
    same("isin", x, data.draw(arrays([x.dtype], min_dims=0, nan=True)), invert=invert)
    same("isin", x, 1)
    same("isin", 2, x, invert=invert)


def test_linspace_takes_complex_ends():
    assert tp.linspace(0, 2 + 4j, 3).tolist() == [0, 1 + 2j, 2 + 4j]
    assert tp.linspace(0, 1j, 2).dtype is tp.complex64


def test_asarray_shares_memory_only_when_told_not_to_copy():
    array = np.zeros(3)
    shared, copied = (tp.asarray(array, device="cpu", copy=copy) for copy in (False, None))
    array[1] = 5
    assert (shared.tolist(), copied.tolist()) == ([0, 5, 0], [0, 0, 0])
    assert tp.asarray(b"ab").tolist() == [97, 98]
    for data, dtype in (([1.0], None), (array, tp.float32), (shared, tp.float32)):
        with pytest.raises(ValueError, match="asarray: copy=False"):
            tp.asarray(data, dtype=dtype, device="cpu", copy=False)


def test_logsumexp_keeps_infinities():
    rows = tp.asarray([[-np.inf, -np.inf], [np.inf, 0], [6e4, 6e4]], dtype=tp.float16)
    assert tp.logsumexp(rows, axis=1).tolist() == [-np.inf, np.inf, 6e4]
