import os
import subprocess
import sys
from pathlib import Path

import pytest
from benchmarks.launching import SHARED_MEMORY, launcher

import tenplug as tp

TESTS = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def mpiexec():
    """Run Python with some arguments as so many ranks; with None, without a launcher."""

    def run(ranks, *arguments, **variables):
        start = [] if ranks is None else launcher(ranks)
        paths = os.pathsep.join(map(str, (TESTS / "plugins", TESTS.parent)))
        ours = {"PYTHONPATH": paths, "TENPLUG_BACKEND": tp.backend().name, "TENPLUG_STRICT": "1"}
        # So it is the launcher that ends a job which hangs, and no rank is left behind.
        environment = os.environ | SHARED_MEMORY | ours | {"MPIEXEC_TIMEOUT": "900"} | variables
        done = subprocess.run(
            [*start, sys.executable, *map(str, arguments)],
            env={name: value for name, value in environment.items() if value is not None},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert "TIMED OUT" not in done.stdout + done.stderr, done.stderr
        return done

    return run
