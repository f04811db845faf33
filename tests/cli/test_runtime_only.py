"""The modes without a compiler, each in new processes and on a copy of the package."""

import json
import shutil
from pathlib import Path

import pytest

import tenplug

MODEL = Path(__file__).parents[1] / "runtime/format_1.tplug"

SETUP = f"""
import numpy as np, tenplug as tp

def refusal(function, *args):
    try:
        function(*args)
    except tp.CompileError as error:
        return str(error)

x = tp.ones((1, 2, 5, 5), requires_grad=True)
(x * 3).sum().backward()
facts = [x.grad.mean().item(), tp.runtime.load({str(MODEL)!r})(x)["features"].shape]
facts += [refusal(tp.compile, abs), refusal(tp.export, abs, x, "abs.tplug")]
"""


def by_variable(folder):
    return {"TENPLUG_RUNTIME_ONLY": "1"}


def deleted(folder):
    shutil.rmtree(folder)


def emptied(folder):
    shutil.rmtree(folder)
    (folder / "__pycache__").mkdir(parents=True)


def lacking_a_module(folder):
    (folder / "_tracer.py").unlink()


def lacking_its_init(folder):
    (folder / "__init__.py").unlink()


@pytest.fixture
def compiler(box):
    """Put a copy of the package in the sandbox, and return the folder of its compiler."""
    (box.site / "tenplug").unlink()
    shutil.copytree(Path(tenplug.__file__).parent, box.site / "tenplug")
    box.environment["TENPLUG_BACKEND"] = "reference"
    return box.site / "tenplug/compiler"


@pytest.mark.parametrize(
    ("change", "mode", "reason"),
    [
        (by_variable, "runtime-only", "TENPLUG_RUNTIME_ONLY"),
        (deleted, "runtime-only", "tenplug/compiler/ is not installed"),
        (emptied, "runtime-only", "tenplug/compiler/ is not installed"),
        (lacking_a_module, "broken", "No module named 'tenplug.compiler._tracer'"),
        (lacking_its_init, "broken", "ImportError"),
    ],
)
def test_all_else_works_and_the_compiler_says_why_not(box, compiler, change, mode, reason):
    variables = change(compiler) or {}
    outcome = box.evaluate("(facts, 'tenplug.compiler' in sys.modules)", SETUP, **variables)
    (grad, shape, *refusals), imported = outcome.value
    assert (grad, shape) == (3, [1, 18])
    assert mode == "broken" or not imported
    for function, refusal in zip(("compile", "export"), refusals, strict=True):
        assert refusal.startswith(f"{function}: ")
        assert mode in refusal
        assert reason in refusal
    report = json.loads(box.command("doctor", "--json", **variables).stdout)
    assert (report["ok"], report["mode"]) == (True, mode)
    assert reason in report["mode_reason"]


def test_the_doctor_shows_the_mode(box):
    assert "mode       full" in box.command("doctor").stdout
    assert "mode       runtime-only, because" in box.command("doctor", **by_variable(None)).stdout


def test_the_demo_runs_eagerly_and_says_so(program):
    source = """
        import sys
        from tenplug.cli import main
        main(["demo", "--epochs", "1"])
        print("tenplug.compiler" in sys.modules)
    """
    output = program(source, TENPLUG_BACKEND=tenplug.device("cpu").type, **by_variable(None))
    assert "step:     eager, since tenplug is in runtime-only mode" in output
    assert output.endswith("False")
