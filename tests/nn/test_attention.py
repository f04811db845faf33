import numpy as np
import pytest
from nn.twins import check, refused, table, values

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn

ATTENTION = "F.scaled_dot_product_attention"
FUTURE = ~np.tri(5, dtype=bool)
SEEN = np.random.default_rng(0).random((2, 6, 3, 5)) < 0.6
PADDING = np.array([[0, 0, 0, 1, 0], [0, 1, 0, 0, 1]], bool)
GROUPED = {"enable_gqa": True}


@table(
    (ATTENTION, (3, 4), (5, 4), (5, 2), {"scale": 0.3}),
    (ATTENTION, (2, 6, 3, 4), (2, 1, 5, 4), (1, 6, 5, 2), SEEN),
    (ATTENTION, (2, 3, 4), (2, 5, 4), (2, 5, 2), (3, 5)),
    (ATTENTION, (2, 1, 2, 3, 4), (2, 5, 4), (2, 5, 2), {"is_causal": True}),
    (ATTENTION, (2, 6, 3, 4), (2, 2, 5, 4), (2, 2, 5, 3), GROUPED),
    (ATTENTION, (2, 6, 3, 4), (2, 2, 5, 4), (2, 3, 5, 3), SEEN, GROUPED),
    (ATTENTION, (2, 6, 3, 4), (2, 3, 5, 4), (2, 3, 5, 3), SEEN[:, :1], GROUPED),
    (ATTENTION, (2, 6, 3, 4), (2, 1, 5, 4), (2, 1, 5, 3), (3, 5), GROUPED),
    (ATTENTION, (6, 3, 4), (2, 5, 4), (2, 5, 3), {"is_causal": True, **GROUPED}),
    (ATTENTION, (2, 6, 1, 4), (2, 2, 5, 4), (2, 2, 5, 3), SEEN[:, :, :1], GROUPED),
    (ATTENTION, (2, 6, 1, 4), (2, 2, 5, 4), (2, 2, 5, 3), SEEN[:, :1, :1], GROUPED),
    (ATTENTION, (2, 6, 1, 4), (2, 2, 5, 4), (2, 2, 5, 3), {"is_causal": True, **GROUPED}),
    ("MultiheadAttention(8, 2, kdim=3, vdim=4)", (3, 2, 8), (5, 2, 3), (5, 2, 4), PADDING),
    (
        "MultiheadAttention(8, 2, 0, False, True)",
        (3, 8),
        (5, 8),
        (5, 8),
        {"average_attn_weights": False},
    ),
    ("MultiheadAttention(8, 2, 0, True, True, True)", *[(5, 2, 8)] * 3, PADDING, False, FUTURE),
    ("TransformerEncoderLayer(8, 2, 16, 0.0)", (5, 2, 8)),
    ("TransformerEncoderLayer(8, 4, 6, 0.0, 'gelu', 0.1, True, True)", (2, 5, 8), FUTURE, PADDING),
    ("TransformerDecoderLayer(4, 2, 6, 0.0, PReLU(), norm_first=True, bias=False)", (3, 4), (5, 4)),
    (
        "TransformerEncoder(TransformerEncoderLayer(4, 2, 6, 0.0), 2, RMSNorm(4), False)",
        (5, 2, 4),
        {"mask": FUTURE, "is_causal": True},
    ),
    (
        "Transformer(4, 2, 1, 2, 6, 0.0, batch_first=True)",
        (2, 5, 4),
        (2, 3, 4),
        {
            "tgt_mask": FUTURE[:3, :3],
            "memory_mask": FUTURE[2:],
            "src_key_padding_mask": PADDING,
            "tgt_key_padding_mask": PADDING[:, :3],
            "memory_key_padding_mask": PADDING[::-1],
        },
    ),
)
def test_layer_follows_pytorch(row):
    check(*row)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    ("batch_first", "query", "key"),
    [(False, (3, 2, 8), (5, 2, 8)), (True, (2, 3, 8), (2, 5, 8)), (False, (3, 8), (5, 8))],
)
def test_multihead_attention_follows_pytorch(batch_first, query, key, need_weights):
    padding = np.where(PADDING if len(key) == 3 else PADDING[0], -np.inf, 0)
    inputs = query, key, key, padding, need_weights, (2 * len(key) - 2, 3, 5)
    check(f"MultiheadAttention(8, 2, batch_first={batch_first})", *inputs)


@pytest.mark.parametrize("appended", [False, True])
def test_is_causal_alone_applies_the_causal_mask(appended):
    layer, x = nn.MultiheadAttention(4, 2, add_bias_kv=appended), tp.random.normal((5, 4))
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    np.testing.assert_array_equal(mask.numpy(), np.where(FUTURE, -np.inf, 0))
    expected = values(layer(x, x, x, attn_mask=mask)[0])
    out = layer(x, x, x, need_weights=False, is_causal=True)[0]
    np.testing.assert_allclose(values(out), expected, atol=1e-6)


def test_the_layers_of_a_stack_share_no_weights():
    layer = nn.TransformerEncoderLayer(4, 2, 6)
    weights = {*layer.parameters(), *nn.TransformerEncoder(layer, 2).parameters()}
    assert len(weights) == 3 * len(list(layer.parameters()))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("positions", [None, [7, 0, 5000], [[1, 2, 3], [9, 9, 0]]])
def test_rotary_embedding_multiplies_pairs_by_a_complex_phase(interleaved, positions):
    x = np.random.default_rng(0).normal(size=(2, 4, 3, 8))
    real, imaginary = ([0, 2, 4], [1, 3, 5]) if interleaved else ([0, 1, 2], [3, 4, 5])
    at = np.reshape([0, 1, 2] if positions is None else positions, (-1, 1, 3, 1))
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * at / 500 ** (np.arange(3) / 3))
    expected = x.copy()
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    layer, leaf = (
        nn.RotaryEmbedding(6, 500, interleaved=interleaved),
        tp.asarray(x, requires_grad=True),
    )
    out = layer(leaf, None if positions is None else tp.asarray(positions))
    np.testing.assert_allclose(values(out), expected, atol=1e-11)
    out.backward(out.detach())  # The transpose of a rotation undoes it.
    np.testing.assert_allclose(leaf.grad.numpy(), x, atol=1e-11)


def test_rotary_embedding_tells_far_positions_apart_in_half_precision():
    x = tp.asarray([[1, 0], [1, 0]], dtype=tp.bfloat16)
    out = nn.RotaryEmbedding(2).bfloat16()(x, tp.asarray([4000, 4001]))
    assert out.dtype is tp.bfloat16
    np.testing.assert_allclose(out[:, 0].tolist(), np.cos([4000, 4001]), atol=4e-3)


def test_attention_dropout_drops_weights():
    x = tp.zeros((100, 2))
    weights = F.scaled_dot_product_attention(x, x, tp.eye(100), dropout_p=0.5).numpy()
    assert np.unique(weights) == pytest.approx([0, 0.02])


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (
            f"{ATTENTION}(z(3, 1, 2), z(2, 1, 2), z(2, 1, 2), enable_gqa=True)",
            tp.ShapeError,
            "scaled_dot_product_attention: 2 key heads and 2 value heads do not divide 3",
        ),
        (
            "MultiheadAttention(4, 2, kdim=3)(*[z(2, 4)] * 3)",
            tp.ShapeError,
            "MultiheadAttention: q",
        ),
        ("RotaryEmbedding(3)", ValueError, "RotaryEmbedding: dim must be a positive even number"),
        ("RotaryEmbedding(2)(z(3, 2), z(4))", tp.ShapeError, "RotaryEmbedding: positions of shape"),
        ("F.rotary_embedding(z(3, 2), z(3, 2), z(3, 2))", tp.ShapeError, "rotary_embedding: cos"),
    ],
)
def test_bad_input_is_refused(source, error, message):
    refused(source, error, message)
