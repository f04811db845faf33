import math

import numpy as np
import pytest
import torch

import tenplug as tp
from tenplug.ops import clipping


def with_grads(xp, *grads, dtype="float32"):
    params = []
    for grad in grads:
        params.append(xp.zeros(np.shape(grad), dtype=getattr(xp, dtype), requires_grad=True))
        params[-1].grad = xp.asarray(grad, dtype=getattr(xp, dtype))
    return [*params, xp.zeros(2, requires_grad=True)]


@pytest.mark.parametrize(
    "call",
    [
        "clip_grad_norm_(p, 1.5)",
        "clip_grad_norm_(p, 100)",
        "clip_grad_norm_(iter(p), 2, 1)",
        "clip_grad_norm_(p, 2, 3.5)",
        "clip_grad_norm_(p, 2, 'inf')",
        "clip_grad_norm_(p[0], 1)",
        "clip_grad_norm_(p[2:], 1)",
        "clip_grad_value_(p, 2.5) or 0",
    ],
)
def test_clipping_is_pytorchs(call, no_host_reads):
    def clipped(xp, functions):
        params = with_grads(xp, [[3, -4], [0, 1]], -12)
        with no_host_reads():
            result = eval(call, {**vars(functions), "p": params})
        return [float(result), *params[0].grad.flatten().tolist(), params[1].grad.item()]

    np.testing.assert_allclose(clipped(tp, clipping), clipped(torch, torch.nn.utils), rtol=1e-6)


def test_a_float16_norm_does_not_overflow_and_a_tied_weight_counts_once():
    param, _ = with_grads(tp, [30_000, 40_000], dtype="float16")
    assert clipping.clip_grad_norm_([param, param], 5).item() == 50_000
    assert param.grad.tolist() == [3, 4]


def test_a_norm_that_is_not_finite_can_be_an_error():
    params = with_grads(tp, [math.inf], [5])
    with pytest.raises(RuntimeError, match="clip_grad_norm_: the norm of the gradients is inf"):
        clipping.clip_grad_norm_(params, 1, error_if_nonfinite=True)
    assert params[1].grad.item() == 5
