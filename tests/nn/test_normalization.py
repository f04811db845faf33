import numpy as np
import pytest
from nn.twins import check, refused, table

import tenplug as tp
from tenplug import nn

LINE, IMAGE, VOLUME = (3, 4, 5), (2, 4, 5, 8), (2, 4, 2, 3, 2)


@table(
    ("BatchNorm1d(4, track_running_stats=False)", (5, 4)),
    ("BatchNorm1d(4, 0.1, 0.3)", LINE),
    ("BatchNorm2d(4)", IMAGE),
    ("BatchNorm2d(4, momentum=None, affine=False)", IMAGE),
    ("BatchNorm3d(4, bias=False)", VOLUME),
    ("InstanceNorm1d(4)", LINE[1:]),
    ("InstanceNorm2d(4, 0.1, 0.3, True, True)", IMAGE),
    ("InstanceNorm3d(4, affine=True, bias=False)", VOLUME),
    ("LayerNorm(8)", IMAGE),
    ("LayerNorm((5, 8), 0.1, bias=False)", IMAGE),
    ("LayerNorm(8, elementwise_affine=False)", (8,)),
    ("RMSNorm(8)", IMAGE),
    ("RMSNorm((5, 8), 0.1)", IMAGE),
    ("RMSNorm(8, elementwise_affine=False)", (8,)),
    ("GroupNorm(2, 4)", IMAGE),
    ("GroupNorm(1, 4, 0.1, False)", (5, 4)),
    ("GroupNorm(4, 4, bias=False)", VOLUME),
    ("LocalResponseNorm(3, 0.5)", IMAGE),
    ("LocalResponseNorm(2, 1.0, 0.5, 2.0)", LINE),
    ("F.normalize", LINE),
    ("F.normalize", LINE, 1.0, -1),
    ("F.normalize", LINE, 3.0, [0, 2], 2.0),
    ("F.normalize", LINE, np.inf),
    ("CosineSimilarity()", LINE, LINE),
    ("CosineSimilarity(-1)", (3, 1, 4), (5, 4)),
    ("CosineSimilarity(0)", (1, 4), (5, 4)),
    ("PairwiseDistance()", (5, 4), (4,)),
    ("PairwiseDistance(1.5, 0.1, True)", (5, 4), (5, 4)),
)
def test_layer_follows_pytorch(row):
    check(*row)


@pytest.mark.parametrize("dtype", [tp.float16, tp.float32])
def test_a_zero_vector_has_no_direction_and_a_large_one_does(dtype):
    x = tp.asarray([[0, 0], [30_000, 40_000]], dtype=dtype)
    out = nn.functional.normalize(x)
    assert out.dtype is dtype
    np.testing.assert_allclose(out.tolist(), [[0, 0], [0.6, 0.8]], atol=1e-3)


def test_resetting_forgets_weights_and_statistics():
    layer = nn.BatchNorm1d(2)
    layer(tp.random.normal((3, 2)))
    nn.init.normal_(layer.weight)
    layer.reset_parameters()
    assert [x.tolist() for x in layer.state_dict().values()] == [[1, 1], [0, 0], [0, 0], [1, 1], 0]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("GroupNorm(2, 3)", ValueError, "GroupNorm: 2 groups do not divide 3 channels"),
        ("F.group_norm(z(1, 3), 2)", tp.ShapeError, "group_norm: 2 groups do not divide"),
        ("GroupNorm(1, 2)(z(1, 3))", tp.ShapeError, "group_norm: an input of shape (1, 3) has 3"),
        ("InstanceNorm1d(2)(z(3, 2, 1))", tp.ShapeError, "InstanceNorm1d: it needs more than one"),
        ("RMSNorm(2)(z(3))", tp.ShapeError, "rms_norm: an input of shape (3,) does not end in"),
        ("F.cosine_similarity(z(2, 3), z(2, 4))", tp.ShapeError, "cosine_similarity: cannot"),
    ],
)
def test_bad_input_is_refused(source, error, message):
    refused(source, error, message)


@pytest.mark.parametrize("dtype", [tp.bfloat16, tp.float16], ids=str)
@pytest.mark.parametrize("training", [True, False])
def test_float32_weights_leave_a_batch_in_half_precision(dtype, training):
    def results(x):
        layer = nn.BatchNorm2d(3).train(training)
        nn.init.constant_(layer.weight, 1 + 2**-12)
        out = layer(x.requires_grad_())
        out.backward(grad.to(x.dtype))
        return out, x.grad, layer.weight.grad, layer.bias.grad, layer.running_var

    x, grad = tp.random.normal((2, 4, 3, 5, 5)).to(dtype)
    found, expected = results(x.clone()), results(x.float())
    assert [each.dtype for each in found] == [dtype] * 2 + [tp.float32] * 3
    for ours, wide in zip(found, expected, strict=True):
        error = 4 * tp.finfo(ours.dtype).eps * wide.abs().max().item() + 1e-5
        np.testing.assert_allclose(ours.detach().float().numpy(), wide.detach().numpy(), 0, error)
