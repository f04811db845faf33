"""Tests run on the backend that TENPLUG_BACKEND names, and ignore the user's own settings."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import traceback
import warnings
from pathlib import Path

import pytest

import tenplug as tp

_cache = tempfile.TemporaryDirectory(prefix="tenplug-tests-")


def pytest_configure():
    # A background job ignores Ctrl-C, and so would the programs that tests start and interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(TENPLUG_CACHE_DIR=_cache.name, TENPLUG_FALLBACK="allow")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tp.BackendWarning)
        tp.use(os.environ.get("TENPLUG_BACKEND") or "auto", strict=True)


def pytest_unconfigure():
    _cache.cleanup()


def pytest_report_header():
    return f"tenplug backend: {tp.backend().name} {tp.hal.get_device_properties().architecture}"


@pytest.fixture(autouse=True)
def _seeded():
    tp.random.seed(0)


@pytest.fixture
def no_collector():
    """Collect what earlier tests left, and then nothing: cycles show, and counts stay still."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def program():
    """Run Python source in a new process, with `tp` and `np` imported, and return its output."""

    def run(source, **environment):
        plugins = str(Path(__file__).parent / "plugins")
        done = subprocess.run(
            [sys.executable, "-c", "import numpy as np, tenplug as tp\n" + textwrap.dedent(source)],
            env={
                **os.environ,
                "PYTHONPATH": plugins,
                "TENPLUG_BACKEND": tp.backend().name,
                **environment,
            },
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return run


@pytest.fixture
def no_host_reads(monkeypatch):
    """Return a scope in which reading a tensor fails, unless the host stands in for a kernel."""
    from tenplug.tensor import host

    read = host.read

    def guarded(x):
        callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe())}
        assert "_execute" in callers, "a tensor was read on the host"
        return read(x)

    @contextlib.contextmanager
    def scope():
        with monkeypatch.context() as patch:
            patch.setattr(host, "read", guarded)
            yield

    return scope
