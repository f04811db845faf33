"""Runs a test's program against the stand-in, in a new process that has imported `client`."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

from . import environment


def start(source: str, *, text: bool = True, **options: Any) -> subprocess.Popen[Any]:
    """Start `source`. Options in capitals are variables; the rest are the stand-in's."""
    variables = {name: options.pop(name) for name in list(options) if name.isupper()}
    inherited = {name: value for name, value in os.environ.items() if "ASCEND" not in name}
    return subprocess.Popen(
        [sys.executable, "-S", "-B", "-c", "from client import *\n" + textwrap.dedent(source)],
        env={**inherited, **environment(**{"leaks": "none", **options}), **variables},
        cwd=Path(__file__).parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if text else subprocess.DEVNULL,
        text=text,
    )


def finish(source: str, **options: Any) -> subprocess.CompletedProcess[str]:
    """Run `source` to its end."""
    with start(source, **options) as child:
        try:
            said = child.communicate(timeout=120)
        finally:
            child.kill()
    return subprocess.CompletedProcess(child.args, child.returncode, *said)


def run(source: str, complaint: str = "", **options: Any) -> str:
    """Return what `source` prints. It must succeed, and be silent on stderr but for `complaint`."""
    done = finish(source, **options)
    assert done.returncode == 0, done.stderr
    assert complaint in done.stderr if complaint else done.stderr == "", done.stderr
    return done.stdout.strip()
