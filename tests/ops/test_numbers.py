"""Results that tensor libraries are known to get silently wrong."""

import math

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        (lambda x: tp.max(x, axis=1), lambda x: x.max(1)),
        (lambda x: tp.min(x.T, axis=0), lambda x: x.min(1)),
        (lambda x: x.argmax(1), lambda x: x.argmax(1)),
        (lambda x: x.argmin(1), lambda x: x.argmin(1)),
        (F.relu, lambda x: np.maximum(x, 0)),
        (lambda x: tp.clip(x, -1, 1), lambda x: np.clip(x, -1, 1)),
        (tp.sort, np.sort),
    ],
    ids=["max", "min", "argmax", "argmin", "relu", "clip", "sort"],
)
def test_a_nan_at_any_position_is_kept(ours, numpys):
    rng = np.random.default_rng(0)
    for length in range(1, 71):
        rows = rng.standard_normal((length, length), np.float32)
        np.fill_diagonal(rows, np.nan)
        np.testing.assert_array_equal(ours(tp.asarray(rows)).numpy(), numpys(rows))


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16])
def test_half_precision_accumulates_in_float32(dtype):
    ones = tp.ones(100_000, dtype=dtype)
    assert ones.mean().item() == 1
    assert ones[:8192].sum().item() == (ones[:8192] @ ones[:8192]).item() == 8192
    loss = F.cross_entropy(tp.zeros((100_000, 4), dtype=dtype), tp.zeros(100_000, dtype=tp.int64))
    assert loss.item() == pytest.approx(math.log(4), rel=1e-2)


def test_long_float32_sums_do_not_stall():
    tenths = tp.full((1, 2), 0.1).expand(2**22, 2).contiguous()
    for total in (
        tenths.sum(0)[0],
        tenths.T.contiguous().sum(1)[0],
        tenths.sum() / 2,
        tenths[:, 0].cumsum(0)[-1],
    ):
        assert total.item() == pytest.approx(0.1 * 2**22, rel=1e-6)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_division_is_numpys_at_the_edges(dtype):
    edges = np.array([np.iinfo(dtype).min, -7, -1, 0, 1, 2, 7, np.iinfo(dtype).max], dtype)
    a, b = tp.asarray(edges)[:, None], tp.asarray(edges)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal((a // b).numpy(), edges[:, None] // edges)
        np.testing.assert_array_equal((a % b).numpy(), edges[:, None] % edges)


def test_matmul_keeps_every_bit_of_float32():
    assert ((tp.full((256, 256), 1024.5) @ tp.eye(256)) == 1024.5).all()


@pytest.mark.parametrize("composed", [False, True])
def test_a_wholly_masked_attention_row_gives_zeros_and_finite_gradients(composed):
    q, k, v = (tp.random.normal((2, 3, 4), requires_grad=True) for _ in range(3))
    mask = tp.zeros((3, 3))
    mask[1] = -math.inf
    out = F.scaled_dot_product_attention(q, k, v, mask.requires_grad_(composed))
    out.sum().backward()
    assert (out[:, 1] == 0).all()
    assert (out[:, 0] != 0).all()
    assert all(tp.isfinite(x.grad).all() for x in (q, k, v))


def test_softmax_takes_infinite_and_huge_logits():
    x = tp.asarray([[0.0, -math.inf, 0], [1e30, 0, -1e30]])
    assert x.softmax(1).tolist() == [[0.5, 0, 0.5], [1, 0, 0]]
    assert F.cross_entropy(x, tp.asarray([0, 0])).item() == pytest.approx(math.log(2) / 2)


@pytest.mark.parametrize(
    "bounds", [(5,), (2, 11, 3), (5, -5, -4), (3, 3), (0, 1, 0.1), (2**62, 2**62 + 3)]
)
def test_arange_is_numpys(bounds):
    expected = np.arange(*bounds)
    expected = expected.astype(np.float32) if expected.dtype.kind == "f" else expected
    np.testing.assert_array_equal(tp.arange(*bounds).numpy(), expected, strict=True)


def test_half_precision_does_not_overflow_on_the_way_to_a_small_result():
    def half(shape, value):
        return tp.full(shape, value, dtype=tp.float16)

    assert (half((), 35_008) / tp.asarray(70_016)).item() == 0.5
    q = half((2, 64), 100)
    assert (F.scaled_dot_product_attention(q, q, q, dropout_p=1e-9) == 100).all()
    assert F.batch_norm(half((1, 1), 40_000), half(1, -40_000), half(1, 10_000)).item() == 800


def test_running_statistics_do_not_cancel():
    mean, variance = tp.full(1, 1e8), tp.full(1, 1e8)
    F.batch_norm(tp.asarray([[1.0], [3]]), mean, variance, training=True, momentum=1.0)
    assert (mean.item(), variance.item()) == (2, 2)


@pytest.mark.parametrize("hidden", [-1e9, float(np.finfo(np.float32).min)])
def test_a_row_under_a_huge_finite_mask_has_the_gradient_of_its_even_weights(hidden):
    q, k, v = (tp.random.normal((8, 4), requires_grad=True) for _ in range(3))
    F.scaled_dot_product_attention(q, k, v, tp.full((8, 8), hidden)).sum().backward()
    np.testing.assert_allclose(v.grad.numpy(), 1, rtol=1e-6)
