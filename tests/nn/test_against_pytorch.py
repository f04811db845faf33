"""The same code, run on tenplug and on PyTorch with the same weights."""

import numpy as np
import pytest
import torch

import tenplug as tp

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def twins(make):
    theirs = make(torch.nn).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(
            parameter, std=0.5, generator=torch.Generator().manual_seed(parameter.numel())
        )
    ours = make(tp.nn).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: tp.asarray(x.numpy()) for key, x in theirs.state_dict().items()})
    return (tp, ours), (torch, theirs)


def assert_same(ours, theirs):
    assert len(ours) == len(theirs)
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(
            mine.detach().numpy(), expected.detach().numpy(), 1e-9, 1e-10, strict=True
        )


def sampled(xp, inputs):
    rng = np.random.default_rng(0)
    return [
        xp.asarray(rng.normal(size=x), requires_grad=True)
        if isinstance(x, tuple)
        else xp.asarray(x)
        for x in inputs
    ]


def results(xp, module, inputs, call):
    """Return the outputs and all gradients in training, then the outputs and state after it."""
    args = sampled(xp, inputs)
    outputs = [*call(module, *args), *call(module, *args)]
    sum(out.sin().sum() for out in outputs).backward()
    grads = [x.grad for x in (*args, *module.parameters()) if x.requires_grad]
    return [*outputs, *grads, *call(module.eval(), *args), *module.state_dict().values()]


IMAGE = (2, 4, 9, 8)
CLASSES = np.array([[0, 2, -100], [1, 1, 3]])
LAYERS = [
    ("Linear(8, 3)", IMAGE),
    ("Linear(8, 3, bias=False)", (8,)),
    ("Conv2d(4, 6, 3)", IMAGE),
    ("Conv2d(4, 6, (3, 2), 2, (1, 2), 2, 2, False)", IMAGE),
    ("Conv2d(4, 2, (2, 5), padding='same', dilation=(3, 1))", IMAGE[1:]),
    ("MaxPool2d(2)", IMAGE),
    ("MaxPool2d(3, 2, 1, ceil_mode=True)", IMAGE),
    ("MaxPool2d((2, 3), 3, 0, 2, ceil_mode=True)", IMAGE[1:]),
    ("AvgPool2d(2)", IMAGE),
    ("AvgPool2d(3, 2, 1, ceil_mode=True)", IMAGE),
    ("AvgPool2d(3, 2, 1, True, count_include_pad=False)", IMAGE),
    ("AdaptiveAvgPool2d(1)", IMAGE),
    ("AdaptiveAvgPool2d((3, 4))", IMAGE),
    ("AdaptiveAvgPool2d((4, None))", IMAGE),
    ("BatchNorm2d(4)", IMAGE),
    ("BatchNorm2d(4, momentum=None, affine=False)", IMAGE),
    ("BatchNorm1d(4, track_running_stats=False)", (5, 4)),
    ("BatchNorm1d(4, 0.1, 0.3)", (5, 4, 3)),
    ("LayerNorm(8)", IMAGE),
    ("LayerNorm((9, 8), 0.1, bias=False)", IMAGE),
    ("LayerNorm(8, elementwise_affine=False)", (8,)),
    ("Embedding(5, 3)", np.array([[0, 4, 4]])),
    ("Embedding(5, 3, padding_idx=-1)", np.array([0, 4, 4])),
    *(
        (f"{name}", IMAGE)
        for name in (
            "ReLU()",
            "LeakyReLU(0.2)",
            "GELU()",
            "GELU('tanh')",
            "SiLU()",
            "Sigmoid()",
            "Tanh()",
            "Softmax(1)",
            "LogSoftmax(-1)",
            "Flatten()",
            "Identity()",
            "Dropout(0)",
            "Dropout(1)",
        )
    ),
    ("CrossEntropyLoss()", (2, 4, 3), CLASSES),
    ("CrossEntropyLoss(reduction='none', label_smoothing=0.1)", (2, 4, 3), CLASSES),
    ("CrossEntropyLoss(WEIGHT, label_smoothing=0.2)", (3, 4), CLASSES[0]),
    ("CrossEntropyLoss(reduction='sum', ignore_index=1)", (3, 4), CLASSES[1]),
    ("CrossEntropyLoss(WEIGHT, label_smoothing=0.1)", (2, 4, 3), (2, 4, 3)),
    ("CrossEntropyLoss()", (4,), np.array(2)),
    ("MSELoss()", (3, 4), (3, 4)),
    ("TransformerEncoderLayer(8, 2, 16, 0.0)", (5, 2, 8)),
    (
        "TransformerEncoderLayer(8, 4, 16, 0.0, 'gelu', batch_first=True, norm_first=True)",
        (2, 5, 8),
        ~np.tri(5, dtype=bool),
    ),
]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer[0])
def test_layer(layer):
    source, *inputs = layer

    def make(nn):
        weight = (tp if nn is tp.nn else torch).asarray([1.0, 2, 3, 4])
        return eval(source, {**vars(nn), "WEIGHT": weight})

    assert_same(*(results(xp, module, inputs, lambda m, *x: [m(*x)]) for xp, module in twins(make)))


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    ("batch_first", "query", "key"),
    [(False, (3, 2, 8), (5, 2, 8)), (True, (2, 3, 8), (2, 5, 8)), (False, (3, 8), (5, 8))],
)
def test_multihead_attention(batch_first, query, key, need_weights):
    padding = np.array([[0, 0, 0, -np.inf, 0], [0, -np.inf, 0, 0, 0]])
    inputs = [query, key, key, padding if len(key) == 3 else padding[0], (2 * len(key) - 2, 3, 5)]

    def call(module, q, k, v, padding, mask):
        return module(q, k, v, padding, need_weights, mask)[: 1 + need_weights]

    pair = twins(lambda nn: nn.MultiheadAttention(8, 2, batch_first=batch_first))
    assert_same(*(results(xp, module, inputs, call) for xp, module in pair))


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

    assert_same(
        *(
            trained(*each)
            for each in twins(lambda nn: nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2)))
        )
    )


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
