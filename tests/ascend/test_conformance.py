"""The conformance kit, the demo and the benchmark networks."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from benchmarks.steps import training_step

import tenplug as tp
from tenplug.plugin import ARRAY_OPS, NN_OPS, PRIMITIVES


def command(*arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-m", "tenplug", *arguments],
        env={**os.environ, "TENPLUG_STRICT": "1", **variables},
        capture_output=True,
        text=True,
    )
    assert done.stdout and "emulated CANN" not in done.stderr, done.stderr
    return done.stdout


def test_the_quick_kit_passes_with_every_primitive_on_the_device():
    report = json.loads(command("check", "ascend", "--json", "--quick"))
    assert report["failures"] == [] and report["passed"]
    found = {op: each["status"] for op, each in report["ops"].items()}
    assert {found[op] for op in PRIMITIVES} == {"native"}
    schemas = ARRAY_OPS | NN_OPS
    assert {found[op] for op in found if not schemas[op].host} == {"native", "decomposed"}
    composed = {op for op in NN_OPS if found[op] != "native"}
    assert composed == {"cross_entropy", "cross_entropy_backward", "sgd_step", "adam_step"}


def test_kernels_that_differ_by_dtype_pass_in_each():
    ops = (
        "cast,negative,round,floor_divide,remainder,pow,copysign,nextafter,maximum,less,sum,max,"
        "bitwise_left_shift,bitwise_right_shift,argmax,argsort,scatter,scatter_add"
    )
    report = json.loads(command("check", "ascend", "--json", "--op", ops))
    assert report["failures"] == [] and report["passed"]


def test_the_whole_kit_passes():
    report = json.loads(command("check", "ascend", "--json"))
    assert report["failures"] == [] and report["passed"] and report["complete"]


def test_the_demo_learns_without_the_host():
    output = command("demo", TENPLUG_FALLBACK="error")
    assert "backend:  ascend (" in output
    assert float(output.rpartition("accuracy: ")[2].partition("%")[0]) >= 97


@pytest.mark.parametrize("name", ["mlp", "cnn", "transformer"])
def test_a_benchmark_network_trains_as_on_the_reference_backend(name):
    def losses(device):
        with tp.device(device):
            step, (x, y) = training_step(name, tp)
            x, y = x[:2], y[: 2 * len(y) // len(x)]
            return [step(x, y).item() for _ in range(3)]

    found = losses("ascend")
    np.testing.assert_allclose(found, losses("reference"), rtol=1e-4)
    assert found[2] < found[0]
