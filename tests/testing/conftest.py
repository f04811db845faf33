import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


class Kit:
    """Runs programs in which the test plugins are installed, with some bugs planted in one."""

    def python(self, *arguments, bugs=(), **variables):
        return subprocess.run(
            [sys.executable, *arguments],
            env=self.environment(bugs, **variables),
            capture_output=True,
            text=True,
            timeout=900,
        )

    def environment(self, bugs=(), **variables):
        paths = HERE / "plugins", HERE.parent / "plugins", os.environ.get("PYTHONPATH")
        return {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, paths))),
            "PLANTED": ",".join(bugs),
            "TENPLUG_PROBE": "0",
            **variables,
        }

    def check(self, *arguments, **options):
        return self.python("-m", "tenplug", "check", *arguments, **options)

    def report(self, *arguments, **options):
        """Return the report, having seen that the exit status agrees with it."""
        done = self.check(*arguments, "--json", **options)
        assert done.stderr == ""
        report = json.loads(done.stdout)
        assert report["passed"] == (report["failures"] == [])
        assert done.returncode == (0 if report["passed"] else 1)
        return report


@pytest.fixture(scope="session")
def kit():
    return Kit()
