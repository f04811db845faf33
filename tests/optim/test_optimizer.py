import copy

import numpy as np
import pytest

import tenplug as tp
from tenplug import nn, optim


def stepped(optimizer, param):
    param.grad = tp.ones_like(param)
    optimizer.step()
    return param.tolist()


def test_adam_steps_a_transposed_parameter():
    param = nn.Parameter(tp.ones((5, 7)).T)
    np.testing.assert_allclose(
        stepped(optim.Adam([param], lr=0.1), param), np.full((7, 5), 0.9), rtol=1e-6
    )


def test_every_way_of_setting_the_rate_reaches_its_tensor():
    param = nn.Parameter(tp.zeros(()))
    optimizer = optim.SGD([param], lr=1)
    (group,) = optimizer.param_groups
    stepped(optimizer, param)
    rate = group.rate_for(param)
    for change in (
        lambda: group.__setitem__("lr", 0.5),
        lambda: group.update(lr=0.25),
        lambda: group.__ior__({"lr": 0.125}),
    ):
        change()
        stepped(optimizer, param)
    assert (param.item(), rate.item()) == (-1.875, 0.125)


def test_state_exists_before_the_first_step_but_not_for_frozen_parameters():
    param, frozen = nn.Parameter(tp.ones(2)), nn.Parameter(tp.ones(2), requires_grad=False)
    state = optim.Adam([param, frozen]).state_dict()["state"]
    assert {key: sorted(value) for key, value in state.items()} == {
        0: ["exp_avg", "exp_avg_sq", "step"]
    }


def test_a_weight_listed_twice_is_updated_once():
    param = nn.Parameter(tp.zeros(()))
    assert stepped(optim.SGD([param, param], lr=1), param) == -1


def test_state_follows_a_model_that_moves():
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    optimizer = optim.SGD(model.parameters(), lr=1, momentum=0.5)
    stepped(optimizer, model.weight)
    model.to("deferred:1", tp.float64)
    assert stepped(optimizer, model.weight) == [[-2.5]]


def test_a_step_changes_what_an_old_graph_saved():
    param = nn.Parameter(tp.ones(2))
    loss = (param * param).sum()
    stepped(optim.SGD([param]), param)
    with pytest.raises(tp.AutogradError, match="changed in place"):
        loss.backward()


def test_a_copy_continues_alike_and_apart():
    param = nn.Parameter(tp.ones(2))
    optimizer = optim.AdamW([param], lr=0.1)
    stepped(optimizer, param)
    twin, twins_param = copy.deepcopy((optimizer, param))
    assert stepped(optimizer, param) == stepped(twin, twins_param)


def test_state_that_does_not_fit_changes_nothing():
    other = optim.Adam([nn.Parameter(tp.ones(3))], lr=0.5)
    optimizer = optim.Adam([nn.Parameter(tp.ones(2))], lr=0.1)
    with pytest.raises(
        tp.StateDictError, match=r"exp_avg of parameter 0 has shape \(3,\), not \(2,\)"
    ):
        optimizer.load_state_dict(other.state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.1


def test_a_momentum_that_pytorch_saved_is_kept():
    param = nn.Parameter(tp.zeros(()))
    optimizer = optim.SGD([param], lr=1, momentum=0.5)
    optimizer.load_state_dict(
        {**optimizer.state_dict(), "state": {0: {"momentum_buffer": tp.asarray(4.0)}}}
    )
    assert stepped(optimizer, param) == -3


def test_options_that_would_be_ignored_are_refused():
    params = [nn.Parameter(tp.zeros(()))]
    with pytest.raises(ValueError, match="nesterov is not supported"):
        optim.Adam([{"params": params, "nesterov": True}])
    with pytest.raises(TypeError, match="Adam: there is no option 'momentum'"):
        optim.Adam(params, momentum=0.9)
    with pytest.raises(tp.StateDictError, match="option betas is missing"):
        optim.Adam(params).load_state_dict(optim.SGD(params).state_dict())


def test_a_group_may_be_a_plain_dict():
    param = nn.Parameter(tp.zeros(()))
    optimizer = optim.SGD([param])
    optimizer.param_groups[0] = {"params": [param], "lr": 2}
    assert stepped(optimizer, param) == -2


def test_loading_keeps_the_state_tensors_and_spares_an_earlier_state_dict():
    param = nn.Parameter(tp.zeros(()))
    optimizer = optim.SGD([param], lr=1, momentum=0.5)
    fresh, velocity = (
        copy.deepcopy(optimizer.state_dict()),
        optimizer.state[param]["momentum_buffer"],
    )
    stepped(optimizer, param)
    earlier = optimizer.state_dict()
    optimizer.load_state_dict(fresh)
    assert optimizer.state[param]["momentum_buffer"] is velocity
    assert (velocity.item(), earlier["state"][0]["momentum_buffer"].item()) == (0, 1)


def test_an_option_that_is_switched_on_later_gets_its_state():
    param = nn.Parameter(tp.zeros(()))
    optimizer = optim.RMSprop([param], lr=1, alpha=0, eps=0)
    stepped(optimizer, param)
    optimizer.param_groups[0]["momentum"] = 0.5
    assert [stepped(optimizer, param) for _ in range(2)] == [-2, -3.5]
