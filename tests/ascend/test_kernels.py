"""The places where a kernel makes up for what CANN's operators lack."""

from types import SimpleNamespace

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug.plugin import DTYPES, Call


def test_every_declared_operator_has_dtypes_and_is_found():
    from tenplug_ascend import _dtypes, _libraries

    assert _dtypes.TAKES.keys() == _libraries.load().keys()


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint32", "bool"])
def test_a_copy_takes_more_axes_than_cann_does_in_any_direction(dtype):
    values = (np.arange(2**10) % 251 % 2 ** (1 + 7 * (dtype != "bool"))).astype(dtype)
    values = values.reshape([2] * 10)
    key = (slice(None, None, -1), slice(None)) * 5
    x, out = tp.asarray(values), tp.asarray(np.zeros_like(values))
    out[key[::-1]] = x.permute(*range(9, -1, -1))[key]
    assert (out.numpy()[key[::-1]] == values.T[key]).all()
    thin = (slice(0, 1), slice(None)) * 5
    assert (x[thin].expand(x.shape).contiguous().numpy() == values[thin]).all()


def test_narrowing_an_integer_wraps():
    values = np.array([5000, -5000, 2**31 - 1, -(2**31)], np.int32)
    assert tp.asarray(values).to(tp.int8).tolist() == values.astype(np.int8).tolist()


def test_integer_division_is_exact_and_never_traps():
    a = tp.asarray([2**30 + 1, -(2**31), 7, -7], dtype=tp.int32)
    b = tp.asarray([2, -1, 0, 2], dtype=tp.int32)
    assert (a // b).tolist() == [2**29, -(2**31), 0, -4]
    assert (a % b).tolist() == [1, 0, 0, 1]


def test_uint64_divides_and_shifts_in_all_its_bits():
    edges = np.array([0, 1, 3, 62, 63, 64, 2**62, 2**63 - 1, 2**63, 2**64 - 1], np.uint64)
    a, b = edges[:, None], edges[None]
    for name in ("floor_divide", "remainder", "bitwise_left_shift", "bitwise_right_shift"):
        with np.errstate(divide="ignore"):
            expected = getattr(np, name)(a, b)
        assert getattr(tp, name)(tp.asarray(a), tp.asarray(b)).tolist() == expected.tolist()


def test_floor_division_of_floats_is_pythons():
    assert (tp.asarray([1.0, -1.0]) // tp.asarray([0.1, np.inf])).tolist() == [9, -1]


def test_max_pooling_keeps_nan_and_infinities():
    x = tp.asarray([[[np.inf, np.nan, -np.inf, -np.inf, 1, np.inf, 2, 2]]], requires_grad=True)
    out = F.max_pool1d(x, 2)
    np.testing.assert_array_equal(out.detach().numpy(), [[[np.nan, -np.inf, np.inf, 2]]])
    out.backward(tp.ones_like(out))
    assert x.grad.tolist() == [[[0, 1, 1, 0, 0, 1, 1, 0]]]


def test_the_last_write_to_a_row_wins():
    x = tp.zeros((3, 2))
    x[tp.asarray([2, 0, -1, 0])] = tp.arange(8.0).reshape(4, 2)
    assert x.tolist() == [[6, 7], [0, 0], [4, 5]]


@pytest.mark.parametrize(
    ("op", "dtype", "longest"),
    [
        ("argmax", "uint8", 2**31 - 1),
        ("argmin", "float32", 2**31 - 1),
        ("argsort", "float32", 2**31 - 1),
        ("argsort", "int32", 725_000_000),
        ("argsort", "float64", 150_000_000),
    ],
)
def test_a_line_too_long_for_canns_positions_or_patience_is_declined(op, dtype, longest):
    from tenplug_ascend._table import ARRAY_KERNELS

    def prepared(length):
        def spec(size, dtype):
            return SimpleNamespace(number=False, dtype=DTYPES[dtype], shape=(size,), strides=(1,))

        x, out = spec(length, dtype), spec(length if op == "argsort" else 1, "int64")
        return ARRAY_KERNELS[op](Call(op, None, (x,), (out,), {"axis": 0, "descending": False}))

    assert prepared(longest) is not None and prepared(longest + 1) is None


def test_float64_sorts_with_nan_last_and_zeros_alike():
    values = np.array([0.0, np.nan, -0.0, -np.inf, 1 + 2**-50, 1, -np.nan, -2])
    assert tp.argsort(tp.asarray(values)).tolist() == np.argsort(values, stable=True).tolist()


@pytest.mark.parametrize("count", [1, 4, 1001])
def test_random_numbers_are_those_of_the_reference_backend(count):
    def draw(device):
        generator = tp.random.Generator(2**64 - 3, device=device)
        with tp.device(device):
            uniform = tp.random.uniform(count, generator=generator)
            return uniform.tolist(), tp.random.randint(
                0, 10**6, count, generator=generator
            ).tolist()

    assert draw("ascend") == draw("reference")
