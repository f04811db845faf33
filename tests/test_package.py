import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tenplug as tp

ROOT = Path(__file__).parents[1]


def test_the_stub_lists_the_names_that_exist():
    stub = ast.parse(Path(tp.__file__).with_suffix(".pyi").read_text())
    imported = [
        a.asname or a.name
        for node in stub.body
        if isinstance(node, ast.ImportFrom)
        for a in node.names
    ]
    assert sorted(imported) == sorted(tp.__all__) == sorted(ast.literal_eval(stub.body[-1].value))
    assert all(getattr(tp, name) is not None for name in tp.__all__)


@pytest.mark.parametrize(
    "module",
    [
        "nn.functional",
        "optim",
        "data",
        "hal",
        "random",
        "testing",
        "runtime",
        "checkpoint",
        "tensor.op",
        "ops.views",
    ],
)
def test_any_module_can_be_the_first_import(module):
    source = f"import sys, tenplug.{module}; print('ml_dtypes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "False\n"


def test_an_interrupt_stops_a_loop_and_the_next_op_is_right(program):
    source = """
        import os, signal, threading
        x = tp.ones((64, 64), requires_grad=True)
        x.sum().backward()
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                (x @ x).softmax(0).sum().backward()
        except KeyboardInterrupt:
            y = (x @ x).sum()
            print(y.item(), y.requires_grad)
    """
    assert program(source) == "262144.0 True"


@pytest.mark.parametrize("page", ["README.md", "docs/quickstart.md", "docs/hal.md"])
def test_the_examples_of_a_page_run(page, program, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    assert program("\n".join(blocks), TENPLUG_BACKEND="cpu" if tp.hal.is_available("cpu") else "")
