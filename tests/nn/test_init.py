import math
import threading
from statistics import NormalDist

import numpy as np
import pytest
import torch

import tenplug as tp
from tenplug import nn
from tenplug.nn import init

ARGUMENTS = {"constant_": (3,), "sparse_": (0.5,)}
FILLS = [name for name in init.__all__ if name.endswith("_")]
FIXED = ["constant_", "dirac_", "eye_", "ones_", "zeros_"]


def filled(name, **options):
    weight = nn.Parameter(tp.full((4, 3, 2) if name == "dirac_" else (4, 3), 7.0))
    assert getattr(init, name)(weight, *ARGUMENTS.get(name, ()), **options) is weight
    return weight.numpy()


@pytest.mark.parametrize(
    ("name", "shape", "args"),
    [
        ("eye_", (3, 5), ()),
        ("constant_", (2,), (0.25,)),
        ("dirac_", (3, 5, 4), ()),
        ("dirac_", (6, 2, 3, 3), (2,)),
        ("dirac_", (2, 2, 1, 2, 3), ()),
    ],
)
def test_fixed_values_are_pytorchs(name, shape, args):
    expected = getattr(torch.nn.init, name)(torch.empty(shape), *args)
    assert getattr(init, name)(tp.empty(shape), *args).tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose3d", "tanh", "selu", "leaky_relu"])
def test_gains_are_pytorchs(name):
    assert init.calculate_gain(name) == pytest.approx(torch.nn.init.calculate_gain(name))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 2}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
    ],
)
def test_scaled_weights_have_pytorchs_distribution(name, options):
    shape, quantiles = (100, 50, 3, 3), [0.02, 0.2, 0.8, 0.98]
    torch.manual_seed(0)
    expected = np.quantile(getattr(torch.nn.init, name)(torch.empty(shape), **options), quantiles)
    got = np.quantile(getattr(init, name)(tp.empty(shape), **options).numpy(), quantiles)
    assert got == pytest.approx(expected, rel=0.04)


def test_a_linear_layer_starts_within_its_bound():
    assert nn.Linear(200, 300).weight.std().item() == pytest.approx(600**-0.5, rel=0.02)


@pytest.mark.parametrize(
    ("mean", "std", "a", "b"),
    [(0, 1, -2, 2), (0, 0.02, -2, 2), (1, 2, 0.9, 1.5), (0, 1, 5, math.inf), (3, 1, -9, 2)],
)
def test_a_truncated_normal_has_its_distribution_even_far_out(mean, std, a, b):
    values = np.sort(init.trunc_normal_(tp.empty(4000), mean, std, a, b).numpy())
    cdf = NormalDist(mean, std).cdf
    shares = [(cdf(float(x)) - cdf(a)) / (cdf(b) - cdf(a)) for x in values]
    assert a <= values[0] < values[-1] <= b
    assert np.abs(shares - np.linspace(0, 1, 4000)).max() < 0.03


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (4, 2, 3)])
def test_orthogonal_rows_or_columns_have_the_length_of_the_gain(shape):
    matrix = init.orthogonal_(tp.empty(shape), gain=2).numpy().reshape(shape[0], -1)
    assert np.linalg.svd(matrix, compute_uv=False) == pytest.approx(2, abs=1e-5)


def test_sparse_columns_have_their_zeros_in_different_places():
    zero = init.sparse_(tp.empty((10, 20)), 0.25).numpy() == 0
    assert set(zero.sum(0)) == {3}
    assert len({tuple(column) for column in zero.T}) > 10


@pytest.mark.parametrize("name", sorted({*FILLS} - {*FIXED}))
def test_a_given_generator_is_the_only_one_drawn_from(name):
    before = tp.random.get_state().tolist()
    first, again, other = (filled(name, generator=tp.random.Generator(seed)) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()
    assert tp.random.get_state().tolist() == before


@pytest.mark.parametrize("name", FILLS)
def test_skip_init_leaves_the_tensor_and_the_generator_alone(name):
    before = tp.random.get_state().tolist()
    with init.skip_init():
        assert (filled(name) == 7).all()
    assert tp.random.get_state().tolist() == before
    assert (filled(name) != 7).all()


def test_skip_init_nests_and_is_not_seen_by_other_threads():
    seen = []
    with init.skip_init():
        with pytest.raises(KeyError), init.skip_init():
            raise KeyError
        thread = threading.Thread(target=lambda: seen.append(filled("ones_").max()))
        thread.start()
        thread.join()
        assert (seen, filled("ones_").max()) == ([1], 7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: init.eye_(tp.empty(3)), r"eye_: expected 2 axes, not shape \(3,\)"),
        (lambda: init.xavier_normal_(tp.empty(3)), "xavier_normal_: expected 2 or more axes"),
        (lambda: init.dirac_(tp.empty((3, 1, 1)), 2), "dirac_: 2 groups do not divide 3"),
        (lambda: init.trunc_normal_(tp.empty(3), a=1, b=0), "trunc_normal_: .*a < b"),
        (lambda: init.normal_(tp.arange(3)), "normal_: the tensor must be floating point"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
