import os
import subprocess
import sys
import textwrap

import pytest

import tenplug as tp

PRELUDE = "import os, signal, threading, time\nimport tenplug as tp\nfrom tenplug import hal\n"


@pytest.fixture(autouse=True)
def on_the_cpu():
    """Run with more threads than most test machines have cores, and with no host fallback."""
    previous = tp.backend().name
    tp.use("cpu")
    assert tp.backend().name == "cpu"
    threads, fallbacks = tp.get_num_threads(), dict(tp.fallbacks())
    tp.set_num_threads(3)
    yield
    tp.set_num_threads(threads)
    tp.use(previous)
    assert tp.fallbacks() == fallbacks


@pytest.fixture
def python():
    """Run a script in a new process on the CPU backend, and return what it printed."""

    def run(script, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
        result = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-"],
            input=PRELUDE + textwrap.dedent(script),
            env=inherited | {"TENPLUG_BACKEND": "cpu", "TENPLUG_STRICT": "1"} | variables,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()

    return run
