import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tenplug as tp


def test_the_stub_lists_the_names_that_exist():
    stub = ast.parse(Path(tp.__file__).with_suffix(".pyi").read_text())
    imported = [
        a.asname or a.name
        for node in stub.body
        if isinstance(node, ast.ImportFrom)
        for a in node.names
    ]
    assert sorted(imported) == sorted(tp.__all__) == sorted(ast.literal_eval(stub.body[-1].value))
    assert all(hasattr(tp, name) for name in tp.__all__)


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


def test_first_uses_may_come_from_many_threads_and_a_fork(program):
    source = """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        names = ["ones", "profile", "nn", "random", "Workspace", "hal", "optim", "save", "float32"]
        threads = [threading.Thread(target=getattr, args=(tp, name)) for name in names]
        for thread in threads:
            thread.start()
        if os.fork() == 0:
            os._exit(int(tp.ones(3).sum()))
        for thread in threads:
            thread.join()
        x = tp.random.uniform(requires_grad=True)
        (x * 2).backward()
        print(os.waitstatus_to_exitcode(os.wait()[1]), x.grad.item())
    """
    assert program(source, TENPLUG_BACKEND="reference") == "3 2.0"
