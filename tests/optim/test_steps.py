"""Ten steps of each optimizer, against PyTorch or the paper."""

import numpy as np
import pytest
import torch

import tenplug as tp
from tenplug import optim

SHAPES = [(3, 4), (), (5,)]


def gradients(step):
    rng = np.random.default_rng(step)
    return [rng.normal(size=shape) / (1 + step) for shape in SHAPES]


def built(xp, source, dtype):
    params = [
        xp.asarray(value, dtype=getattr(xp, dtype), requires_grad=True) for value in gradients(99)
    ]
    names = {**vars(xp.optim), **vars(xp.optim.lr_scheduler), "p": params}
    names["o"] = optimizer = eval(source.partition(";")[0], names)
    return params, optimizer, eval(source.partition(";")[2] or "ExponentialLR(o, 0.9)", names)


def train(xp, params, optimizer, schedule, steps):
    for step in steps:
        for param, grad in zip(params, gradients(step), strict=True):
            param.grad = xp.asarray(grad, dtype=param.dtype)
        if step == 5:
            params[2].grad = None
        optimizer.step()
        schedule.step()
    return np.concatenate([param.detach().double().numpy().ravel() for param in params])


SOURCES = [
    "SGD(p, 0.1, 0.9, 0.2, 0.1, maximize=True, foreach=False)",
    "SGD(p, 0.1); OneCycleLR(o, 0.5, 11)",
    "SGD(p, 0.1, 0.9, nesterov=True); OneCycleLR(o, 0.5, 11)",
    "Adam(p, 0.1, (0.8, 0.5), 1e-3, 0.1, True)",
    "Adam(p, 0.1, weight_decay=0.3, decoupled_weight_decay=True, maximize=True)",
    "AdamW(p, 0.1, amsgrad=True, betas=(0.9, 0.6))",
    "AdamW([('a', p[0]), ('b', p[1]), ('c', p[2])]); OneCycleLR(o, 0.5, 11)",
    "RMSprop(p)",
    "RMSprop(p, 0.1, 0.9, 1e-3, 0.1, 0.5, True, maximize=True)",
    "RMSprop([{'params': p[:1], 'centered': True}, {'params': p[1:]}]); OneCycleLR(o, 0.1, 11)",
    "Adagrad(p)",
    "Adagrad(p, 0.1, 0.2, 0.1, 0.5, 1e-3, maximize=True)",
    "Adadelta(p)",
    "Adadelta(p, 2.0, 0.5, 1e-2, 0.1, maximize=True)",
]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-5)])
@pytest.mark.parametrize("source", SOURCES)
def test_ten_steps_are_pytorchs(source, dtype, tolerance):
    ours, theirs = (train(xp, *built(xp, source, dtype), range(10)) for xp in (tp, torch))
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("source", [source for source in SOURCES if ";" not in source])
def test_pytorchs_state_continues_here(source):
    theirs, ours = built(torch, source, "float64"), built(tp, source, "float64")
    train(torch, *theirs, range(4))
    for mine, param in zip(ours[0], theirs[0], strict=True):
        mine.data = tp.asarray(param.detach().numpy())
    saved = theirs[1].state_dict()
    saved["state"] = {
        number: {name: tp.asarray(x.numpy()) for name, x in state.items()}
        for number, state in saved["state"].items()
    }
    ours[1].load_state_dict(saved)
    np.testing.assert_allclose(
        train(tp, *ours, range(4, 10)), train(torch, *theirs, range(4, 10)), rtol=1e-11
    )


def test_lamb_follows_algorithm_2_of_its_paper():
    params, optimizer, schedule = built(tp, "LAMB(p, 0.1, weight_decay=0.2)", "float64")
    params[2].detach().zero_()
    expected = []
    for position, x in enumerate(param.detach().numpy().copy() for param in params):
        m = v = 0
        for t, step in enumerate([s for s in range(10) if (s, position) != (5, 2)], 1):
            g = gradients(step)[position]
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            r = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-6) + 0.2 * x
            x = x - 0.1 * 0.9**step * (np.linalg.norm(x) / np.linalg.norm(r) or 1) * r
        expected.append(np.ravel(x))
    found = train(tp, params, optimizer, schedule, range(10))
    np.testing.assert_allclose(found, np.concatenate(expected), rtol=1e-11)


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "Adagrad", "Adadelta", "LAMB"])
def test_a_zero_gradient_in_float16_is_no_nan(name):
    param = tp.zeros(2, dtype=tp.float16, requires_grad=True)
    param.grad = tp.zeros_like(param)
    getattr(optim, name)([param]).step()
    assert param.tolist() == [0, 0]


RESUMING = """
    from tenplug import nn, optim
    from tenplug.optim.lr_scheduler import *

    def sequence(o):
        return SequentialLR(o, [LinearLR(o, total_iters=3), CosineAnnealingLR(o, 7)], [3])

    recipes = dict(
        AdamW=sequence, SGD=lambda o: OneCycleLR(o, 0.1, 10), RMSprop=lambda o: StepLR(o, 2),
        Adagrad=lambda o: LambdaLR(o, lambda step: 1 / (1 + step)), Adadelta=sequence,
        LAMB=sequence,
    )

    def train(name, steps, path):
        tp.random.seed(steps[0])
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 1))
        optimizer = getattr(optim, name)(model.parameters(), lr=0.05)
        schedule, scaler = recipes[name](optimizer), tp.amp.GradScaler(growth_interval=3)
        parts = [model, optimizer, schedule, scaler]
        if steps[0]:
            *states, random = tp.load(path)
            for part, state in zip(parts, states):
                part.load_state_dict(state)
            tp.random.set_state(random)
        for _ in steps:
            optimizer.zero_grad()
            with tp.autocast(tp.float16):
                loss = model(tp.random.normal((6, 4))).square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
        tp.save([*(part.state_dict() for part in parts), tp.random.get_state()], path)

    for name in recipes:
"""


def test_training_with_dropout_a_schedule_and_a_scaler_resumes_bit_for_bit(program, tmp_path):
    def contents(kind):
        def plain(value):
            if isinstance(value, dict):
                value = list(value.items())
            if isinstance(value, list | tuple):
                return list(map(plain, value))
            return value.numpy().tobytes() if isinstance(value, tp.Tensor) else value

        return [plain(tp.load(path)) for path in sorted(tmp_path.glob(kind + "*"))]

    whole, half = (repr(str(tmp_path / kind)) for kind in ("whole", "half"))
    first = f"train(name, range(10), {whole} + name); train(name, range(5), {half} + name)"
    program(f"{RESUMING}        {first}")
    assert len(contents("whole")) == 6
    assert all(a[0] != b[0] for a, b in zip(contents("whole"), contents("half"), strict=True))
    program(f"{RESUMING}        train(name, range(5, 10), {half} + name)")
    assert contents("half") == contents("whole")
