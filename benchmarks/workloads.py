"""Work to time, and the networks that are trained. All libraries get the same data and weights."""

from __future__ import annotations

import importlib
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

THREADS = 2
BATCH = 64
VOCABULARY, WIDTH, HEADS, FEED_FORWARD, LAYERS, SEQUENCES, LENGTH = 1000, 128, 4, 512, 4, 16, 64


class Workload(NamedTuple):
    """`run(n)` does the work n times and returns the last result, which `fetch` makes an array.

    `prepare(n)` comes before it, and is not timed.
    """

    run: Callable[[int], Any]
    fetch: Callable[[Any], Any]
    prepare: Callable[[int], object] = lambda count: None


def as_array(x: Any) -> Any:
    """Return a copy of a result of any library."""
    return np.array(x.detach().float().numpy() if hasattr(x, "detach") else x)


def calling(function: Callable[..., Any], *args: Any) -> Workload:
    def run(count: int) -> Any:
        for _ in itertools.repeat(None, count):
            out = function(*args)
        return out

    return Workload(run, as_array)


def normal(*shapes: tuple[int, ...]) -> list[Any]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def inputs(name: str) -> list[Any]:
    """Return a batch for a network, and its labels."""
    rng = np.random.default_rng(0)
    if name == "transformer":
        shapes = (SEQUENCES, LENGTH), SEQUENCES * LENGTH
        return [rng.integers(0, VOCABULARY, shape) for shape in shapes]
    shape = {"mlp": (BATCH, 784), "cnn": (BATCH, 1, 28, 28)}[name]
    return [rng.standard_normal(shape, np.float32), rng.integers(0, 10, BATCH)]


def initial_weight(name: str, shape: tuple[int, ...]) -> Any:
    rng = np.random.default_rng(list(name.encode()))
    if len(shape) == 1:
        return np.full(shape, "norm" in name and name.endswith("weight"), np.float32)
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def network(name: str, nn: Any, arange: Callable[..., Any]) -> Any:
    """Return a network made of `nn`, which is tenplug's or PyTorch's: the code is the same."""
    if name == "mlp":
        return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    if name == "cnn":
        return nn.Sequential(
            *(nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(64 * 7 * 7, 10)),
        )

    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
            self.qkv, self.project = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
            self.up, self.down = nn.Linear(WIDTH, FEED_FORWARD), nn.Linear(FEED_FORWARD, WIDTH)

        def forward(self, x: Any) -> Any:
            parts = self.qkv(self.norm1(x)).chunk(3, -1)
            heads = [part.reshape(*x.shape[:2], HEADS, -1).transpose(1, 2) for part in parts]
            attended = nn.functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + self.project(attended.transpose(1, 2).reshape(x.shape))
            return x + self.down(nn.functional.gelu(self.up(self.norm2(x))))

    class Transformer(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.tokens, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
            self.blocks = nn.Sequential(*[Block() for _ in range(LAYERS)])
            self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)

        def forward(self, tokens: Any) -> Any:
            x = self.tokens(tokens) + self.places(arange(tokens.shape[1]))
            return self.head(self.norm(self.blocks(x))).flatten(0, 1)

    return Transformer()


def minimising(loss_of: Callable[..., Any], optimizer: Any) -> Callable[..., Any]:
    """Return a step that makes one update from a batch, and returns the loss before it."""

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def example_of(name: str) -> Any:
    """Return a module of examples/."""
    if (folder := str(Path(__file__).parents[1] / "examples")) not in sys.path:
        sys.path.append(folder)
    return importlib.import_module(name)
