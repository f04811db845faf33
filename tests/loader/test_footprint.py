"""The loader leaves the process as it found it, and imports little."""

import importlib.util
import sys

import pytest

STATE = """
import os, signal, sys
def state():
    handlers = [signal.getsignal(number) for number in signal.Signals]
    subnormal = sys.float_info.min / 2
    return dict(os.environ), handlers, sys.getdlopenflags(), subnormal, list(sys.path)
"""


def test_importing_tenplug_loads_no_plugin_and_writes_no_file(box):
    box.install("toy")
    program = STATE + "before = state(); import tenplug; print(state() == before)"
    assert box.run("-c", program).stdout == "True\n"
    assert (
        box.pids("toy", "import") == list(box.home.iterdir()) == list(box.project.iterdir()) == []
    )


def test_a_warm_start_imports_nothing_heavy(box):
    box.install("toy")
    box.choose()
    modules = box.evaluate("loader.selected() and list(sys.modules)").value
    heavy = {
        "numpy",
        "subprocess",
        "importlib.metadata",
        "tomllib",
        "tomlkit",
        "difflib",
        "hashlib",
    }
    assert heavy & set(modules) == set()


@pytest.mark.parametrize("first", ["peers", "ours"])
def test_beside_torch_and_scikit_learn(box, first):
    if not all(map(importlib.util.find_spec, ("torch", "sklearn"))):
        pytest.skip("needs torch and scikit-learn")
    program = f"""{STATE}
def peers():
    import sklearn.metrics, torch
    product = torch.ones(64, 64) @ torch.ones(64)
    print(product.sum().item(), sklearn.metrics.max_error([1], [3]))
def ours():
    before = state()
    from tenplug import loader
    print(loader.use("auto").state, state() == before)
for step in [{first}, peers, ours]:
    step()
"""
    box.python = sys.executable  # With the real plugins, where they are installed.
    process = box.run("-c", program)
    assert process.returncode == 0, process.stderr
    assert set(process.stdout.splitlines()) == {"4096.0 2.0", "available True"}
