"""The same optimizers and methods, run on tenplug and on PyTorch."""

import pytest
import torch
from nn.twins import assert_same, sampled, twins

import tenplug as tp


@pytest.mark.parametrize(
    "source",
    [
        "SGD(p, 0.1)",
        "SGD(p, 0.1, 0.9, 0.2, 0.1)",
        "SGD(p, 0.1, 0.9, nesterov=True)",
        "Adam(p)",
        "Adam(p, 0.1, (0.0, 0.9), 1e-3, 0.1)",
        "AdamW(p, 0.1)",
        "AdamW([{'params': p[:1], 'weight_decay': 0.5}, {'params': p[1:], 'lr': 0.2}])",
    ],
)
def test_ten_steps_of_an_optimizer(source):
    def trained(xp, model):
        (x,) = sampled(xp, [(6, 4)])
        optimizer = eval(source, {**vars(xp.optim), "p": list(model.parameters())})
        for step in range(10):
            optimizer.zero_grad(set_to_none=step != 3)
            model(x).square().mean().backward()
            if step == 5:
                model[0].bias.grad = None
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.9
        return list(model.parameters())

    pair = twins("Sequential(Linear(4, 5), Tanh(), Linear(5, 2))")
    assert_same(*map(trained, (tp, torch), pair))


@pytest.mark.parametrize(
    "source",
    [
        "x.std(1)",
        "x.var((0, 2), keepdim=True)",
        "x.max(1).values",
        "x.min(-1, True)[0]",
        "x.sort(1, True).values",
        "x.max(x * 2)",
        "x.cumsum(1)",
        "x.clamp(-0.5, 0.5)",
        "x.masked_fill(x[0] > 0, 2.0)",
        "x.add(x[0], alpha=3).sub(2).mul(x).div(4).pow(2)",
        "x % 0.7 + x.detach() // 0.7",
        "x.abs().rsqrt().log()",
        "x.chunk(3, 2)[1]",
        "x.split([1, 2], 1)[1]",
        "x.unbind(1)[2]",
        "x[:, :1].squeeze().unsqueeze(-1).expand(-1, -1, 3)",
        "x.permute(2, 0, 1).flatten(1)",
        "x.mT @ x[0]",
    ],
)
def test_method(source):
    def outcome(xp):
        (x,) = sampled(xp, [(2, 3, 4)])
        out = eval(source, {"x": x})
        out.sin().sum().backward()
        return out, x.grad

    assert_same(outcome(tp), outcome(torch))
