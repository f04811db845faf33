"""The three networks of the benchmark, trained for real."""

import gc
import sys

import numpy as np
import pytest
import torch
from benchmarks import steps, workloads

import tenplug as tp


@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer"])
def test_a_network_follows_pytorch_without_the_host(name, monkeypatch):
    def smaller(name):
        x, y = workloads.inputs(name)
        return [x[:2], y[: 2 * len(y) // len(x)]]

    monkeypatch.setattr(steps, "inputs", smaller)
    if tp.backend().name != "frozen":  # It has no strided copy.
        monkeypatch.setenv("TENPLUG_FALLBACK", "error")
    ours, theirs = (
        [step(*data).item() for _ in range(4)]
        for step, data in (steps.training_step(name, xp) for xp in (tp, torch))
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    assert ours[-1] < ours[0]


@pytest.mark.usefixtures("no_collector")
def test_memory_stays_flat_over_a_thousand_steps_without_the_collector():
    with tp.device("cpu"):
        nn = tp.nn
        model = nn.Sequential(
            nn.Conv2d(1, 2, 2),
            nn.BatchNorm2d(2),
            nn.ReLU(True),
            nn.Flatten(),
            nn.Dropout(),
            nn.Linear(8, 3),
        )
        optimizer = tp.optim.AdamW(model.parameters())

        def usage_after(steps):
            for _ in range(steps):
                optimizer.zero_grad()
                nn.functional.cross_entropy(
                    model(tp.random.normal((4, 1, 3, 3))), tp.random.randint(0, 3, 4)
                ).backward()
                optimizer.step()
            device = tp.hal.memory_allocated(), tp.hal.memory_reserved()
            # A collection counts the cycles, and empties Python's free lists, which fill slowly.
            return device, gc.collect(), sys.getallocatedblocks()

        early, late = usage_after(300), usage_after(1000)
    assert late[:2] == (early[0], 0)
    assert late[2] - early[2] < 500  # One object left per step would be 1,000.
