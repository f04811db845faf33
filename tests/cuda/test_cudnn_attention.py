"""Attention and its gradients through cuDNN, against NumPy."""

import numpy as np
import pytest
from tests.cuda.library_checks import HALVES, calling, close, exact, modes, normal, unaligned

import tenplug as tp
import tenplug.nn.functional as F


@pytest.fixture(autouse=True)
def _no_lengths_seen():
    from tenplug_cuda import _cudnn_plans

    _cudnn_plans._sizes_seen.cache_clear()


def tensors(queries, keys, *, heads=(2, 2), depth=16, width=8, dtype=tp.float16):
    """Return a query, a key, a value, and a gradient for the output."""
    sizes = (queries, depth), (keys, depth), (keys, width), (queries, width)
    return [normal(*heads, *size, dtype=dtype) for size in sizes]


def with_gradients(query, key, value, grad, **options):
    inputs = [x.detach().requires_grad_() for x in (query, key, value)]
    out = F.scaled_dot_product_attention(*inputs, **options)
    out.backward(grad)
    return [out, *(x.grad for x in inputs)]


def expected_of(query, key, value, grad, attn_mask=None, is_causal=False, scale=None):
    query, key, value, grad = map(exact, (query, key, value, grad))
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    scores = scale * query @ key.swapaxes(-1, -2) + (0 if attn_mask is None else exact(attn_mask))
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:]), scores, -np.inf)
    weights = np.exp(scores - np.nan_to_num(scores.max(-1, keepdims=True)))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    of_weights = grad @ value.swapaxes(-1, -2)
    of_scores = scale * weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
    of_key, of_value = of_scores.swapaxes(-1, -2) @ query, weights.swapaxes(-1, -2) @ grad
    return weights @ value, of_scores @ key, of_key, of_value


def check_attention(*inputs, calls=2, **options):
    with calling(cudnnBackendExecute=calls):
        results = with_gradients(*inputs, **options)
    for result, expected in zip(results, expected_of(*inputs, **options), strict=True):
        close(result, expected)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("causal", [False, True])
def test_each_dtype(dtype, causal):
    check_attention(*tensors(19, 19, dtype=dtype), is_causal=causal)


@pytest.mark.parametrize("lengths", [(10, 37), (37, 10)], ids=str)
def test_the_causal_diagonal_starts_at_the_first_key(lengths):
    check_attention(*tensors(*lengths), is_causal=True)


def test_one_plan_takes_any_scale():
    inputs = tensors(12, 11)
    with calling(cudnnCompile=2):
        for scale in (0.1, 0.5, -0.25, 0.0):
            check_attention(*inputs, scale=scale, is_causal=True)


def test_heads_that_were_split_from_one_projection_are_not_copied():
    query, key, value = normal(2, 12, 3, 4, 8, dtype=tp.float16).permute(2, 0, 3, 1, 4)
    with calling(cudnnBackendExecute=1, cuLaunchKernel=1):
        out = F.scaled_dot_product_attention(query, key, value)
    assert out.transpose(1, 2).is_contiguous()
    check_attention(query, key, value, normal(2, 4, 12, 8, dtype=tp.float16))


@pytest.mark.parametrize(
    "arrange",
    [
        unaligned,
        lambda x: x.mT.contiguous().mT,
        lambda x: x[:, :, ::-1],
        lambda x: x[:1].expand(x.shape),
        lambda x: x[:, :1].expand(x.shape),
        lambda x: tp.concat([x, x[..., :1]], axis=-1)[..., :-1],
    ],
    ids=["unaligned", "transposed", "reversed", "one item", "one head", "odd rows"],
)
def test_layouts(arrange):
    check_attention(*map(arrange, tensors(9, 13)))


def test_heads_that_share_their_keys_read_them_in_place():
    query, key, value, grad = tensors(9, 13, heads=(1, 4))
    key, value = key[:, :2], value[:, :2]
    with calling(cudnnBackendExecute=1, cuLaunchKernel=1):
        out = F.scaled_dot_product_attention(query, key, value, enable_gqa=True)
    close(out, expected_of(query, key[:, [0, 0, 1, 1]], value[:, [0, 0, 1, 1]], grad)[0])


@pytest.mark.parametrize("shape", [(9, 13), (2, 1, 1, 13), (2, 9, 1), (2, 2, 9, 13)], ids=str)
def test_masks_of_each_shape(shape):
    check_attention(*tensors(9, 13), attn_mask=normal(*shape, dtype=tp.float16))


@pytest.mark.parametrize("deterministic", [False, True], ids=["exact lengths", "padded"])
@pytest.mark.parametrize("causal", [False, True])
def test_rows_that_cudnn_cannot_be_trusted_with(causal, deterministic):
    mask = np.zeros((40, 37))
    mask[1] = -np.inf
    mask[2, :3] = -np.inf  # Wholly masked only together with the causal mask.
    mask[[5, 38]] = -(2.0**120)  # So large that all scores round to it, in float64 too.
    mask[6, ::2] = 2.0**120
    mask[[7, 33]] = -128
    inputs = tensors(40, 37, heads=(1, 2), dtype=tp.bfloat16)
    with modes(deterministic=deterministic):
        check_attention(*inputs, attn_mask=tp.asarray(mask, dtype=tp.bfloat16), is_causal=causal)


def test_redone_rows_of_the_greatest_width_over_many_keys():
    inputs = tensors(9, 300, heads=(1, 1), depth=256, width=256)
    check_attention(*inputs, scale=-0.1)


def test_the_logsumexp_is_infinite_in_a_wholly_masked_row():
    query, key, value, _ = tensors(9, 13)
    mask = tp.zeros((9, 13), dtype=tp.float16)
    mask[3] = -np.inf
    out, logsumexp = tp.ops.attention.ATTENTION.apply(query, key, value, mask, 0.25, False)
    expected = np.log(np.exp(exact(query) @ exact(key).swapaxes(-1, -2) / 4).sum(-1))
    expected[..., 3] = np.inf
    np.testing.assert_allclose(exact(logsumexp), expected, 1e-4)
    assert not exact(out)[:, :, 3].any()


def test_a_nan_reaches_its_own_row_alone():
    query, key, value, _ = tensors(9, 13)
    query[0, 1, 4, 2] = np.nan
    lost = np.isnan(exact(F.scaled_dot_product_attention(query, key, value)))
    assert lost[0, 1, 4].all()
    assert lost.sum() == 8


@pytest.mark.parametrize("causal", [False, True])
def test_lengths_that_keep_changing_share_a_padded_plan(causal):
    with calling(cudnnCompile=2 * (4 + 1)):
        for length in range(20, 27):
            check_attention(*tensors(length, 50 - length, heads=(1, 1), depth=24), is_causal=causal)


def test_gradients_repeat_their_bits_on_request(emulated):
    inputs = tensors(64, 64, heads=(1, 1))

    def repeats():
        first, second = (map(exact, with_gradients(*inputs)) for _ in range(2))
        return all(map(np.array_equal, first, second))

    assert not (emulated and repeats())
    with modes(deterministic=True):
        assert repeats()


@pytest.mark.parametrize(
    "options", [{"dtype": tp.float32}, {"depth": 12}, {"width": 264}], ids=lambda x: str(*x)
)
def test_what_cudnn_lacks_is_composed(options):
    check_attention(*tensors(9, 13, **options), calls=0)


def test_a_kernel_that_cannot_be_built_warns_and_is_composed(playing):
    script = """
        x = tp.ones((1, 1, 9, 8), dtype=tp.float16)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert tp.nn.functional.scaled_dot_product_attention(x, x, x).tolist() == x.tolist()
        print(*(warning.message for warning in caught), sep="\\n")
    """
    (warning,) = playing(script, STANDIN_CUDNN_COMPILER="broken").splitlines()
    assert warning.startswith("cuda: attention will be slow: cuDNN could not build its kernel.")
    assert "NVRTC has failed" in warning
