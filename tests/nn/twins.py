"""Running the same source on tenplug and on PyTorch, with the same weights, in float64.

A row of a table is the source of a layer or a function, then its inputs. A tuple stands for normal
values of that shape, which get gradients. An array is passed as a tensor, and anything else as it
is; a dict holds keywords.
"""

import warnings

import numpy as np
import pytest
import torch

import tenplug as tp

STEP = 1e-6


def table(*rows):
    return pytest.mark.parametrize("row", rows, ids=[row[0] for row in rows])


def evaluated(xp, source):
    names = {"xp": xp, "F": xp.nn.functional, "WEIGHT": xp.asarray(np.array([1.0, 2, 3, 4]))}
    return eval(source, {**vars(xp.nn), **names})


def twins(source):
    theirs, ours = (evaluated(xp, source) for xp in (torch, tp))
    if not isinstance(theirs, torch.nn.Module):
        return ours, theirs
    generator = torch.Generator().manual_seed(0)
    for parameter in theirs.double().parameters():
        torch.nn.init.normal_(parameter, std=0.5, generator=generator)
    assert repr(ours).startswith(f"{type(theirs).__name__}(")
    assert list(ours.state_dict()) == list(theirs.state_dict())
    state = {key: tp.asarray(x.numpy()) for key, x in theirs.state_dict().items()}
    ours.double().load_state_dict(state)
    return ours, theirs


def values(x):
    return np.array(x.detach().numpy())


def assert_same(ours, theirs):
    assert len(ours) == len(theirs)
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(values(mine), values(expected), 1e-9, 1e-10, strict=True)


def sampled(xp, inputs):
    rng = np.random.default_rng(0)

    def made(x):
        if isinstance(x, tuple):
            return xp.asarray(rng.normal(size=x), requires_grad=True)
        if isinstance(x, dict):
            return {name: made(each) for name, each in x.items()}
        return xp.asarray(x.copy()) if isinstance(x, np.ndarray) else x

    return [made(x) for x in inputs]


def _tensors(result):
    if isinstance(result, tuple | list):
        return [x for part in result for x in _tensors(part)]
    return [] if result is None else [result]


class _Run:
    """One of the twins, with its inputs."""

    def __init__(self, xp, layer, inputs, call):
        self.xp, self.layer, self.call = xp, layer, call or (lambda f, *a, **k: f(*a, **k))
        self.args = sampled(xp, inputs)
        self.keywords = self.args.pop() if isinstance(self.args[-1], dict) else {}
        self.parameters = list(layer.parameters()) if isinstance(layer, xp.nn.Module) else []
        given = [*self.args, *self.keywords.values(), *self.parameters]
        self.leaves = [x for x in given if getattr(x, "requires_grad", False)]

    def outputs(self):
        return _tensors(self.call(self.layer, *self.args, **self.keywords))

    def loss(self):
        return sum((out + 1).sin().sum() for out in self.outputs() if out.requires_grad)

    def gradients(self, create_graph=False):
        return self.xp.autograd.grad(self.loss(), self.leaves, create_graph=create_graph)

    def history(self):
        """Return the outputs and gradients, then the state and outputs after some training."""
        first = [*self.outputs(), *self.gradients()]
        if not isinstance(self.layer, self.xp.nn.Module):
            return first
        first = [x.detach().clone() for x in first]
        if self.parameters:
            optimizer = self.xp.optim.SGD(self.parameters, 1e-3)
            for _ in range(10):
                optimizer.zero_grad()
                self.loss().backward()
                optimizer.step()
        self.layer.eval()
        return [*first, *self.layer.state_dict().values(), *self.outputs(), *self.gradients()]


def _check_second_derivatives(ours, theirs):
    """PyTorch lacks some of them, so they are held to differences of its gradients."""
    rng = np.random.default_rng(1)
    direction = [np.asarray(rng.normal(size=x.shape)) for x in ours.leaves]
    pairs = zip(ours.gradients(create_graph=True), direction, strict=True)
    slope = sum((grad * tp.asarray(each)).sum() for grad, each in pairs)
    sides = []
    for move in (STEP, -2 * STEP):
        for x, each in zip(theirs.leaves, direction, strict=True):
            x.data += torch.asarray(move * each)
        sides.append(theirs.gradients())
    for mine, ahead, behind in zip(tp.autograd.grad(slope, ours.leaves), *sides, strict=True):
        expected = values(ahead - behind) / (2 * STEP)
        np.testing.assert_allclose(values(mine), expected, 0, 1e-6 * abs(expected).max(initial=1))


def check(source, *inputs, call=None):
    """Compare state-dict keys, outputs, gradients, ten steps of training and second derivatives."""

    def runs():
        pair = zip((tp, torch), twins(source), strict=True)
        return [_Run(xp, layer, inputs, call) for xp, layer in pair]

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torch")
        assert_same(*(run.history() for run in runs()))
        _check_second_derivatives(*runs())


def refused(source, error, message):
    """Check the error of some source, in which `z(...)` makes zeros of a shape."""
    names = {"tp": tp, "F": tp.nn.functional, "z": lambda *shape: tp.zeros(shape)}
    with pytest.raises(error) as caught:
        eval(source, {**vars(tp.nn), **names})
    assert str(caught.value).startswith(message)
