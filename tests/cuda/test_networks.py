"""Whole models, unchanged, against the CPU backend. The published ones are made small."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
from benchmarks import workloads

import generation
import gpt2
import minilm
import resnet
import smollm2
import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn, optim

rng = np.random.default_rng(0)
TOKENS = rng.integers(0, 100, (2, 24))


def small_gpt2():
    return gpt2.GPT2(gpt2.Config(100, 64, 32, 2, 2, embd_pdrop=0, attn_pdrop=0, resid_pdrop=0))


def small_smollm2():
    return smollm2.Llama(smollm2.Config(100, 48, 64, 2, 6, 2))


def benchmark(name, rows):
    x, _ = workloads.inputs(name)
    return lambda: workloads.network(name, nn, tp.arange), [x[:rows]]


MODELS = {
    "mlp": benchmark("mlp", 16),
    "cnn": benchmark("cnn", 2),
    "transformer": benchmark("transformer", 1),
    "resnet": (
        lambda: resnet.ResNet(resnet.Config(8, (16, 32), (2, 1))),
        [rng.standard_normal((4, 3, 32, 32), np.float32)],
    ),
    "minilm": (
        lambda: minilm.MiniLM(minilm.Config(100, 32, 64, 2, 4)),
        [TOKENS, np.arange(24) < np.array([[24], [9]])],
    ),
    "gpt2": (small_gpt2, [TOKENS]),
    "smollm2": (small_smollm2, [TOKENS]),
}


def twins(build):
    with tp.device("cpu"):
        model = build()
    return model, copy.deepcopy(model).to("cuda")


def losses(model, arrays, compiled=False, dtype=None, steps=3):
    device = next(model.parameters()).device
    inputs = [tp.asarray(array, device=device) for array in arrays]
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(*inputs):
        optimizer.zero_grad()
        with tp.autocast(device.type, dtype or tp.bfloat16, enabled=dtype is not None):
            logits = model(*inputs).flatten(0, -2)
            loss = F.cross_entropy(logits, tp.arange(len(logits), device=device) % 10)
        loss.backward()
        optimizer.step()
        return loss

    step = tp.compile(step) if compiled else step
    with tp.device(device):
        return [step(*inputs).item() for _ in range(steps)]


@pytest.mark.parametrize("name", MODELS)
def test_training_follows_the_cpu_eager_and_compiled(name):
    build, arrays = MODELS[name]
    on_cpu, model = twins(build)
    expected = losses(on_cpu, arrays)
    assert expected[-1] < expected[0]
    np.testing.assert_allclose(losses(copy.deepcopy(model), arrays), expected, 2e-4)
    np.testing.assert_allclose(losses(model, arrays, compiled=True), expected, 2e-4)


@pytest.mark.parametrize("name", ["resnet", "gpt2"])
def test_mixed_precision_stays_close_to_full(name):
    build, arrays = MODELS[name]
    on_cpu, model = twins(build)
    found = losses(model, arrays, compiled=True, dtype=tp.bfloat16)
    np.testing.assert_allclose(found, losses(on_cpu, arrays), 2e-2)


@pytest.mark.parametrize("build", [small_gpt2, small_smollm2])
def test_greedy_decoding_gives_the_cpus_tokens(build):
    on_cpu, model = (each.eval() for each in twins(build))
    expected = list(generation.generate(on_cpu, [5, 17, 3], 8))
    assert list(generation.generate(model, [5, 17, 3], 8)) == expected


def test_the_demo_learns():
    done = subprocess.run(
        [sys.executable, "-m", "tenplug", "demo"],
        env={**os.environ, "TENPLUG_STRICT": "1", "TENPLUG_FALLBACK": "error"},
        capture_output=True,
        text=True,
    )
    assert "backend:  cuda (" in done.stdout, done.stderr
    assert float(done.stdout.rpartition("accuracy: ")[2].partition("%")[0]) >= 97
