"""Starting passes, watching them, and gradients as functions."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
import torch

import tenplug as tp


def several_results(xp, x, w):
    y = x * w
    xp.autograd.backward([y, y.sum(), y], [w.detach(), None, x.detach()])
    return x.grad, w.grad


def chosen_inputs(xp, x, w):
    y = x * w
    (y * y * w).sum().backward(inputs=[x, y])
    return x.grad, y.grad, w.grad


def by_a_result_and_what_it_came_from(xp, x, w):
    y = x.exp()
    return *xp.autograd.grad([(y * x).sum(), y], [y, x, x, w], [None, w], allow_unused=True), x.grad


def gradient_penalty(xp, x, w):
    (slope,) = xp.autograd.grad((x * w).tanh().sum(), x, create_graph=True)
    (slope * slope).sum().backward()
    return x.grad, w.grad


def by_the_seed(xp, x, w):
    return xp.autograd.grad(xp.autograd.grad(x**3, x, w, create_graph=True)[0].sum(), w)


def hooks_in_order(xp, x, w):
    seen, y = [], x * w
    y.register_hook(lambda grad: grad * 2)
    y.register_hook(seen.append)
    y.register_hook(lambda grad: grad + 1)
    y.register_hook(lambda grad: grad * 100).remove()
    x.register_hook(lambda grad: -grad)
    y.retain_grad()
    for _ in range(2):
        (y * y + y).sum().backward(retain_graph=True)
    return *seen, x.grad, y.grad, *xp.autograd.grad(y.sum(), y)


def a_hook_keeps_its_value_and_retain_grad_follows_writes(xp, x, w):
    seen, y = [], x * w
    y.register_hook(seen.append)
    y.retain_grad()
    y *= 3
    view = y[1:]
    view.retain_grad()
    (view * view).sum().backward()
    return *seen, y.grad, view.grad


@pytest.mark.parametrize(
    "program",
    [
        several_results,
        chosen_inputs,
        by_a_result_and_what_it_came_from,
        gradient_penalty,
        by_the_seed,
        hooks_in_order,
        a_hook_keeps_its_value_and_retain_grad_follows_writes,
    ],
)
def test_a_pass_does_what_pytorchs_does(program):
    def run(xp):
        x, w = (xp.asarray(np.array(v), requires_grad=True) for v in ([0.5, -1], [2.0, 0.25]))
        return [[np.nan] * 2 if g is None else g.tolist() for g in program(xp, x, w)]

    for ours, theirs in zip(run(tp), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_recorded_grad_adds_up_and_differentiates():
    x = tp.asarray(2.0, requires_grad=True)
    for _ in range(2):
        (x**3).backward(create_graph=True)
    assert (x.grad.item(), tp.autograd.grad(x.grad, x)[0].item()) == (24, 24)


def test_a_hook_may_keep_or_overwrite_its_gradient():
    a, b = (tp.ones(2, requires_grad=True) for _ in range(2))
    kept, y = [], a + 0
    y.register_hook(lambda grad: kept.append(grad.mul_(5)))
    for _ in range(2):
        ((y + b) * 2).sum().backward(retain_graph=True)
    assert [each.tolist()[0] for each in (*kept, a.grad, b.grad)] == [10, 10, 20, 4]


def test_a_failing_hook_leaves_every_grad_as_it_was():
    a, b = (tp.ones(2, requires_grad=True) for _ in range(2))
    with (
        a.register_hook(lambda grad: grad[:1]),
        pytest.raises(tp.ShapeError, match="register_hook"),
    ):
        (a * b).sum().backward()
    assert (a.grad, b.grad) == (None, None)


def test_gradients_that_nobody_asked_for_are_not_computed():
    x, w = (tp.ones((2, 2), requires_grad=True) for _ in range(2))
    y = (x @ w).sum()
    with tp.profile() as profile:
        tp.autograd.grad(y, x)
    assert [event.name for event in profile.events].count("matmul") == 1


def test_set_grad_enabled_is_a_call_a_scope_and_a_decorator():
    decorated = tp.set_grad_enabled(False)(tp.is_grad_enabled)
    with tp.set_grad_enabled(False):
        seen = [tp.is_grad_enabled()]
    seen += [tp.is_grad_enabled(), decorated()]
    with tp.enable_grad():
        tp.set_grad_enabled(False)
        seen.append(tp.is_grad_enabled())
    assert [*seen, tp.is_grad_enabled()] == [False, True, False, False, True]


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True)
class Layer:
    weight: object
    bias: object = None


def test_a_gradient_is_nested_like_its_argument():
    def loss(scale, params, *, shift):
        layer, (a, _) = params.pop("layers")[0], params["pair"]
        return scale * layer.weight * a * a + shift, {"twice": a * 2, "name": "loss"}

    two, three = tp.asarray(2.0), tp.asarray(3.0)
    params = {"layers": [Layer(two)], "pair": Pair(three, three)}
    (value, aux), (grads, by_scale) = tp.value_and_grad(loss, (-1, 0), True)(two, params, shift=1)
    assert (value.item(), by_scale.item(), aux["twice"].item(), aux["name"]) == (37, 18, 6, "loss")
    assert (grads["layers"][0].weight.item(), grads["layers"][0].bias) == (18, None)
    assert (grads["pair"].first.item(), grads["pair"].second.item()) == (24, 0)
    assert not aux["twice"].requires_grad


def test_an_outer_level_differentiates_through_aux():
    inner = tp.grad(lambda b, a: (b * b, a * a * b), has_aux=True)
    assert tp.grad(lambda a: inner(tp.asarray(5.0), a)[1])(tp.asarray(3.0)).item() == 30


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("tp.autograd.grad(x * 2, w)", "grad: the outputs do not depend on input 0"),
        ("tp.autograd.grad(x * 2, [x, w.detach()])", "grad: input 1 does not depend on one with"),
        ("tp.autograd.backward([x, w], [x])", "for each of 2 results, not 1"),
        ("x.backward(inputs=[])", "backward: there must be at least one input"),
        ("x.detach().retain_grad()", "retain_grad: this tensor does not require"),
        ("tp.grad(lambda a: (a, a))(x)", "pass has_aux=True"),
        ("tp.grad(lambda a: a, has_aux=True)(x)", "must return a pair"),
        ("tp.grad(lambda a: a > 0)(x)", "returned bool, which has no gradient"),
        ("tp.grad(sum)([x, 3])", "argument 0 is or holds int"),
        ("tp.grad(tp.add, (0, -2))(x, w)", "names one argument twice"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    x, w = (tp.ones((), requires_grad=True) for _ in range(2))
    with pytest.raises((tp.TenplugError, TypeError, ValueError), match=message):
        eval(mistake, {"tp": tp, "x": x, "w": w})


def test_grad_takes_only_inputs_if_it_is_true():
    x = tp.asarray(3.0, requires_grad=True)
    assert tp.autograd.grad(x * x, x, only_inputs=True)[0].item() == 6
    with pytest.raises(ValueError, match="grad: only_inputs must be true"):
        tp.autograd.grad(x * x, x, only_inputs=False)
