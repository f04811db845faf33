"""A virtual environment that holds the core and only the plugins that a test installs."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import subprocess
import textwrap
import venv
from pathlib import Path
from typing import Any

DEPENDENCIES = ("tenplug", "numpy", "pluggy", "platformdirs", "tomlkit")

PLUGIN = """\
import ctypes, os, signal, sys, time
from tenplug.plugin import *

def note(event):
    with open({log!r}, "a") as log:
        log.write(f"{name} {{event}} {{os.getpid()}}\\n")

class ToyHal(Hal):
    view = None

    def allocate(self, stream, nbytes):
        return bytearray(nbytes)

    def upload(self, stream, source, buffer):
        buffer[:] = source

    def download(self, stream, buffer, destination):
        destination[:] = buffer

    def devices(self):
        return [DeviceInfo("Toy", 2**31, "toy1", (1, 2), {{"lanes": 4}})]

    def open(self, index):
        note("open")

note("import")
{at_import}

@hookimpl
def tenplug_backend():
    return BackendInfo({name!r}, {version!r}, priority={priority}, {info})

@hookimpl
def tenplug_preflight():
    {preflight}

@hookimpl
def tenplug_hal():
    note("hal")
    {hal}
    return ToyHal()

{extra}
"""

PRELUDE = """\
import json, os, sys, warnings
from tenplug import loader
from tenplug.plugin._errors import *
"""

REPORT = """
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    try:
        outcome = {{"value": {expression}}}
    except (Exception, KeyboardInterrupt) as error:
        outcome = {{"error": f"{{type(error).__name__}}: {{error}}"}}
outcome["warnings"] = [f"{{w.category.__name__}}: {{w.message}}" for w in caught]
print("\\n" + json.dumps({{**outcome, "pid": os.getpid()}}))
"""

SEGFAULT = "ctypes.string_at(0)"
NO_DEVICE = "raise BackendUnavailable('no toy is plugged in', 'Plug one in.')"


class Outcome:
    """What an expression gave or raised in a new process, and the warnings on the way."""

    def __init__(self, pid: int, warnings: list[str], value: Any = None, error: str = "") -> None:
        self.pid, self.warnings, self.error, self._value = pid, warnings, error, value

    @property
    def value(self) -> Any:
        assert not self.error
        return self._value

    @property
    def warning(self) -> str:
        assert len(self.warnings) == 1, self.warnings
        return self.warnings[0]


class Sandbox:
    """Runs programs with a home, a working directory and an environment of their own."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.home, self.project = root / "home", root / "project"
        self.cache = self.home / ".cache/tenplug"
        self.user_settings = self.home / ".config/tenplug/tenplug.toml"
        self.home.mkdir()
        # An empty file keeps the search for settings from leaving the sandbox.
        self.write(root / "tenplug.toml", "")
        self.project.mkdir()
        venv.create(root / "venv", symlinks=True)
        self.python = root / "venv/bin/python"
        self.site = next(root.glob("venv/lib/python*/site-packages"))
        for name in DEPENDENCIES:
            (self.site / name).symlink_to(Path(importlib.util.find_spec(name).origin).parent)
        self.environment = {"HOME": str(self.home), "PATH": os.defpath, "LANG": "C.UTF-8"}
        if "LD_LIBRARY_PATH" in os.environ:  # Some builds of Python cannot start without it.
            self.environment["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
        self._log = root / "events.log"
        self._log.touch()

    def install(
        self,
        name: str,
        priority: int | None = 50,
        *,
        version: str = "1.0",
        distribution: str = "",
        site: Path | None = None,
        **code: str,
    ) -> Path:
        """Install a plugin and return its package. `code` fills the gaps in `PLUGIN`."""
        distribution = distribution or f"toy-{name}"
        module, site = distribution.replace("-", "_"), site or self.site
        self.uninstall(distribution)
        gaps = {"at_import": "", "info": "", "preflight": "pass", "hal": "", "extra": "", **code}
        source = PLUGIN.format(
            name=name, version=version, priority=priority, log=str(self._log), **gaps
        )
        self.write(site / module / "__init__.py", source)
        metadata = site / f"{module}-{version}.dist-info"
        self.write(metadata / "METADATA", f"Name: {distribution}\nVersion: {version}\n")
        self.write(metadata / "entry_points.txt", f"[tenplug.backends]\n{name} = {module}\n")
        self.write(metadata / "RECORD", f"{module}/__init__.py,,\n")
        return site / module

    def uninstall(self, distribution: str) -> None:
        module = distribution.replace("-", "_")
        for folder in (*self.site.glob(module), *self.site.glob(f"{module}-*.dist-info")):
            shutil.rmtree(folder)

    def write(self, path: Path, content: str | bytes) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def compile(self, target: Path, source: str, *flags: object) -> Path:
        """Build a shared library whose soname is its file name."""
        target.parent.mkdir(parents=True, exist_ok=True)
        command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", f"-Wl,-soname,{target.name}"]
        command += ["-o", str(target), "-xc++", "-", "-xnone", *map(str, flags)]
        subprocess.run(command, input=f'extern "C" {{ {source} }}', text=True, check=True)
        return target

    def start(self, *arguments: object, **variables: object) -> subprocess.Popen[str]:
        """Start Python. A variable that is None is unset."""
        environment = {**self.environment, **variables}
        return subprocess.Popen(
            [self.python, *map(str, arguments)],
            cwd=self.project,
            env={key: str(value) for key, value in environment.items() if value is not None},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments: object, **variables: object) -> subprocess.CompletedProcess[str]:
        return finish(self.start(*arguments, **variables))

    def command(self, *arguments: str, **variables: object) -> subprocess.CompletedProcess[str]:
        return self.run("-m", "tenplug", *arguments, **variables)

    def evaluate(self, expression: str, setup: str = "", **variables: object) -> Outcome:
        program = PRELUDE + textwrap.dedent(setup) + REPORT.format(expression=expression)
        process = self.run("-Werror", "-c", program, **variables)
        assert (process.returncode, process.stderr) == (0, "")
        return Outcome(**json.loads(process.stdout.splitlines()[-1]))

    def choose(self, setup: str = "", **variables: object) -> Outcome:
        """Return the name of the backend that a new process chooses."""
        return self.evaluate("loader.selected().name", setup, **variables)

    def status(self, name: str, **variables: object) -> dict[str, Any]:
        return self.evaluate(f"vars(loader.describe({name!r}))", **variables).value

    def pids(self, name: str, event: str) -> list[int]:
        """Return the processes in which a plugin has reached `import`, `hal` or `open`."""
        lines = (line.split() for line in self._log.read_text().splitlines())
        return [int(pid) for *what, pid in lines if what == [name, event]]


def finish(process: subprocess.Popen[str]) -> subprocess.CompletedProcess[str]:
    with process:
        try:
            stdout, stderr = process.communicate(timeout=120)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
