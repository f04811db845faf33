"""The gradients of several slices of one tensor."""

import pytest
import torch
from numpy.testing import assert_allclose

import tenplug as tp

CUTS = {
    "chunks": lambda x: x.chunk(3, -1),
    "chunks out of order": lambda x: [x[:, 4:], x[:, :1], x[:, 1:4]],
    "every row": lambda x: x.unbind(),
    "rows and runs": lambda x: [x[0], x[1:19], x[19, :]],
    "a gap": lambda x: [x[:2], x[5], x[7:]],
    "overlapping": lambda x: [x[:12], x[8:], x[:12], x[12:]],
    "two axes": lambda x: [x[:10], x[:, 2], x[10:], x[3, 1:]],
    "stepped, new axes, all and none": lambda x: [x[::2], x[None, 1], x[2:4, None], x[:], x[:0]],
    "with the whole": lambda x: [*x.split(7), x],
    "slices of slices": lambda x: [part for half in x.chunk(2) for part in half.chunk(2, 1)],
}


def start(xp):
    return (xp.arange(120.0).reshape(20, 6) / 60).requires_grad_()


def loss_of(pieces):
    return sum((piece * (number + 1)).sin().sum() for number, piece in enumerate(pieces))


@pytest.mark.parametrize("of_a_leaf", [True, False])
@pytest.mark.parametrize("name", CUTS)
def test_first_and_second_derivatives_are_pytorchs(name, of_a_leaf):
    def derivatives(xp):
        x = start(xp)
        loss = loss_of(CUTS[name](x if of_a_leaf else x * 2))
        (plain,) = xp.autograd.grad(loss, x, retain_graph=True)
        (recorded,) = xp.autograd.grad(loss, x, create_graph=True)
        recorded.sum().backward()
        return [each.detach().numpy() for each in (plain, recorded, x.grad)]

    for ours, theirs in zip(derivatives(tp), derivatives(torch), strict=True):
        assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())


@pytest.mark.parametrize("name", ["chunks", "every row", "a gap", "overlapping"])
def test_a_compiled_backward_pass_gives_the_same(name):
    x, twin = start(tp), start(torch)
    tp.compile(lambda: loss_of(CUTS[name](x * 2)).backward())()
    loss_of(CUTS[name](twin * 2)).backward()
    assert_allclose(x.grad.numpy(), twin.grad.numpy(), atol=1e-5 * twin.grad.abs().max().item())


def test_pieces_that_cover_the_tensor_are_joined_in_one_op():
    x = start(tp)
    pieces = x.chunk(3, -1)
    seeds = [tp.full(piece.shape, float(number)) for number, piece in enumerate(pieces)]
    with tp.profile() as profile:
        tp.autograd.backward(pieces, seeds)
    assert [event.name for event in profile.events if event.name != "copy"] == ["concat"]
    assert x.grad.tolist() == [[0, 0, 1, 1, 2, 2]] * 20


def test_the_gradient_of_one_slice_can_be_asked_for():
    x = start(tp)
    left, right = x.chunk(2, -1)
    of_left, of_x = tp.autograd.grad((left * 2 + right * 3).sum(), [left, x])
    assert of_left.tolist() == [[2, 2, 2]] * 20
    assert of_x.tolist() == [[2, 2, 2, 3, 3, 3]] * 20
