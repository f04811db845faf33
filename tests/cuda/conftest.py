"""These tests run on whatever `cuda` is: a GPU, or the stand-in if pytest was started under it."""

import ctypes
import os
import subprocess
import sys
import textwrap

import pytest
from tests.cuda import standin

import tenplug as tp
from tenplug import hal

PRELUDE = """
import ctypes, os, sys, threading, warnings
import numpy as np
import tenplug as tp
from tenplug import hal

def driver():
    library = ctypes.CDLL("libcuda.so.1")
    library.standin_calls.restype = library.standin_live.restype = ctypes.c_long
    return library

def loaded(library):
    return library in open("/proc/self/maps").read()
"""


@pytest.fixture(autouse=True)
def _on_cuda(request):
    """Run with no host fallback."""
    if tp.backend().name != "cuda" and not request.path.name.startswith("test_standin"):
        pytest.skip("Run these with `nox -s cuda`, which chooses that backend.")
    fallbacks = dict(tp.fallbacks())
    yield
    assert tp.fallbacks() == fallbacks


@pytest.fixture
def emulated():
    return "emulated" in hal.get_device_name()


@pytest.fixture
def launches(emulated):
    """Return a function that counts the kernel launches so far."""
    if not emulated:
        pytest.skip("Only the stand-in counts launches.")
    count = ctypes.CDLL("libcuda.so.1").standin_calls
    count.restype = ctypes.c_long
    return lambda: count(b"cuLaunchKernel")


@pytest.fixture
def playing():
    """Run a script on the stand-in, and return what it printed.

    Options in capitals are variables, which None removes. The rest are the stand-in's.
    """

    def run(script, **options):
        given = {name: options.pop(name) for name in list(options) if name.isupper()}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("STANDIN_", "CUDA_"))}
        chosen = {"TENPLUG_BACKEND": "cuda", "TENPLUG_STRICT": "1", "TENPLUG_FALLBACK": "error"}
        variables = inherited | standin.environment(**options) | chosen | given
        result = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-"],
            input=PRELUDE + textwrap.dedent(script),
            env={name: str(value) for name, value in variables.items() if value is not None},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert (result.returncode, result.stderr) == (0, ""), result.stderr
        return result.stdout.strip()

    return run
