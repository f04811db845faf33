"""What compiling costs and saves."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import published
from benchmarks.libraries import framework
from benchmarks.rows import Row, Work
from benchmarks.run import Run, Timed
from benchmarks.steps import TITLES, training_step
from benchmarks.timing import in_new_process
from benchmarks.workloads import Workload, calling, normal

MODELS = {**TITLES, "resnet": "ResNet-50", "minilm": "MiniLM"}
CHAINED = 2**22
BLOCKS = 40
"""The length of the shorter graph whose compile time is compared, at about 30 nodes a block."""


def _published(name: str, xp: Any, batch: int | None = None) -> tuple[Any, list[Any]]:
    model = (published.our_model if xp.__name__ == "tenplug" else published.their_model)(name)
    return model, [xp.asarray(each) for each in published.inputs(name, batch)]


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
        xp = framework(library)
        if name in ("resnet", "minilm"):
            with xp.no_grad():
                return _extra_time(xp, *_published(name, xp))
        return _extra_time(xp, *training_step(name, xp))


def _first_calls(name: str, run: Run) -> Iterator[Row]:
    libraries = run.libraries("torch.compile")
    figures = {library: in_new_process(_first_call, library, name) for library in libraries}
    yield Row.of(f"extra time of the first call: {MODELS[name]}", figures, 0.1, limit=1)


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


def _activations(run: Run) -> Iterator[Row]:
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


def _growth(run: Run) -> Iterator[Row]:
    long, short = in_new_process(_compile_times)
    yield Row("compile time of a graph ten times as long", long, "the short one", short, 11)


def _chain(cheap: bool, library: str) -> list[Workload]:
    xp = framework(library)
    x, y = map(xp.asarray, normal((CHAINED,), (CHAINED,)))
    if cheap:
        return [calling(xp.compile(lambda x: ((x * 1.5 + 2).relu() * x - 3).abs() * 0.5 + x), x)]
    return [calling(xp.compile(lambda x, y: ((x * y + 1.5).tanh() * x - y).abs() * 0.5 + x), x, y)]


def _chain_case(kind: str, cheap: bool) -> Timed:
    work = Work(read=(4 if cheap else 8) * CHAINED, written=4 * CHAINED)
    title = f"eight ops on 4M elements, {kind}"
    return Timed(title, 1.15, ("torch.compile",), partial(_chain, cheap), work)


CHAINS = {
    "chain": _chain_case("one of them tanh", False),
    "chain-cheap": _chain_case("all cheap", True),
}
FIRST_CALLS = {f"first-call-{name}": partial(_first_calls, name) for name in MODELS}
SCALING = {"activations": _activations, "growth": _growth}
