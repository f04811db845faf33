import copy

import pytest
import torch
from nn.twins import assert_same, check, refused, sampled, table, twins

import tenplug as tp
from tenplug import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated:FutureWarning")


@table(
    ("utils.weight_norm(Conv1d(2, 3, 2))", (2, 2, 4)),
    ("utils.weight_norm(Conv1d(2, 3, 2), dim=2)", (2, 2, 4)),
    ("utils.weight_norm(Linear(2, 3), dim=None)", (4, 2)),
    ("utils.weight_norm(GRU(2, 3), 'weight_hh_l0')", (3, 1, 2)),
)
def test_weight_norm_is_pytorchs(row):
    check(*row)


@pytest.mark.parametrize("kind", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize("source", ["Linear(3, 3)", "ConvTranspose1d(4, 4, 2)"])
def test_two_calls_share_a_backward_pass_and_removal_keeps_the_weight(kind, source):
    def outcome(xp, layer):
        (x,) = sampled(xp, [(4, 3)])
        layer(layer(x)).sum().backward()
        grads = [parameter.grad for parameter in layer.parameters()]
        state = [layer.eval()(x), *layer.state_dict().values()]
        getattr(xp.nn.utils, f"remove_{kind}")(layer)
        assert list(layer.state_dict()) == ["bias", "weight"]
        return [*grads, *state, layer.weight, layer(x)]

    assert_same(*map(outcome, (tp, torch), twins(f"utils.{kind}({source})")))


@pytest.mark.parametrize("norm", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_it_compiles(norm):
    eager, x = norm(nn.Linear(3, 2)).double(), tp.eye(3).double()
    layer = copy.deepcopy(eager)
    compiled = tp.compile(layer)
    for _ in range(4):
        assert_same([compiled(x)], [eager(x)])
    assert_same([layer(x)], [eager(x)])


def test_only_a_parameter_is_normed_and_only_a_norm_removed():
    refused("utils.weight_norm(ReLU())", AttributeError, "get_parameter: ReLU has no parameter")
    refused("utils.remove_weight_norm(Linear(1, 1))", ValueError, "remove_weight_norm: Linear.")
