"""A backend with no eager kernel takes whole regions, and the core runs what is left."""

import numpy as np
import pytest
import vendor_backend

import tenplug as tp
from tenplug import nn


@pytest.fixture
def regions():
    vendor_backend.regions.clear()
    return vendor_backend.regions


def without_eager_kernels(function, *inputs):
    """Return the result of the second compiled call, and what that left to the host."""
    compiled = tp.compile(function)
    with tp.no_grad():
        compiled(*inputs)
        tp.fallbacks(reset=True)
        return compiled(*inputs), tp.fallbacks()


def test_a_whole_model_is_one_launch_of_ops_that_were_not_decomposed(regions):
    model = nn.Sequential(nn.Flatten(), nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3), nn.Softmax(-1))
    x = tp.random.normal((4, 2, 3))
    expected = model(x).detach().numpy()
    out, on_host = without_eager_kernels(model.to("vendor"), x.to("vendor"))
    np.testing.assert_allclose(out.numpy(), expected, rtol=1e-5)
    assert (regions, on_host) == ([["reshape", "linear", "relu", "linear", "softmax"]], {})


def test_the_core_partitions_round_what_is_not_claimed(regions):
    def work(x):
        first = (x * 2).sin() + 1
        return first * (x + 3), (x * 4).cos()

    values = np.arange(3, dtype=np.float32)
    (a, b), on_host = without_eager_kernels(work, tp.asarray(values, device="vendor"))
    np.testing.assert_allclose(a.numpy(), (np.sin(values * 2) + 1) * (values + 3), rtol=1e-6)
    np.testing.assert_allclose(b.numpy(), np.cos(values * 4), rtol=1e-6)
    assert regions == [["multiply", "add", "multiply"], ["add", "multiply"]]
    assert on_host == {"sin": 1, "cos": 1}


def test_updates_stay_on_the_device():
    total, x = (tp.asarray([1.0, 1.0], device="vendor") for _ in range(2))
    out, on_host = without_eager_kernels(lambda x: total.add_(x.softmax(-1)) * 2, x)
    assert (out.tolist(), total.tolist(), on_host) == ([4, 4], [2, 2], {})
