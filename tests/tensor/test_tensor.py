import copy
import pickle

import numpy as np
import pytest

import tenplug as tp


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, tp.float32),
        ([1, 2], tp.int64),
        ([True], tp.bool),
        ([], tp.float32),
        ([1, 2.0], tp.float32),
        (range(3), tp.int64),
        (np.ones(2), tp.float64),
        ([np.ones(2)], tp.float64),
        (np.float16(1), tp.float16),
        (np.ones(2, ">i2"), tp.int16),
    ],
)
def test_asarray_picks_a_dtype_without_lowering_an_arrays(data, dtype):
    x = tp.asarray(data)
    assert (x.dtype, x.tolist()) == (dtype, np.asarray(data).tolist())


def test_asarray_keeps_numbers_exact():
    assert tp.asarray([0.1], dtype=tp.float64).item() == 0.1
    assert tp.asarray([2**64 - 1, 1], dtype=tp.uint64).tolist() == [2**64 - 1, 1]
    assert tp.asarray([[tp.asarray(1.0), 2.0]]).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (tp.int64, tp.float16, tp.float16),
        (tp.uint8, tp.int8, tp.int16),
        (tp.bool, tp.int8, tp.int8),
        (tp.float16, tp.bfloat16, tp.float32),
        (tp.float32, tp.float64, tp.float64),
        (tp.int8, 1, tp.int8),
        (tp.int8, 1.0, tp.float32),
        (tp.float16, 1.0, tp.float16),
        (tp.float32, np.float64(1), tp.float32),
    ],
)
def test_promotion(a, b, result):
    x, y = tp.ones(2, dtype=a), tp.ones((), dtype=b) if isinstance(b, tp.DType) else b
    assert (x * y).dtype is (y * x).dtype is result


def test_integers_divide_to_float32():
    assert (
        repr((tp.asarray([1, 2]) / 4).to("reference"))
        == "Tensor([0.25, 0.5 ], dtype=float32, device='reference')"
    )


def test_a_number_compares_as_the_tensors_dtype():
    for dtype in (tp.float16, tp.bfloat16, tp.float32):
        assert tp.asarray(0.1, dtype=dtype) == 0.1
    small = tp.asarray([0, 255], dtype=tp.uint8)
    assert [(small < 300).tolist(), (small == -1).tolist(), (small >= -1).tolist()] == [
        [1, 1],
        [0, 0],
        [1, 1],
    ]
    assert small != None  # noqa: E711


def test_upload_takes_the_value_at_the_call():
    array = np.ones(5)
    x = tp.asarray(array)
    array[:] = 7
    assert x.tolist() == [1] * 5


def test_numpy_shares_host_memory_and_outlives_the_tensor():
    x = tp.zeros((2, 3), device="cpu")
    array = x.T[::-1].numpy()
    array[0, 1] = 5
    assert x.tolist() == [[0, 0, 0], [0, 0, 5]]
    del x
    tp.ones((2, 3), device="cpu")
    assert array.sum() == 5


def test_python_protocols():
    x = tp.asarray([[1.5, 2], [3, 4]])
    assert (len(x), x.size, x.ndim, [row.tolist() for row in x]) == (2, 4, 2, x.tolist())
    assert (f"{x[0, 0]:.2f}", int(x[0, 0]), float(x[0, 0]), "ab"[tp.asarray(1)]) == (
        "1.50",
        1,
        1.5,
        "b",
    )
    assert np.asarray(x, dtype=np.int8).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_and_pickles_are_independent(duplicate):
    x = tp.nn.Parameter(tp.arange(6, dtype=tp.bfloat16).reshape(2, 3).T)
    x.grad, x.note = tp.ones_like(x), "kept"
    twin = duplicate(x)
    x.detach().zero_()
    assert (type(twin), twin.dtype, twin.device, twin.note) == (type(x), x.dtype, x.device, "kept")
    assert twin.requires_grad
    assert (twin.tolist(), twin.grad.sum().item()) == ([[0, 3], [1, 4], [2, 5]], 6)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x[1:].__iadd__(x[:-1]),
        lambda x: x.__iadd__(x.T),
        lambda x: x.__imul__(x[0]),
        lambda x: x.__isub__(x[::-1, ::-1]),
        lambda x: x.__setitem__(slice(1, None), x[:-1]),
        lambda x: x.__setitem__([1, 2, 0], x[:3]),
        lambda x: x[0].__setitem__(x[0], x[0] + 1),
        lambda x: x.__setitem__(list(range(70))[::-1], x),
    ],
)
def test_an_overlapping_write_acts_as_if_its_input_were_copied(write):
    expected = np.arange(70 * 70).reshape(70, 70)[:, ::-1].copy()
    x = tp.asarray(expected)
    write(x)
    write(expected)
    np.testing.assert_array_equal(x.numpy(), expected)


def test_an_in_place_op_keeps_the_dtype_of_its_target():
    x = tp.ones(3, dtype=tp.float16)
    x[::2] += tp.ones(2, dtype=tp.float64)
    assert (x.dtype, x.tolist()) == (tp.float16, [2, 1, 2])


def test_functions_follow_the_standard_and_methods_pytorch():
    x = tp.asarray([[1.0, 5], [3, 3]])
    assert (
        x.sum(dim=1, keepdim=True).tolist() == x.sum(axis=1, keepdims=True).tolist() == [[6], [6]]
    )
    assert tp.mean(x, dim=0).tolist() == tp.mean(x, axis=0).tolist() == [2, 4]
    assert (tp.var(x, axis=1).tolist(), x.var(dim=1).tolist()) == ([4, 0], [8, 0])
    values, indices = x.max(dim=1)
    assert (values.tolist(), indices.tolist()) == (tp.max(x, axis=1).tolist(), [1, 0])
    for name in ("max", "min", "sort", "std", "var"):
        both = rf"tp.{name}\(x, axis=...\).*x.{name}\(dim=...\)"
        with pytest.raises(TypeError, match=both):
            getattr(tp, name)(x, dim=0)
        with pytest.raises(TypeError, match=both):
            getattr(x, name)(axis=0)


def test_habits_from_numpy_and_pytorch():
    x = tp.zeros((2, 2))
    for i in tp.arange(2):
        x[i, 0] = 1
    assert (x.tolist(), 1.0 in x, 2 in x) == ([[1, 0], [1, 0]], True, False)
    assert (x.var(unbiased=False).item(), x[0, 0].sum(dim=0).item()) == (0.25, 1)
    assert x.to(float).dtype is tp.float64
    assert [len(piece) for piece in tp.ones(5).split(np.array([2, 3]))] == [2, 3]
    assert tp.asarray([0, 9], dtype=tp.uint8).clamp(-1, 300).tolist() == [0, 9]
    assert tp.arange(np.uint8(2), np.uint8(0), -1).tolist() == [2, 1]
    result = x.requires_grad_() * 2
    result.data += 1
    assert result.tolist() == [[3, 1], [3, 1]]


def test_any_nonzero_byte_of_a_bool_array_is_just_true():
    x = tp.asarray(np.array([2, 0], np.uint8).view(bool))
    assert (x.sum().item(), (~x).tolist()) == (1, [False, True])


def test_pytorchs_way_to_make_a_tensor_names_ours():
    with pytest.raises(TypeError, match=r"Write tp\.asarray"):
        tp.tensor([1])
