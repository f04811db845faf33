"""Norms and losses that a compiled function joins with their neighbours, against eager code."""

import numpy as np
import pytest
from tests.cuda.library_checks import close, exact, normal

import tenplug as tp
import tenplug.nn.functional as F


def kernels_if_like_eager(function, *inputs):
    """Return the launches of a function and its gradients under autocast."""
    leaves = [x.requires_grad_() for x in inputs if x.dtype.floating]

    def step(*inputs):
        with tp.autocast("cuda", tp.bfloat16):
            loss = function(*inputs)
        return loss, *tp.autograd.grad(loss, [x for x in inputs if x.dtype.floating])

    compiled = tp.compile(step)
    found, expected = compiled(*inputs), step(*inputs)
    assert len(found) == 1 + len(leaves)
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(exact(ours), exact(theirs), 0, 2**-7 * abs(exact(theirs)).max())
    return compiled.explain(*inputs).split()


@pytest.mark.parametrize("width", [24, 256])
@pytest.mark.parametrize("norm", ["layer_norm", "rms_norm"])
def test_a_norm_in_a_residual_block(norm, width):
    def block(x, scale, weight):
        return (x + F.linear(getattr(F, norm)(x, (width,), scale), weight)).square().sum()

    kernels = kernels_if_like_eager(block, normal(50, width), normal(width), normal(width, width))
    assert {f"{norm}+cast", f"cast+{norm}_backward+add"} <= set(kernels)


def test_a_loss_reads_and_writes_half_precision_logits():
    def loss(x, weight, target):
        return F.cross_entropy(F.linear(x, weight).flatten(0, 1), target)

    kernels = kernels_if_like_eager(loss, normal(2, 3, 8), normal(37, 8), tp.arange(6) * 7)
    assert {"cast+cross_entropy", "cast+cross_entropy_backward+cast"} <= set(kernels)


@pytest.mark.parametrize("side", [5, 48])
def test_a_batch_norm_with_its_shortcut_and_activation(side):
    def block(x, weight, scale, shift):
        x = F.conv2d(x, weight)
        return (F.batch_norm(x, None, None, scale, shift, training=True) + x).relu().square().sum()

    inputs = normal(2, 3, side, side), normal(16, 3, 1, 1), normal(16), normal(16)
    assert "batch_norm+add+relu" in kernels_if_like_eager(block, *inputs)


def test_a_loss_reads_the_half_precision_result_of_a_norm():
    def loss(x, scale, target):
        return F.cross_entropy(F.batch_norm(x, None, None, scale, training=True), target)

    inputs = normal(6, 8, dtype=tp.bfloat16), normal(8), tp.arange(6)
    assert "cast+cross_entropy" in kernels_if_like_eager(loss, *inputs)


def test_the_weight_of_a_single_row_is_not_taken_for_the_row():
    def loss(x, scale, shift):
        return F.layer_norm(x, (8,), scale, shift).square().sum()

    kernels_if_like_eager(loss, normal(8), normal(8, dtype=tp.bfloat16), normal(8))
    kernels_if_like_eager(lambda x: loss(x, x, None), normal(8))


def test_a_chain_that_a_norm_cannot_take_stays_one_kernel():
    def block(x, y):
        return (F.layer_norm(x.float(), (8,)) * y + y).relu()

    inputs, compiled = (normal(6, 8, dtype=tp.bfloat16), normal(6, 8)), tp.compile(block)
    close(compiled(*inputs), exact(block(*inputs)))
    assert "\n  cast+layer_norm\n  multiply+add+relu\n" in compiled.explain(*inputs)
