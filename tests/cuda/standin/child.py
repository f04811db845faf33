"""Runs a test's program against the stand-in, in a new process that has imported `client`."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from . import environment


def finish(source: str, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run `source` to its end. Options in capitals are variables; the rest are the stand-in's."""
    variables = {name: options.pop(name) for name in list(options) if name.isupper()}
    ignored = ("STANDIN_", "CUDA_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ignored)}
    return subprocess.run(
        [sys.executable, "-S", "-B", "-c", "from client import *\n" + textwrap.dedent(source)],
        env={**inherited, **environment(libraries=False, **options), **variables},
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=120,
    )


def run(source: str, complaint: str = "", **options: Any) -> str:
    """Return what `source` prints. It must succeed, and be silent on stderr but for `complaint`."""
    done = finish(source, **options)
    assert done.returncode == 0, done.stderr
    assert complaint in done.stderr if complaint else done.stderr == "", done.stderr
    return done.stdout.strip()
