"""The training steps in JAX, with its own layouts: channels last, and weights as (in, out)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.workloads import (
    FEED_FORWARD,
    HEADS,
    LAYERS,
    LENGTH,
    VOCABULARY,
    WIDTH,
    Workload,
    initial_weight,
    inputs,
)

Weight = Callable[..., Any]
"""Gives a weight by its name and shape in PyTorch, with its axes in the given order."""


def _linear(weight: Weight, name: str, x: Any, outputs: int) -> Any:
    matrix = weight(f"{name}.weight", (outputs, x.shape[-1]), (1, 0))
    return x @ matrix + weight(f"{name}.bias", (outputs,))


def _norm(weight: Weight, name: str, x: Any) -> Any:
    scale, bias = (weight(f"{name}.{each}", (WIDTH,)) for each in ("weight", "bias"))
    return jax.nn.standardize(x, epsilon=1e-5) * scale + bias


def _mlp(weight: Weight, x: Any) -> Any:
    return _linear(weight, "2", jax.nn.relu(_linear(weight, "0", x, 256)), 10)


def _cnn(weight: Weight, x: Any) -> Any:
    x, window = x.transpose(0, 2, 3, 1), (1, 2, 2, 1)
    for name, channels in (("0", 32), ("3", 64)):
        filters = weight(f"{name}.weight", (channels, x.shape[-1], 3, 3), (2, 3, 1, 0))
        layouts = "NHWC", "HWIO", "NHWC"
        x = jax.lax.conv_general_dilated(x, filters, (1, 1), "SAME", dimension_numbers=layouts)
        x = jax.nn.relu(x + weight(f"{name}.bias", (channels,)))
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
    return _linear(weight, "7", x.transpose(0, 3, 1, 2).reshape(len(x), -1), 10)


def _transformer(weight: Weight, tokens: Any) -> Any:
    linear, norm = partial(_linear, weight), partial(_norm, weight)
    x = weight("tokens.weight", (VOCABULARY, WIDTH))[tokens]
    x += weight("places.weight", (LENGTH, WIDTH))
    for block in (f"blocks.{i}" for i in range(LAYERS)):
        parts = jnp.split(linear(f"{block}.qkv", norm(f"{block}.norm1", x), 3 * WIDTH), 3, -1)
        heads = [part.reshape(*tokens.shape, HEADS, -1) for part in parts]
        attended = jax.nn.dot_product_attention(*heads, is_causal=True)
        x += linear(f"{block}.project", attended.reshape(x.shape), WIDTH)
        hidden = linear(f"{block}.up", norm(f"{block}.norm2", x), FEED_FORWARD)
        x += linear(f"{block}.down", jax.nn.gelu(hidden, approximate=False), WIDTH)
    return linear("head", norm("norm", x), VOCABULARY).reshape(-1, VOCABULARY)


def set_up(name: str, rate: float) -> list[Workload]:
    """Return the step with its buffers donated, and without."""
    forward = {"mlp": _mlp, "cnn": _cnn, "transformer": _transformer}[name]
    data, initial = [*map(jnp.array, inputs(name))], {}

    def create(key: str, shape: tuple[int, ...], order: tuple[int, ...] = ()) -> Any:
        initial[key] = initial_weight(key, shape).transpose(order or range(len(shape)))
        return jnp.asarray(initial[key])

    jax.eval_shape(partial(forward, create), data[0])

    def loss_of(weights: Any, x: Any, y: Any) -> Any:
        chances = jax.nn.log_softmax(forward(lambda key, *_: weights[key], x))
        return -jnp.take_along_axis(chances, y[:, None], 1).mean()

    def step(state: Any, x: Any, y: Any) -> Any:
        weights, averages, squares, count = state
        loss, grads = jax.value_and_grad(loss_of)(weights, x, y)
        averages = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, averages, grads)
        squares = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, squares, grads)
        size, scale = rate / (1 - 0.9 ** (count + 1)), 1 / (1 - 0.999 ** (count + 1))
        weights = jax.tree.map(
            lambda w, m, v: w - size * m / (jnp.sqrt(v * scale) + 1e-8), weights, averages, squares
        )
        return (weights, averages, squares, count + 1), loss

    def workload(jitted: Any) -> Workload:
        moments = [jax.tree.map(jnp.zeros_like, initial) for _ in range(2)]
        state = jax.tree.map(jnp.array, initial), *moments, jnp.zeros(())

        def run(count: int) -> Any:
            nonlocal state
            for _ in range(count):
                state, loss = jitted(state, *data)
            return jax.block_until_ready((state, loss))[1]

        return Workload(run, np.asarray)

    return [workload(jax.jit(step, donate_argnums=donated)) for donated in (0, ())]
