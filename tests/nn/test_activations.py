import numpy as np
import pytest
import torch
from nn.twins import check, evaluated, refused, table, values

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn

IN_PLACE = [
    "ReLU()",
    "ReLU6()",
    "LeakyReLU(0.2)",
    "ELU(0.7)",
    "CELU(0.5)",
    "SELU()",
    "SiLU()",
    "Mish()",
    "Hardtanh(-0.5, 3)",
    "Hardsigmoid()",
    "Hardswish()",
    "Threshold(0.5, -2)",
]
POINTWISE = [
    *IN_PLACE,
    "GELU()",
    "GELU('tanh')",
    "Sigmoid()",
    "LogSigmoid()",
    "Tanh()",
    "Softplus()",
    "Softplus(2, 3)",
    "Softsign()",
    "Hardshrink()",
    "Softshrink(0.5)",
    "Tanhshrink()",
    "PReLU()",
]
OTHERS = [
    "PReLU(4)",
    "GLU(1)",
    "Softmax(1)",
    "LogSoftmax(-1)",
    "Softmin(0)",
    "Dropout(0)",
    "Dropout(1)",
]


# PyTorch rounds the slope of Hardsigmoid to float32, so only the next test can compare it.
@table(*((source, (2, 4, 5)) for source in POINTWISE + OTHERS if source != "Hardsigmoid()"))
def test_layer_follows_pytorch(row):
    check(*row, call=lambda layer, x: layer(3 * x))


@pytest.mark.parametrize("source", POINTWISE)
def test_kinks_and_extremes_follow_pytorch(source):
    points = np.array([-1e4, -100, -3, -0.5, 0, 0.5, 3, 6, 100, 1e4], np.float32)

    def outcome(xp):
        x, layer = xp.asarray(points, requires_grad=True), evaluated(xp, source)
        out = layer(x)
        out.sum().backward()
        return np.stack([values(out), values(x.grad), values(layer(x.detach()))])

    np.testing.assert_allclose(outcome(tp), outcome(torch), 1e-5, 1e-6, strict=True)
    assert evaluated(tp, source)(tp.asarray([np.nan])).isnan().item()
    assert evaluated(tp, source).half()(tp.ones(2).half()).dtype is tp.float16


@pytest.mark.parametrize("source", IN_PLACE)
def test_in_place_overwrites_the_input_and_keeps_the_gradient(source):
    def outcome(inplace):
        x, layer = tp.linspace(-4, 7, 9, requires_grad=True), evaluated(tp, source)
        layer.inplace, hidden = inplace, x * 1
        out = layer(hidden)
        assert (out is hidden) == inplace
        out.sum().backward()
        return out.tolist(), x.grad.tolist()

    assert outcome(True) == outcome(False)


@pytest.mark.parametrize(
    ("layer", "shape", "channel"),
    [
        (nn.Dropout1d, (2000, 3), 1),
        (nn.Dropout2d, (50, 40, 2, 3), 2),
        (nn.Dropout3d, (50, 40, 2, 1, 3), 3),
    ],
)
def test_channels_are_dropped_whole(layer, shape, channel):
    x = tp.ones(shape)
    rows = layer(0.75)(x).flatten(-channel).numpy()
    assert (rows == rows[..., :1]).all()
    assert set(np.unique(rows)) == {0, 4}
    assert rows.mean() == pytest.approx(1, abs=0.1)
    assert layer(0.75).eval()(x) is x


def test_softmax_casts_before_it_rounds():
    out = F.softmax(tp.zeros(3, dtype=tp.bfloat16), dtype=tp.float32)
    assert out.tolist() == pytest.approx([1 / 3] * 3, rel=1e-6)


def test_relu_in_place_returns_its_input():
    x = tp.asarray([-1.0, 2])
    assert F.relu_(x) is x
    assert x.tolist() == [0, 2]


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    out = nn.AlphaDropout(0.3)(tp.random.normal(20_000)).numpy()
    assert (out.mean(), out.var()) == pytest.approx((0, 1), abs=0.03)
    assert np.unique(out, return_counts=True)[1].max() == pytest.approx(6000, rel=0.05)


def test_hard_gumbel_samples_follow_the_softmax_and_have_a_gradient():
    logits = tp.asarray([[0.1], [0.3], [0.6]]).log().requires_grad_()
    samples = F.gumbel_softmax(logits.expand(3, 10_000), 0.5, hard=True, dim=0)
    assert set(np.unique(values(samples))) == {0, 1}
    assert samples.mean(1).tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.02)
    samples[0].sum().backward()
    assert logits.grad.sign().flatten().tolist() == [1, -1, -1]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("F.glu(z(3))", tp.ShapeError, "glu: axis 0 of shape (3,) cannot be halved"),
        ("PReLU(2)(z(1, 3))", tp.ShapeError, "prelu: a weight of shape (2,) does not fit"),
        ("F.hardtanh(z(1), 1, 0)", ValueError, "hardtanh: max_val must be between 1 and inf"),
        ("F.elu(z(1).int(), inplace=True)", tp.DTypeError, "elu: the input must be floating"),
        ("F.dropout3d(z(2, 2))", tp.ShapeError, "dropout3d: expected an input of (N, C, D, H, W)"),
    ],
)
def test_bad_input_is_refused(source, error, message):
    refused(source, error, message)
