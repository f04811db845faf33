"""These tests run on whatever `ascend` is: an NPU, or the stand-in that pytest started under."""

import os
import subprocess
import sys
import textwrap

import pytest
from tests.ascend import standin

import tenplug as tp

PRELUDE = """
import ctypes, os, sys, threading, warnings
import numpy as np
import tenplug as tp
import tenplug.nn.functional as F
from tenplug import hal

def cann():
    library = ctypes.CDLL(os.environ["ASCEND_HOME_PATH"] + "/lib64/libascendcl.so")
    library.standin_calls.restype = library.standin_live.restype = ctypes.c_long
    return library

def error_of(function):
    try:
        function()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
"""


@pytest.fixture(autouse=True)
def _on_ascend(request):
    """Run with no host fallback."""
    needs_plugin = not request.path.name.startswith(("test_standin", "test_declarations"))
    if needs_plugin and tp.backend().name != "ascend":
        pytest.skip("Run these with `nox -s ascend`, which chooses that backend.")
    fallbacks = dict(tp.fallbacks())
    yield
    assert tp.fallbacks() == fallbacks


@pytest.fixture
def playing(tmp_path):
    """Run a script on the stand-in, which must find no misuse or leak, and return what it printed.

    Options in capitals are variables, which None removes. The rest are the stand-in's.
    """

    def run(script, **options):
        given = {name: options.pop(name) for name in list(options) if name.isupper()}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ASCEND_")}
        chosen = {"TENPLUG_BACKEND": "ascend", "TENPLUG_STRICT": "1", "TENPLUG_FALLBACK": "error"}
        if options:  # The loader does not know that these bear on what a probe finds.
            chosen["TENPLUG_CACHE_DIR"] = tmp_path
        variables = inherited | standin.environment(**{"leaks": "all", **options}) | chosen | given
        result = subprocess.run(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-"],
            input=PRELUDE + textwrap.dedent(script),
            env={name: str(value) for name, value in variables.items() if value is not None},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()

    return run
