"""What compiling costs and saves. Each figure comes from a new process, with empty caches."""

from __future__ import annotations

import importlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.libraries import training_step
from benchmarks.rows import Row
from benchmarks.timing import in_new_process

MODELS = {
    "mlp": "MLP step",
    "cnn": "CNN step",
    "transformer": "transformer step",
    "resnet": "ResNet-50",
    "minilm": "MiniLM",
}
BLOCKS = 40
"""The length of the shorter graph whose compile time is compared, at about 30 nodes a block."""


def _published(name: str, xp: Any, batch: int = 1) -> tuple[Any, list[Any]]:
    """Return a published architecture with random weights, and its inputs."""
    rng = np.random.default_rng(0)
    if name == "resnet":
        data = [rng.standard_normal((batch, 3, 224, 224), np.float32)]
    else:
        data = [rng.integers(0, 30000, (8, 128)), np.ones((8, 128), bool)]
    if xp.__name__ == "tenplug":
        sys.path.append(str(Path(__file__).parents[1] / "examples"))
        example = importlib.import_module(name)
        model = (example.ResNet if name == "resnet" else example.MiniLM)(example.Config())
    else:
        import transformers as hub

        sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6}
        if name == "resnet":
            model = hub.ResNetForImageClassification(hub.ResNetConfig(num_labels=1000))
        else:
            model = hub.BertModel(hub.BertConfig(**sizes), add_pooling_layer=False)
    return model.eval(), [xp.asarray(each) for each in data]


def _seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _extra_time(xp: Any, function: Callable[..., Any], data: list[Any]) -> float:
    """Return how much longer compiling and the first call take than a later call."""
    function(*data)  # The library has started, and its kernels are loaded.
    start = time.perf_counter()
    call = partial(xp.compile(function), *data)
    call()
    first = time.perf_counter() - start
    return first - statistics.median(_seconds(call) for _ in range(3))


def _first_call(library: str, name: str) -> float:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        xp = importlib.import_module(library)
        if name in ("resnet", "minilm"):
            with xp.no_grad():
                return _extra_time(xp, *_published(name, xp))
        return _extra_time(xp, *training_step(name, xp))


def first_calls() -> Iterator[Row]:
    for name, title in MODELS.items():
        ours, theirs = (in_new_process(_first_call, each, name) for each in ("tenplug", "torch"))
        yield Row(f"extra time of the first call: {title}", ours, "torch.compile", theirs, 0.1, 1)


def _peaks() -> list[int]:
    import tenplug as tp

    model, (x,) = _published("resnet", tp, batch=8)
    peaks, outputs = [], []
    for each in (tp.compile(model), model):
        with tp.no_grad():
            outputs.append(each(x).numpy())
            tp.hal.reset_peak_memory_stats()
            base = tp.hal.memory_allocated()
            each(x)
            peaks.append(tp.hal.max_memory_allocated() - base)
    np.testing.assert_allclose(*outputs, atol=1e-4 * abs(outputs[1]).max())
    return peaks


def activations() -> Iterator[Row]:
    compiled, eager = in_new_process(_peaks)
    title = "peak activation memory of compiled ResNet-50, batch 8"
    yield Row(title, compiled, "eager tenplug", eager, 1.0, in_bytes=True)


def _compile_times() -> list[float]:
    import tenplug as tp
    from tenplug import nn

    def seconds(blocks: int) -> float:
        layers = (
            (nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.Dropout()) for _ in range(blocks)
        )
        model = nn.Sequential(*(layer for block in layers for layer in block))
        optimizer = tp.optim.Adam(model.parameters())

        def step(x: Any) -> None:
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()

        return _extra_time(tp, step, [tp.ones((4, 8))])

    seconds(1)
    rounds = [(seconds(10 * BLOCKS), seconds(BLOCKS)) for _ in range(5)]
    return [statistics.median(each) for each in zip(*rounds, strict=True)]


def growth() -> Iterator[Row]:
    long, short = in_new_process(_compile_times)
    yield Row("compile time of a graph ten times as long", long, "the short one", short, 11)


CASES = {"first-call": first_calls, "activations": activations, "growth": growth}
