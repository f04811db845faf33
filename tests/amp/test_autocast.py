import threading

import numpy as np
import pytest
import torch

import tenplug as tp
import tenplug.nn.functional as F


@pytest.mark.parametrize("half", [tp.bfloat16, tp.float16])
def test_products_narrow_sums_widen_and_the_rest_is_left(half):
    x, image = tp.ones((2, 2)), tp.ones((1, 1, 2, 2))
    with tp.autocast(dtype=half):
        y, attended = x @ x, F.scaled_dot_product_attention(image, image, image)
        narrow = [y, F.linear(x, x, x[0]), F.conv2d(image, image), attended, y.relu(), y * 2]
        loss = F.cross_entropy(y, tp.asarray([0, 1]))
        wide = [y.softmax(0), y.sum(), y.exp(), F.layer_norm(y, (2,)), loss, x + y, x.tanh()]
        others = [x.double() @ x.double(), x.long() @ x.long(), y.sum(dtype=half)]
    assert {each.dtype for each in narrow} == {half}
    assert {each.dtype for each in wide} == {tp.float32}
    assert [each.dtype for each in others] == [tp.float64, tp.int64, half]


@pytest.mark.parametrize(("half", "step"), [("bfloat16", 2**-7), ("float16", 2**-10)])
def test_values_and_float32_gradients_are_pytorchs(half, step):
    def run(xp):
        rng, functional = np.random.default_rng(0), xp.nn.functional
        x, w, b, v = leaves = [
            xp.asarray(rng.normal(size=shape), dtype=xp.float32, requires_grad=True)
            for shape in ((4, 6), (5, 6), 5, (5, 3))
        ]
        with xp.autocast(str(x.device), getattr(xp, half)):
            out = functional.linear(x, w, b).relu() @ v
            out.float().square().sum().backward()
        assert {leaf.grad.dtype for leaf in leaves} == {xp.float32}
        return [out.detach().float().numpy(), *(leaf.grad.numpy() for leaf in leaves)]

    for ours, theirs in zip(run(tp), run(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=step)


def test_a_backward_pass_inside_the_scope_keeps_the_precision_of_its_forward_pass():
    x = tp.full((1, 1), 1 + 2**-20, requires_grad=True)
    y = x @ x
    with tp.autocast():
        y.backward()
    assert x.grad.item() == 2 + 2**-19


def test_the_scope_nests_decorates_and_keeps_to_its_thread_and_backend():
    x, seen = tp.ones((1, 1), device="reference"), []

    def look():
        seen.append((x @ x).dtype)

    with tp.autocast(tp.float16):
        for scope in (
            tp.autocast(enabled=False),
            tp.autocast("deferred"),
            tp.autocast("reference"),
        ):
            scope(look)()
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()
        with pytest.raises(tp.ShapeError):
            x @ tp.ones((2, 2), device="reference")
        look()
    look()
    assert seen == [tp.float32, tp.float32, tp.bfloat16, tp.float32, tp.float16, tp.float32]


def test_only_half_precision_can_be_asked_for():
    with pytest.raises(tp.DTypeError, match="autocast: dtype must be bfloat16 or float16"):
        tp.autocast(dtype=tp.float64)


def test_attention_scores_do_not_overflow_when_dropout_takes_the_composed_path():
    x = tp.full((1, 1, 2, 4), 300.0)
    with tp.autocast(tp.float16):
        out = F.scaled_dot_product_attention(x, x, x, dropout_p=1e-9)
    assert (out.dtype, out.flatten().tolist()) == (tp.float16, [300] * 8)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        ("TransformerEncoderLayer(4, 2, 8, 0.0)", (3, 2, 4)),
        ("LSTM(4, 3, 2)", (3, 2, 4)),
        ("GRU(4, 3)", (3, 2, 4)),
        ("Sequential(Conv2d(1, 2, 2), BatchNorm2d(2), ConvTranspose2d(2, 1, 2))", (2, 1, 3, 3)),
    ],
)
def test_a_float32_layer_trains_inside_the_scope(layer, shape):
    model, x = tp.nn.Sequential(tp.nn.Linear(shape[-1], shape[-1])), tp.random.normal(shape)
    model.append(eval(layer, vars(tp.nn)))

    def run(enabled):
        model.zero_grad()
        with tp.autocast(tp.float16, enabled=enabled):
            out = model(x)
            loss = (out[0] * x.flatten()[: out[0].size].reshape(out[0].shape)).sum()
        loss.backward()
        return np.concatenate([param.grad.numpy().ravel() for param in model.parameters()])

    exact, mixed = run(False), run(True)
    assert 0 < np.linalg.norm(mixed - exact) < 0.01 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    "source",
    [
        "y ** 2",
        "y.square().mean()",
        "F.mse_loss(y, -y)",
        "F.l1_loss(input=y * 200, target=y * -200)",
        "F.huber_loss(y, -y, delta=500)",
        "F.binary_cross_entropy_with_logits(y, y * 0)",
        "F.nll_loss(y, xp.asarray([0]))",
        "F.margin_ranking_loss(y * -200, y * 200, y / y)",
        "xp.nn.MSELoss()(y, y * 0)",
    ],
)
def test_squares_and_losses_have_the_range_of_float32(source):
    exact = eval(source, {"xp": torch, "F": torch.nn.functional, "y": torch.full((1, 1), 300.0)})
    with tp.autocast(tp.float16):
        ours = eval(source, {"xp": tp, "F": F, "y": tp.full((1, 1), 300.0) @ tp.ones((1, 1))})
    assert (ours.dtype, ours.item()) == (tp.float32, exact.item())
