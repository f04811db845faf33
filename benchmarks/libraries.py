"""Each case in each library. A library may offer several settings; its best one counts."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.workloads import CASES, CHAINS, THREADS, Workload, initial_weight, inputs, network

RATE = 1e-4

FIRST_RESULT = {
    "tenplug": "import tenplug as xp; x = xp.asarray([1.0, 2.0]); print((x + x).sum().item())",
    "torch": "import torch as xp; x = xp.asarray([1.0, 2.0]); print((x + x).sum().item())",
    "numpy": "import numpy as xp; x = xp.asarray([1.0, 2.0]); print((x + x).sum().item())",
}


def _repeated(kind: str, a: Any, b: Any) -> Callable[[int], Any]:
    # The operator stands in the loop itself: a call round it would cost as much as a small add.
    def add(count: int) -> Any:
        for _ in itertools.repeat(None, count):
            out = a + b
        return out

    def matmul(count: int) -> Any:
        for _ in itertools.repeat(None, count):
            out = a @ b
        return out

    return matmul if kind == "matmul" else add


def _calling(function: Callable[..., Any], *args: Any) -> Callable[[int], Any]:
    def run(count: int) -> Any:
        for _ in range(count):
            out = function(*args)
        return out

    return run


def training_step(
    name: str, xp: Any, channels_last: bool = False, **adam: Any
) -> tuple[Callable[..., Any], list[Any]]:
    """Return one step of training in tenplug or PyTorch, and its arguments."""
    model, (x, y) = network(name, xp.nn, xp.arange), map(xp.asarray, inputs(name))
    shapes = {key: tuple(value.shape) for key, value in model.state_dict().items()}
    model.load_state_dict({key: xp.asarray(initial_weight(key, shapes[key])) for key in shapes})
    if channels_last:
        model, x = (each.to(memory_format=xp.channels_last) for each in (model, x))
    optimizer = xp.optim.Adam(model.parameters(), lr=RATE, **adam)

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = xp.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step, [x, y]


def in_framework(name: str, xp: Any, compiled: bool, *options: Any, **adam: Any) -> Workload:
    kind = CASES[name].kind
    if kind == "step":
        step, data = training_step(name, xp, *options, **adam)
        run = _calling(xp.compile(step) if compiled else step, *data)
        return Workload(run, lambda loss: np.asarray(loss.item()))
    data = [xp.asarray(array).requires_grad_(kind == "tracked_add") for array in inputs(name)]
    run = _calling(xp.compile(CHAINS[name]), *data) if kind == "chain" else _repeated(kind, *data)
    return Workload(run, lambda out: out.detach().numpy())


def tenplug(name: str) -> list[Workload]:
    import tenplug as tp

    tp.use("cpu", strict=True)
    tp.set_num_threads(THREADS)
    return [in_framework(name, tp, name.endswith("-compiled"))]


def torch(name: str) -> list[Workload]:
    import torch

    torch.set_num_threads(THREADS)
    layouts = [False, True] if name == "cnn" else [False]
    return [
        in_framework(name, torch, False, channels_last, fused=True) for channels_last in layouts
    ]


def numpy(name: str) -> list[Workload]:
    kind = CASES[name].kind
    return (
        [Workload(_repeated(kind, *inputs(name)), np.asarray)] if kind in ("add", "matmul") else []
    )


def jax(name: str) -> list[Workload]:
    if CASES[name].peer != "jax":
        return []
    import jax
    import jax.numpy as jnp

    def loss_of(weights: Any, x: Any, y: Any) -> Any:
        hidden = jax.nn.relu(x @ weights[0] + weights[1])
        chances = jax.nn.log_softmax(hidden @ weights[2] + weights[3])
        return -jnp.take_along_axis(chances, y[:, None], 1).mean()

    def step(state: Any, x: Any, y: Any) -> Any:
        weights, averages, squares, count = state
        loss, grads = jax.value_and_grad(loss_of)(weights, x, y)
        averages = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, averages, grads)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)
        rate, scale = RATE / (1 - 0.9 ** (count + 1)), 1 / (1 - 0.999 ** (count + 1))
        weights = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v * scale) + 1e-8), weights, averages, squares
        )
        return (weights, averages, squares, count + 1), loss

    def workload(jitted: Any) -> Workload:
        shapes = {"0.weight": (256, 784), "0.bias": (256,), "2.weight": (10, 256), "2.bias": (10,)}
        weights = [jnp.array(initial_weight(*each).T) for each in shapes.items()]
        moments = [[jnp.zeros_like(each) for each in weights] for _ in range(2)]
        state, data = (weights, *moments, jnp.zeros(())), [*map(jnp.array, inputs(name))]

        def run(count: int) -> Any:
            nonlocal state
            for _ in range(count):
                state, loss = jitted(state, *data)
            return jax.block_until_ready((state, loss))[1]

        return Workload(run, np.asarray)

    return [workload(jax.jit(step, donate_argnums=donated)) for donated in (0, ())]


LIBRARIES = {"tenplug": tenplug, "torch": torch, "numpy": numpy, "jax": jax}
