import math

import numpy as np
import pytest
import torch

import tenplug as tp
from tenplug import optim
from tenplug.amp import GradScaler


def step(scaler, optimizer, param, slope):
    optimizer.zero_grad()
    scaler.scale((param * param * slope).sum()).backward()
    scaler.step(optimizer)
    scaler.update()


def test_scales_and_steps_are_pytorchs():
    def run(xp):
        param = xp.asarray([1.0, -2], requires_grad=True)
        optimizer = xp.optim.Adam([param], lr=0.1)
        scaler, seen = xp.amp.GradScaler(str(param.device), 8.0, 4.0, 0.25, 2), []
        for slope in (math.inf, 1, 2, 3, math.nan, 1, 1e38, 1, 1, 1):
            step(scaler, optimizer, param, slope)
            seen.append([scaler.get_scale(), *param.tolist()])
        return seen, scaler.state_dict()

    (ours, our_state), (theirs, their_state) = run(tp), run(torch)
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    assert our_state == their_state


@pytest.mark.parametrize("name", ["SGD", "AdamW", "RMSprop", "Adagrad", "Adadelta", "LAMB"])
def test_a_skipped_step_changes_nothing_and_is_the_same_ops(name, no_host_reads):
    param = tp.asarray([1.0, -2], requires_grad=True)
    options = {"momentum": 0.9} if name in ("SGD", "RMSprop") else {}
    optimizer, scaler = getattr(optim, name)([param], lr=0.1, **options), GradScaler()
    states, calls = [], []
    for slope in (1.0, math.inf, 1.0):
        with no_host_reads(), tp.profile() as profile:
            step(scaler, optimizer, param, slope)
        states.append([x.tolist() for x in (param, *optimizer.state[param].values())])
        calls.append([event.name for event in profile.events])
    assert states[0] == states[1] != states[2]
    assert calls[0] == calls[1] == calls[2]
    assert (optimizer.state[param]["step"].item(), scaler.get_scale()) == (2, 2**15)


def test_scaling_saves_a_gradient_that_float16_would_lose():
    def gradient(enabled):
        weight = tp.ones((1, 1), requires_grad=True)
        scaler = GradScaler(enabled=enabled)
        with tp.autocast(tp.float16):
            loss = (tp.ones((1, 1)) @ weight).sum() * 2.0**-30
        scaler.scale(loss).backward()
        scaler.unscale_(optim.SGD([weight]))
        return weight.grad.item()

    assert (gradient(False), gradient(True)) == (0, 2.0**-30)


def test_an_optimizer_with_its_own_step_is_skipped_too():
    class Counting(optim.Optimizer):
        steps = 0

        def step(self):
            self.steps += 1

    param = tp.ones(1, requires_grad=True)
    optimizer, scaler = Counting([param], {}), GradScaler()
    for slope in (1, math.inf, 1):
        step(scaler, optimizer, param, slope)
    assert optimizer.steps == 2


def test_the_scale_never_reaches_zero_or_infinity():
    param = tp.ones(1, requires_grad=True)
    for scale, slope in ((2.0**127, 0.0), (2.0**-127, math.nan)):
        scaler = GradScaler(init_scale=scale, growth_interval=1)
        step(scaler, optim.SGD([param]), param, slope)
        assert scaler.get_scale() == scale


def test_calls_out_of_order_and_half_weights_are_refused():
    param = tp.ones(1, requires_grad=True)
    optimizer, scaler = optim.SGD([param], lr=1), GradScaler()
    with pytest.raises(RuntimeError, match="update: there has been no step"):
        scaler.update()
    scaler.scale(param.sum()).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    for again in (scaler.unscale_, scaler.step):
        with pytest.raises(RuntimeError, match="since the last update"):
            again(optimizer)
    assert param.item() == 0
    half = tp.ones(1, dtype=tp.float16, requires_grad=True)
    half.sum().backward()
    with pytest.raises(tp.DTypeError, match="Keep the weights in float32"):
        scaler.step(optim.SGD([half]))
