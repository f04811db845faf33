"""The cases, and their inputs. Every library gets the same data and the same initial weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

THREADS = 2
VOCABULARY, WIDTH, HEADS, FEED_FORWARD, LAYERS, LENGTH = 1000, 128, 4, 512, 4, 64


class Case(NamedTuple):
    title: str
    kind: str
    target: float  # Our time over the peer's, at most.
    shapes: tuple[tuple[int, ...], ...] = ()
    peer: str = "torch"


CASES = {
    "start": Case("start to first result", "start", 0.2),
    "add": Case("add of 16 elements", "add", 0.6, ((16,), (16,))),
    "add-grad": Case("add of 16 elements, with gradient", "tracked_add", 0.6, ((16,), (16,))),
    "matmul": Case("matmul 1024x1024x1024", "matmul", 1.05, ((1024, 1024), (1024, 1024))),
    "matmul-wide": Case("matmul 128x384x1536", "matmul", 1.05, ((128, 384), (384, 1536))),
    "mlp": Case("MLP training step", "step", 1.0, ((64, 784),)),
    "cnn": Case("CNN training step", "step", 1.0, ((64, 1, 28, 28),)),
    "transformer": Case("transformer training step", "step", 1.0),
    "mlp-compiled": Case("compiled MLP training step", "step", 0.9, ((64, 784),), "jax"),
    "chain": Case("eight ops on 4M elements, one of them tanh", "chain", 1.15, ((2**22,),) * 2),
    "chain-cheap": Case("eight ops on 4M elements, all cheap", "chain", 1.15, ((2**22,),)),
}


class Workload(NamedTuple):
    """`run(n)` does the work n times and returns the last result, which `fetch` makes an array."""

    run: Callable[[int], Any]
    fetch: Callable[[Any], Any]


def inputs(name: str) -> list[Any]:
    rng, case = np.random.default_rng(0), CASES[name]
    if name == "transformer":
        return [rng.integers(0, VOCABULARY, shape) for shape in ((16, LENGTH), 16 * LENGTH)]
    arrays = [rng.standard_normal(shape, np.float32) for shape in case.shapes]
    return [*arrays, rng.integers(0, 10, 64)] if case.kind == "step" else arrays


CHAINS: dict[str, Callable[..., Any]] = {
    "chain": lambda x, y: ((x * y + 1.5).tanh() * x - y).abs() * 0.5 + x,
    "chain-cheap": lambda x: ((x * 1.5 + 2).relu() * x - 3).abs() * 0.5 + x,
}


def initial_weight(name: str, shape: tuple[int, ...]) -> Any:
    rng = np.random.default_rng(list(name.encode()))
    if len(shape) == 1:
        return np.full(shape, "norm" in name and name.endswith("weight"), np.float32)
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def network(name: str, nn: Any, arange: Callable[..., Any]) -> Any:
    """Return a network made of `nn`, which is tenplug's or PyTorch's: the code is the same."""
    if name.startswith("mlp"):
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
