import asyncio
import gc
import random
import threading
import weakref

import numpy as np
import pytest
import torch

import tenplug as tp
import tenplug.nn.functional as F


def leaf(values):
    return tp.asarray(values, dtype=tp.float64, requires_grad=True)


def test_gradients_add_up_over_repeated_indices_paths_and_passes():
    x = leaf([1, 2, 3])
    x[[0, 0, 2]].sum().backward()
    assert x.grad.tolist() == [2, 0, 1]
    (x * x + x).sum().backward()
    assert x.grad.tolist() == [5, 5, 8]


def test_each_grad_owns_its_memory_and_has_its_leafs_layout():
    a, b, c = leaf(np.ones((2, 3))), leaf(np.ones((2, 3))), leaf(np.ones((3, 2)))
    seed = tp.ones((2, 3), dtype=tp.float64)
    (a + b + c.T).backward(seed)
    a.grad.zero_()
    assert b.grad.sum().item() == c.grad.sum().item() == seed.sum().item() == 6
    assert c.grad.is_contiguous()
    a.grad = None
    a.sum().backward()
    a.grad[0, 0] = 5
    assert a.grad.sum().item() == 10


def test_a_gradient_has_the_dtype_and_device_of_its_leaf():
    x = tp.asarray([1.0, 2], dtype=tp.float16, requires_grad=True)
    (
        x.to("deferred:1") * tp.asarray([3.0, 4], dtype=tp.float64, device="deferred:1")
    ).sum().backward()
    assert (x.grad.dtype, x.grad.device, x.grad.tolist()) == (tp.float16, x.device, [3, 4])


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.detach().add_(1),
        lambda x: x.detach()[1:].zero_(),
        lambda x: x.data.T.fill_(2),
        tp.no_grad()(lambda x: x.__setitem__([0], 1)),
    ],
)
def test_changing_a_saved_value_is_an_error(change):
    x = leaf([[1, 2], [3, 4]])
    y = (x * x).sum()
    change(x)
    with pytest.raises(tp.AutogradError, match=r"multiply: .* changed in place"):
        y.backward()
    assert x.grad is None


def test_only_what_a_gradient_needs_is_saved():
    x, constant = leaf([1, 2]) * 1, tp.asarray([3.0, 4], dtype=tp.float64)
    y = (x * constant).sum()
    x.detach().zero_()
    y.backward()
    with pytest.raises(tp.AutogradError, match="retain_graph"):
        y.backward()


def test_a_retained_graph_runs_again():
    x = leaf(3)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12


def test_writes_that_autograd_cannot_follow_are_refused():
    x = leaf([1, 2])
    for target in (x, x[:1]):
        with pytest.raises(tp.AutogradError, match="leaf"):
            target += 1
    y = x * 2
    with tp.no_grad():
        view = y[:1]
    with pytest.raises(tp.AutogradError, match="under no_grad"):
        view += x[0]
    assert (x.tolist(), y.tolist()) == ([1, 2], [2, 4])


def test_a_view_sees_a_later_write_to_its_base():
    base, x = tp.zeros(3, dtype=tp.float64), leaf([1, 2, 3])
    view = base[1:]
    assert not view.requires_grad
    base += x * x
    view.sum().backward()
    assert x.grad.tolist() == [0, 4, 6]


VIEWS = [
    lambda t: t,
    lambda t: t.T,
    lambda t: t[len(t) // 2 :],
    lambda t: t[:, ::2],
    lambda t: t[None][0],
    lambda t: t[-1:].expand(2, -1)[:1],
]
WRITES = [
    lambda t, v: t.add_(v),
    lambda t, v: t.mul_(v),
    lambda t, v: t.copy_(v),
    lambda t, v: t.zero_(),
    lambda t, v: t.__setitem__([0], v),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_writes_through_views_differentiate_as_in_pytorch(seed):
    def program(xp):
        choose, rng = random.Random(seed).choice, np.random.default_rng(seed)
        x, v = (xp.asarray(rng.normal(size=shape), requires_grad=True) for shape in ((6, 7), 4))
        base = x * 2
        views = [choose(VIEWS)(choose(VIEWS)(base)) for _ in range(4)]
        for position, view in enumerate(views):
            choose(WRITES)(view, v[position])
        loss = sum((view * view).sum() * weight for weight, view in enumerate([base, *views], 1))
        (loss + v.sum()).backward()
        return np.concatenate([x.grad.numpy().ravel(), v.grad.numpy(), [loss.item()]])

    np.testing.assert_allclose(program(tp), program(torch), rtol=1e-12)


def test_in_place_ops_that_read_their_own_target():
    x = leaf([1, 2, 3])
    y = x * 1
    y *= y
    y[1:] += y[:-1]
    F.relu(y, inplace=True)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([1, 5, 13], [4, 8, 6])


def test_very_long_chains_run_backward_and_are_dropped():
    x = tp.asarray(1.0, device="reference", requires_grad=True)
    y = z = view = x
    for _ in range(30_000):
        y, z, view = y + 1, z * 1, view.reshape(())
    (y + view).backward()
    del y, z, view
    assert x.grad.item() == 2


@pytest.mark.usefixtures("no_collector")
def test_graphs_hold_no_cycles():
    x = leaf([1, 2, 3])
    for _ in range(2):  # The first round fills caches.
        gc.collect()
        y = x.exp()
        y = y + y[:1] * y
        y[1:] *= y[:-1].softmax(0)
        alive = weakref.ref(y)
        del y
    assert alive() is None
    assert gc.collect() == 0


def test_grad_nests_and_leaves_no_trace():
    x, w = tp.asarray(2.0), leaf(5)
    assert tp.grad(tp.grad(tp.grad(lambda x: x**4)))(x).item() == 48
    assert not tp.grad(lambda x: x * x)(x).requires_grad
    # Each level has its own variable, though both stand for the same tensor.
    assert tp.grad(lambda a: a * tp.grad(lambda b: a + b)(a))(x).item() == 1
    value, (da, db) = tp.value_and_grad(lambda a, b: a * a * w, (0, 1))(x, x)
    assert (value.item(), da.item(), db.item(), w.grad) == (20, 20, 0, None)
    da.backward()
    assert w.grad.item() == 4


SMOOTH = {
    "layer_norm": lambda F, x: F.layer_norm(x, (4,), x[0, 0, 0], x[1, 1, 1]),
    "batch_norm": lambda F, x: F.batch_norm(x, None, None, x[0, :, 0, 0], training=True),
    "conv2d": lambda F, x: F.conv2d(x, x[:, :, :2, :2], stride=2, padding=1),
    "pooling": lambda F, x: F.avg_pool2d(F.max_pool2d(x, 2, 1), 2),
    "activations": lambda F, x: F.gelu(F.silu(x)) + F.relu(x) + F.gelu(x, approximate="tanh"),
    "softmax": lambda F, x: F.softmax(x, 1) + F.log_softmax(x, -1),
    "attention": lambda F, x: F.scaled_dot_product_attention(x, x * 2, x[..., :3], is_causal=True),
    "lookups": lambda F, x: F.cross_entropy(
        F.embedding((x > 0).long()[0, 0, 0], x[0, 0]), (x > 0).long()[1, 0, 0]
    ),
    "reductions": lambda F, x: x.prod(0).sum() + x.var() + x[:, [0, 0]].cumsum(1).mean(),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives_are_pytorchs(name):
    values = np.random.default_rng(0).normal(size=(2, 3, 4, 4))
    first = tp.grad(lambda x: SMOOTH[name](F, x).sin().sum())
    ours = tp.grad(lambda x: first(x).sin().sum())(tp.asarray(values))
    x = torch.asarray(values, requires_grad=True)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        loss = SMOOTH[name](torch.nn.functional, x).sin().sum()
    torch.autograd.grad(loss, x, create_graph=True)[0].sin().sum().backward()
    np.testing.assert_allclose(ours.numpy(), x.grad.numpy(), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x**0,
        lambda x: x**3,
        lambda x: 0.0 ** (x + 1),
        abs,
        lambda x: x.prod(),
        lambda x: x[1:].prod(),
        lambda x: x.clamp(0, 2),
        lambda x: x.max(),
        lambda x: x.relu(),
        lambda x: x[:2].std(),
    ],
)
def test_gradients_at_zeros_bounds_and_ties_are_pytorchs(function):
    ours, theirs = (xp.asarray([0.0, 0, 2, 2], requires_grad=True) for xp in (tp, torch))
    for x in (ours, theirs):
        function(x).sum().backward()
    assert ours.grad.tolist() == theirs.grad.tolist()


def test_no_grad_nests_survives_errors_and_stays_in_its_thread():
    x, seen, scope = leaf(1), [], tp.no_grad()
    with scope:
        with pytest.raises(ZeroDivisionError), tp.enable_grad(), scope:
            raise ZeroDivisionError
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
    assert [*seen, tp.is_grad_enabled()] == [True, False, True]


def test_no_grad_decorates_generators_and_coroutines():
    @tp.no_grad()
    def generator():
        yield tp.is_grad_enabled()
        yield tp.is_grad_enabled()

    @tp.no_grad()
    async def coroutine():
        await asyncio.sleep(0)
        return tp.is_grad_enabled()

    assert [(inside, tp.is_grad_enabled()) for inside in generator()] == [(False, True)] * 2
    assert asyncio.run(coroutine()) is False


def test_threads_lose_no_gradient_of_a_shared_leaf():
    w = tp.zeros(2**19, device="cpu", requires_grad=True)

    def work():
        for _ in range(10):
            (w * 1.0).sum().backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert w.grad.min().item() == 40


def test_a_leaf_frozen_after_the_forward_pass_gets_no_gradient():
    x, y = leaf(2), leaf(3)
    z = x * y
    y.requires_grad = False
    z.backward()
    assert (x.grad.item(), y.grad) == (3, None)


def test_a_grad_may_seed_the_next_pass():
    x, y = leaf(1), leaf(1)
    (x + y).backward()
    (x + y).backward(y.grad)
    assert (x.grad.item(), y.grad.item()) == (2, 2)


def test_writes_that_would_silently_change_a_gradient_or_an_argument_are_refused():
    w = leaf([1, 2])
    view = tp.no_grad(lambda y: y[:1])(w * 2)
    with pytest.raises(tp.AutogradError, match="under no_grad"):
        view.mul_(5)
    with pytest.raises(tp.AutogradError, match="leaf"):
        tp.grad(lambda x: x.mul_(3).sum())(w)
    assert w.tolist() == [1, 2]


def test_a_view_lets_go_of_a_leaf_that_gets_other_elements():
    w = leaf([1, 2])
    view = w[:1]
    w.data = tp.ones(5)
    assert not view.requires_grad


def test_gradients_flow_through_lists_and_empty_selections():
    w, out, nothing = leaf(3), tp.zeros((3, 2), dtype=tp.float64), tp.zeros(3, dtype=tp.bool)
    out[nothing] = tp.ones((0, 2)) * w
    out.sum().backward()
    assert w.grad.item() == 0
    tp.asarray([1.0, w]).sum().backward()
    assert w.grad.item() == 1


def test_a_long_chain_of_views_is_short_in_memory_and_still_differentiates():
    x, v = leaf(np.arange(600.0).reshape(2, 300)), leaf(5)
    base = view = x.T * 1
    for _ in range(299):
        view = view[1:].T.T
    assert len(list(view._node.ancestry())) <= 64
    view *= v
    ((base * base).sum() + view.sum()).backward()
    expected = 2 * np.arange(600.0).reshape(2, 300)
    expected[:, -1] = expected[:, -1] * 25 + 5
    assert x.grad.tolist() == expected.tolist()
    assert v.grad.item() == 10 * (299**2 + 599**2) + 299 + 599


def launches(function):
    with tp.profile() as profile:
        function()
    return [event.name for event in profile.events]


@pytest.mark.parametrize(
    "product", [lambda x, w: x @ w.T, lambda x, w: w.T @ x, lambda x, w: F.linear(x, w.T)]
)
def test_the_gradient_of_a_transposed_weight_is_not_laid_out_again(product):
    with tp.device("reference"):  # Another backend may choose the layout of a product.
        x, w = tp.arange(9.0).reshape(3, 3), tp.ones((3, 3), requires_grad=True)
    assert "copy" not in launches((product(x, w) * x).sum().backward)


def test_slices_share_one_gradient_and_leave_other_gradients_alone():
    def gradients(xp):
        x, y = (xp.ones((50, 2), requires_grad=True) for _ in range(2))
        pieces = [*x.unbind(), x[1:4], x[::7, 1], x[:0]]
        loss = sum((piece * n).sum() for n, piece in enumerate(pieces))
        # The sum comes first in the backward pass, and hands x and y the same tensor.
        fills = launches((loss + (x + y).square().sum()).backward).count("fill")
        return x.grad.tolist(), y.grad.tolist(), fills < 5

    assert gradients(tp) == gradients(torch)


@pytest.mark.parametrize("write", ["pass", "row.mul_(x[1])", "y.mul_(x)", "y[0, 1].exp_()"])
def test_views_follow_a_base_that_changes_its_shape(write):
    def gradient(xp):
        x = xp.asarray([[1.0, 2, 3], [0, 1, -1]], requires_grad=True)
        y = x * x
        row, column = y[0], y.T[1:]
        early = (row + 1).sum()
        y.unsqueeze_(0)
        column.unsqueeze_(1)
        exec(write, {"x": x, "y": y, "row": row})
        (early + row.sin().sum() + column.cos().sum() + y.square().sum()).backward()
        return x.grad.numpy()

    np.testing.assert_allclose(gradient(tp), gradient(torch), rtol=1e-5)


def test_inference_mode_is_a_scope_and_a_decorator():
    x = leaf([1])
    with tp.inference_mode():
        inside = x * 2
    results = [inside, tp.inference_mode(x.exp)(), tp.inference_mode(False)(x.exp)()]
    assert [each.requires_grad for each in results] == [False, False, True]
