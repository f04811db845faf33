import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tenplug as tp

SHAPE = (3, 4, 2, 3)
seeded = settings(max_examples=400, derandomize=True, deadline=None, database=None)

bounds = st.none() | st.integers(-5, 5)
items = st.one_of(
    st.integers(-4, 3),
    st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1, -2, 10**20])),
    st.sampled_from([None, ..., True, False]),
    hnp.arrays(np.int32, st.sampled_from([(), (1,), (2,), (2, 1)]), elements=st.integers(-3, 2)),
    hnp.arrays(bool, st.sampled_from([(3,), (4,), (3, 4), (2, 3)])),
)
keys = st.lists(items, max_size=4).map(tuple)


def pair():
    array = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE)
    return tp.asarray(array.transpose(1, 0, 2, 3)).transpose(0, 1), array


def refused_by_numpy(array, key):
    try:
        array[key]
    except (IndexError, DeprecationWarning):
        return True
    return False


@seeded
@given(keys)
def test_reads_and_writes_are_numpys(key):
    x, array = pair()
    if refused_by_numpy(array, key):
        # NumPy looks at the indices even when the result is empty; a device never runs then.
        try:
            assert x[key].numpy().size == 0
        except IndexError as error:
            assert str(error).startswith("index:")
        tp.hal.synchronize()
        return
    check_read_and_write(x, array, key)


def check_read_and_write(x, array, key):
    np.testing.assert_array_equal(x[key].numpy(), array[key], strict=True)
    values = -np.arange(array[key].size, dtype=np.float32).reshape(array[key].shape)
    for value in (7, values):
        x[key] = array[key] = value
        np.testing.assert_array_equal(x.numpy(), array)


@st.composite
def keys_with_arrays(draw):
    """Valid keys with arrays on two axes, and anything before, between and after them."""
    key, indexed = [], draw(st.sets(st.integers(0, 3), min_size=2, max_size=2))
    for axis, size in enumerate(SHAPE):
        positions = st.integers(-size, size - 1)
        arrays = hnp.arrays(int, st.sampled_from([(), (3,), (2, 1)]), elements=positions)
        key += draw(st.sampled_from([[], [], [None], [True]]))
        key.append(draw(arrays if axis in indexed else positions | st.slices(size) | arrays))
    return tuple(key)


@settings(seeded, max_examples=150)
@given(keys_with_arrays(), st.booleans())
def test_several_arrays_read_write_and_differentiate_as_numpy_says(key, contiguous):
    x, array = pair()
    x, sources = x.contiguous() if contiguous else x, array[key].astype(int)
    weights = np.arange(1, sources.size + 1, dtype=np.float32).reshape(sources.shape)
    read = tp.grad(lambda x: (x[key] * tp.asarray(weights)).sum())(x)
    expected = np.bincount(sources.ravel(), weights.ravel(), x.size).reshape(SHAPE)
    np.testing.assert_array_equal(read.numpy(), expected)

    def loss(x, values):
        out = x.clone()
        out[key] = values
        return (out * out).sum() / 2

    by_x, by_values = tp.grad(loss, (0, 1))(x, tp.asarray(weights))
    written = np.zeros(SHAPE)
    written[key] = weights
    np.testing.assert_array_equal(by_x.numpy(), np.where(written, 0, array))
    np.testing.assert_array_equal(by_values.numpy(), weights * np.isin(weights, written))
    check_read_and_write(x, array, key)


def test_tensors_as_indices_and_masks_with_one_value_make_nothing_wait():
    with tp.device("deferred"):
        x, i = tp.zeros((3, 2)), tp.asarray(-2)
        x[i] = 5
        x[i, 0] += 1
        x[x[:, 0] == 0] = x[i, 1] * 2
        row, unfinished = x[i], tp.hal.Event()
        unfinished.record()
        x.index_copy_(0, i[None] + 2, row[None] * x[i, i] / 6)
        assert not unfinished.query()
        assert x.tolist() == [[6, 5], [6, 5], [10, 10]]


@pytest.mark.parametrize(
    "write",
    [
        "cache.index_copy_(2, at[None], new[:, :, None])",
        "cache[:, :, at] = new",
        "cache[rows, :, at] = new",
        "cache[1, :, at[None], :] = new[1:]; cache[0][:, at] = new[0]",
        "for head in range(4): cache[rows, head, at] = new[:, head]",
        "cache.scatter_(2, at.expand(2, 4, 1, 8), new[:, :, None])",
    ],
)
@pytest.mark.usefixtures("no_collector")
def test_writing_a_step_of_a_cache_does_not_copy_the_cache(write):
    pytest.importorskip("tenplug_cpu", reason="it is the backend that counts its memory")
    with tp.device("cpu"):
        cache, new = tp.zeros((2, 4, 2048, 8)), tp.ones((2, 4, 8))
        names = {"cache": cache, "new": new, "at": tp.asarray(9), "rows": tp.arange(2)}
        tp.hal.reset_peak_memory_stats()
        before = tp.hal.memory_allocated()
        exec(write, names)
        assert tp.hal.max_memory_allocated() - before < cache.nbytes / 4
    assert (cache[:, :, 9].min().item(), cache.sum().item()) == (1, new.size)


@seeded
@given(hnp.basic_indices(SHAPE), st.permutations(range(4)), st.data())
def test_reshape_is_a_view_exactly_when_numpys_is(key, order, data):
    array = np.arange(np.prod(SHAPE)).reshape(SHAPE)
    key = key if isinstance(key, tuple) else (key,)
    x, array = tp.asarray(array).permute(order)[None], array.transpose(order)[None]
    key = (0, *(k if isinstance(k, slice) or k is ... else slice(None) for k in key))
    x, array = x[key], array[key]
    first = data.draw(st.sampled_from([n for n in range(1, 73) if array.size % n == 0]))
    shape = (first, 1, array.size // first)
    np.testing.assert_array_equal(x.reshape(shape).numpy(), array.reshape(shape))
    if array.size and not np.shares_memory(array, array.reshape(shape)):
        with pytest.raises(tp.ShapeError, match="cannot be viewed"):
            x.view(shape)
    else:
        assert x.view(shape).shape == shape


def test_a_mask_writes_a_number_without_counting():
    x = tp.asarray([1, -2, 3])
    x[x < 0] = 9.5
    assert x.tolist() == [1, 9, 3]


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda t, i: t[i], "index"),
        (lambda t, i: t[i, i], "index"),
        (lambda t, i: tp.take(t, i, axis=0), "take"),
        (lambda t, i: t.__setitem__(i, 5.0), "index assignment"),
        (lambda t, i: tp.nn.functional.embedding(i, t), "embedding"),
        (lambda t, i: tp.nn.functional.cross_entropy(t[:2], i), "cross_entropy"),
    ],
)
@pytest.mark.parametrize("bad", [10, -11, 2**40])
def test_a_bad_index_is_named_by_the_next_synchronisation_and_harms_nothing(use, name, bad):
    table = tp.ones((10, 10))
    with pytest.raises(IndexError, match=f"^{name}: index {bad} is out of range"):
        use(table, tp.asarray([0, bad]))
        tp.hal.synchronize()
    assert table.sum().item() == 100


def test_an_embedding_does_not_wrap_negative_indices():
    with pytest.raises(IndexError, match="embedding: index -1"):
        tp.nn.functional.embedding(tp.asarray([-1]), tp.ones((3, 2))).numpy()


@pytest.mark.parametrize("mask", [(0,), (2, 0), (0, 3), (0, 0, 4)])
def test_an_empty_axis_of_a_mask_fits_any_size(mask):
    x, key = np.ones((2, 3, 4)), np.zeros(mask, bool)
    assert tp.asarray(x)[tp.asarray(key)].shape == x[key].shape
