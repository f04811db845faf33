"""Sizes on both sides of each threshold in the kernels and their launches, against NumPy."""

from fractions import Fraction

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn, optim

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def close(x, expected, tolerance=1e-5):
    scale = max(1.0, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(x.detach().double().numpy(), expected, 0, tolerance * scale)


@pytest.fixture
def deterministic():
    tp.use_deterministic_algorithms(True)
    yield
    tp.use_deterministic_algorithms(False)


def test_elementwise_ops_at_every_alignment_and_tail():
    a, b = normal(40), normal(40)
    for start in range(5):
        for size in range(1, 14):
            out = tp.zeros(24)
            out[start + 1 :][:size] = tp.asarray(a)[start:][:size] + tp.asarray(b)[:size]
            expected = np.zeros(24, np.float32)
            expected[start + 1 :][:size] = a[start:][:size] + b[:size]
            np.testing.assert_array_equal(out.numpy(), expected)


def test_axes_that_cannot_be_merged_get_the_wide_nest():
    a = normal(*[3] * 8)
    picks, order = (slice(None, None, -2),) * 8, (3, 1, 7, 0, 5, 2, 6, 4)
    x = tp.asarray(a)[picks]
    np.testing.assert_array_equal(
        (x + x.permute(order)).numpy(), a[picks] + a[picks].transpose(order)
    )
    close(x.sum((0, 1, 2, 4, 5, 6, 7)), a[picks].sum((0, 1, 2, 4, 5, 6, 7), np.float64))


def test_a_grid_that_is_smaller_than_the_work_loops():
    size = 2**21 + 5  # More than the stand-in's device is given blocks for.
    assert (tp.arange(size).numpy() == np.arange(size)).all()


@pytest.mark.parametrize("shape", [(16, 16), (15, 70), (64, 64), (65, 129), (3, 2, 70, 33)])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_transposed_copies(shape, dtype):
    a = rng.integers(0, 256, shape).astype(dtype)
    x = tp.asarray(a)
    np.testing.assert_array_equal(x.mT.contiguous().numpy(), a.swapaxes(-1, -2))
    mirrored = x[..., ::-1].mT.contiguous()
    np.testing.assert_array_equal(mirrored.numpy(), a[..., ::-1].swapaxes(-1, -2))


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        *(((size,), (0,)) for size in (1, 5, 127, 129, 8191, 8193, 300_001)),
        *(((rows, 3), axes) for rows in (33, 70_000) for axes in ((0,), (1,))),
        ((300, 257), (0,)),
        ((9, 4100), (1,)),
        ((6, 33, 5, 70), (0, 2)),
        ((6, 33, 5, 70), (1, 3)),
    ],
    ids=str,
)
def test_reductions_by_teams_and_splits(shape, axes):
    a = normal(*shape)
    x = tp.asarray(a)
    close(x.sum(axes), a.sum(axes, np.float64))
    ties = np.round(a)
    np.testing.assert_array_equal(tp.asarray(ties).argmax(axes[0]).numpy(), ties.argmax(axes[0]))


def test_the_first_nan_wins_across_splits():
    a = normal(100_000)
    a[[70_001, 99_999]] = np.nan
    x = tp.asarray(a)
    assert x.argmax().item() == 70_001 and x.max().isnan().item()


def test_long_sums_do_not_stall():
    assert tp.ones(100_000, dtype=tp.bfloat16).mean().item() == 1
    tenths = tp.full((1, 2), 0.1).expand(3_000_000, 2)
    close(tenths.sum(0), np.full(2, 3_000_000 * float(np.float32(0.1))))


@pytest.mark.parametrize("length", [1, 31, 32, 33, 1024, 1025, 40_000])
def test_scans_of_one_to_four_levels(length):
    a = rng.integers(-9, 10, (2, length, 3))
    np.testing.assert_array_equal(tp.asarray(a).cumsum(1).numpy(), a.cumsum(1))
    np.testing.assert_array_equal(tp.asarray(a[0, :, 0]).cumsum(0).numpy(), a[0, :, 0].cumsum())


@pytest.mark.parametrize("shape", [(700, 3), (5, 513), (2, 1024), (2, 1025), (1, 5200)], ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_across_runs(shape, descending):
    a = np.round(normal(*shape) * 3)
    a[:, ::7] = np.nan
    key = np.nan_to_num(a, nan=np.inf)
    expected = np.argsort(-key if descending else key, kind="stable")
    x = tp.asarray(a)
    np.testing.assert_array_equal(tp.argsort(x, descending=descending).numpy(), expected)
    across = tp.argsort(x.mT.contiguous(), axis=0, descending=descending)
    np.testing.assert_array_equal(across.numpy(), expected.T)
    for k in {1, min(50, shape[1]), shape[1] * 3 // 5}:
        found = x.topk(k, largest=descending).indices
        np.testing.assert_array_equal(found.numpy(), expected[:, :k])


def test_of_repeated_indices_the_last_is_written():
    index, values = rng.integers(-7, 7, 3000), normal(3000, 5)
    x, expected = tp.zeros((9, 5)), np.zeros((9, 5), np.float32)
    x[tp.asarray(index)] = tp.asarray(values)
    for row, value in zip(index, values, strict=True):
        expected[row] = value
    np.testing.assert_array_equal(x.numpy(), expected)


def test_a_deterministic_scatter_adds_in_the_order_of_its_values(deterministic):
    index, values = rng.integers(0, 3, (2500, 2)), normal(2500, 2)
    expected = np.zeros((3, 2), np.float32)
    np.add.at(expected, (index, np.arange(2)), values)
    found = tp.zeros((3, 2)).scatter_add(0, tp.asarray(index), tp.asarray(values))
    np.testing.assert_array_equal(found.numpy(), expected)


def test_the_gradient_of_a_half_embedding_is_summed_in_float32():
    weight = tp.zeros((4, 3), dtype=tp.bfloat16, requires_grad=True)
    F.embedding(tp.full((1024,), 2), weight).sum().backward()
    assert weight.grad[:, 0].tolist() == [0, 0, 1024, 0]


def test_writing_rows_in_place_does_not_copy_the_rest(launches):
    cache, rows, values = tp.zeros((1000, 8)), tp.asarray([5]), tp.ones((1, 8))
    before = launches()
    cache.index_copy(0, rows, values)
    copying = launches() - before
    cache[rows] = values
    assert launches() - before == 2 * copying - 1


@pytest.mark.parametrize("shape", [(70_000, 2), (37, 17), (9, 513), (3, 1025), (2, 4099)], ids=str)
def test_rows_for_every_size_of_team(shape):
    a = normal(*shape) * 3
    a[0, 1:] = -np.inf
    weights = np.exp(a.astype(np.float64) - a.max(-1, keepdims=True))
    close(tp.asarray(a).softmax(-1), weights / weights.sum(-1, keepdims=True), 1e-6)


@pytest.mark.parametrize("norm", ["layer", "batch"])
def test_norms_lose_no_digits_to_a_large_mean(norm):
    a = normal(3, 5000) * 0.01 + 10_000
    wide = a.astype(np.float64)
    expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
    x = tp.asarray(a)
    found = F.layer_norm(x, (5000,)) if norm == "layer" else nn.BatchNorm1d(3)(x.mT).mT
    close(found, expected)


@pytest.mark.parametrize(("keys", "width"), [(1, 3), (256, 64), (257, 80), (700, 300)])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_for_decoding_joins_its_chunks(keys, width, causal):
    q, k, v = normal(2, 2, 3, 20), normal(2, 2, keys, 20), normal(2, 2, keys, width)
    seen = np.broadcast_to(np.tri(3, keys, dtype=bool), (2, 1, 3, keys)).copy()
    if not causal:
        seen = rng.random(seen.shape) < 0.8
        seen[0, 0, 0], seen[1, 0, 1, :256] = False, False
    weights = np.exp(q.astype(np.float64) @ k.swapaxes(-1, -2) / 20**0.5) * seen
    expected = weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    options = {"is_causal": True} if causal else {"attn_mask": tp.asarray(seen)}
    close(F.scaled_dot_product_attention(*map(tp.asarray, (q, k, v)), **options), expected)


@pytest.mark.parametrize("sizes", [(1, 1, 1), (63, 17, 65), (130, 33, 64)], ids=str)
def test_integer_products_by_tiles(sizes):
    m, k, n = sizes
    a, b = rng.integers(-(2**40), 2**40, (2, 1, m, k)), rng.integers(-(2**40), 2**40, (3, n, k))
    np.testing.assert_array_equal((tp.asarray(a) @ tp.asarray(b).mT).numpy(), a @ b.swapaxes(1, 2))


def test_a_step_of_many_parameters_takes_a_few_launches(launches):
    sizes = [*range(1, 200), 9000]
    parameters = [nn.Parameter(tp.full((size,), float(size))) for size in sizes]
    for parameter in parameters:
        parameter.grad = tp.ones_like(parameter)
    optimizer = optim.Adam(parameters, lr=0.25)
    optimizer.step()
    before = launches()
    optimizer.step()
    assert launches() - before <= 8
    for size, parameter in zip(sizes, parameters, strict=True):
        close(parameter, np.full(size, size - 0.5), 1e-6)


def test_offsets_beyond_32_bits():
    x = tp.empty(2**31 + 8, dtype=tp.uint8)
    ends = x[:: 2**31 + 7]
    ends.copy_(tp.asarray([3, 5], dtype=tp.uint8))
    assert (ends.sum().item(), x[-1].item(), x[tp.asarray([2**31 + 7])].item()) == (8, 5, 5)
    del x, ends
    tp.hal.empty_cache()


def test_counts_beyond_32_bits(emulated, request):
    if emulated and not request.config.getoption("keyword"):
        pytest.skip("This takes minutes when emulated, so it runs only if chosen with -k.")
    x = tp.zeros(2**31 + 8, dtype=tp.uint8)
    x[-1] = 1
    assert (x.sum().item(), x.argmax().item()) == (1, 2**31 + 7)


def test_a_scatter_adds_subnormals():
    tiny, index = 2.0**-140, tp.asarray([0, 0, 1, 2, 2])
    values = tp.asarray([tiny, tiny, 0.0, 2.0**-125, -(2.0**-125) + tiny])
    found = tp.asarray([0.0, tiny, 0.0]).scatter_add(0, index, values)
    assert found.tolist() == [2 * tiny, tiny, tiny]


@pytest.mark.parametrize("dtype", [tp.float32, tp.float64], ids=str)
def test_a_product_does_not_overflow_in_its_parts(dtype):
    counting = tp.arange(3000).to(dtype)
    assert counting.prod().item() == 0 and not tp.cumulative_prod(counting).any().item()
    factors = tp.asarray([[2.0**100] * 8 + [2.0**-100] * 8] * 700, dtype=dtype)
    assert (factors.prod().item(), factors.prod(0)[::8].tolist()) == (1, [np.inf, 0])
    special = tp.asarray([[0, np.inf], [np.nan, 1], [-np.inf, 2], [-0.0, 2]], dtype=dtype)
    assert str(special.prod(1).tolist()) == "[nan, nan, -inf, -0.0]"


def test_a_running_product_of_several_chunks():
    signs = rng.choice(np.float32([-1, 1]), 2**17 + 3)
    np.testing.assert_array_equal(tp.cumulative_prod(tp.asarray(signs)).numpy(), signs.cumprod())


@pytest.mark.parametrize(
    ("source", "target", "power"),
    [
        (tp.float64, tp.float16, 0),
        (tp.float64, tp.bfloat16, 0),
        (tp.int32, tp.bfloat16, 30),
        (tp.int64, tp.bfloat16, 62),
    ],
    ids=str,
)
def test_a_cast_to_half_precision_rounds_once(source, target, power):
    unit = Fraction(tp.finfo(target).eps) * 2**power
    nudge, low = (1 if power else Fraction(1, 2**50)), 2**power
    # Just beside the ties, each on the side away from its even neighbour, and then on them.
    near = [low + unit / 2 + nudge, low + 3 * unit / 2 - nudge, low + unit / 2, low + 3 * unit / 2]
    for sign in (1, -1):
        x = tp.asarray([(int if power else float)(sign * each) for each in near], dtype=source)
        assert x.to(target).double().tolist() == [sign * (low + n * unit) for n in (1, 1, 0, 2)]


def test_a_half_nan_has_a_sign():
    x = tp.asarray(np.array([0xFE00, 0x7E00], np.uint16).view(np.float16))
    assert x.signbit().tolist() == [True, False]
