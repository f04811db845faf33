"""Each case in each library. A library may offer several settings; its best one counts."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.workloads import CASES, THREADS, Workload, initial_weight, inputs, network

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


def in_framework(name: str, xp: Any, channels_last: bool = False, **adam: Any) -> Workload:
    kind, data = CASES[name].kind, [xp.asarray(array) for array in inputs(name)]
    if kind != "step":
        operands = [x.requires_grad_(kind == "tracked_add") for x in data]
        return Workload(_repeated(kind, *operands), lambda out: out.detach().numpy())
    model, (x, y) = network(name, xp.nn, xp.arange), data
    shapes = {key: tuple(value.shape) for key, value in model.state_dict().items()}
    model.load_state_dict({key: xp.asarray(initial_weight(key, shapes[key])) for key in shapes})
    if channels_last:
        model, x = (each.to(memory_format=xp.channels_last) for each in (model, x))
    optimizer = xp.optim.Adam(model.parameters(), lr=1e-4, **adam)

    def steps(count: int) -> Any:
        for _ in range(count):
            optimizer.zero_grad()
            loss = xp.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
        return loss

    return Workload(steps, lambda loss: np.asarray(loss.item()))


def tenplug(name: str) -> list[Workload]:
    import tenplug as tp

    tp.use("cpu", strict=True)
    tp.set_num_threads(THREADS)
    return [in_framework(name, tp)]


def torch(name: str) -> list[Workload]:
    import torch

    torch.set_num_threads(THREADS)
    layouts = [False, True] if name == "cnn" else [False]
    return [in_framework(name, torch, channels_last, fused=True) for channels_last in layouts]


def numpy(name: str) -> list[Workload]:
    kind = CASES[name].kind
    return (
        [Workload(_repeated(kind, *inputs(name)), np.asarray)] if kind in ("add", "matmul") else []
    )


LIBRARIES = {"tenplug": tenplug, "torch": torch, "numpy": numpy}
