"""The hooks, with the frameworks absent or faked; and the shared code, on a stand-in."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PLUGIN = HERE.parents[1] / "plugins" / "backend-frameworks"
PROJECT = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
ENTRY_POINTS = PROJECT["entry-points"]["tenplug.backends"]


@pytest.fixture
def installed(program, tmp_path):
    """Run a program that sees the plugin, whether or not it is installed, and `tmp_path` first."""
    metadata = tmp_path / "tenplug_frameworks-0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Name: {PROJECT['name']}\nVersion: 0\n")
    lines = [f"{name} = {target}" for name, target in ENTRY_POINTS.items()]
    (metadata / "entry_points.txt").write_text("\n".join(["[tenplug.backends]", *lines]))
    path = os.pathsep.join([str(tmp_path), str(PLUGIN / "src")])
    settings = {"PYTHONPATH": path, "TENPLUG_BACKEND": "auto", "TENPLUG_PROBE": "0"}
    return lambda source, **environment: program(source, **settings | environment)


def _refusal(name):
    return f"""
try:
    tp.use({name!r}, strict=True)
except tp.BackendError as error:
    print(error)
"""


def test_each_entry_point_has_an_extra():
    assert ENTRY_POINTS.keys() == PROJECT["optional-dependencies"].keys()
    assert ENTRY_POINTS.keys() == {"tensorflow", "mindspore", "paddle"}


def test_auto_picks_no_framework_and_imports_none(installed, tmp_path):
    for name in ENTRY_POINTS:
        (tmp_path / f"{name}.py").write_text("import os; os._exit(9)")
    output = installed(
        """
        import sys, warnings

        warnings.filterwarnings("ignore", "The reference backend is slow")
        assert tp.backend().name in ("cpu", "reference")
        print(*sorted(name for name in sys.modules if name.startswith("tenplug_frameworks")))
        """
    )
    assert output == "tenplug_frameworks tenplug_frameworks._hooks"


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_missing_framework_is_named_with_the_command_that_installs_it(installed, name):
    output = installed(f"import sys; sys.modules[{name!r}] = None" + _refusal(name))
    assert f"the Python package {name} is not installed" in output
    assert f'pip install "./{PLUGIN.relative_to(HERE.parents[1])}[{name}]"' in output


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("__version__ = '2.6.2'", "paddle 2.6.2 is installed, but 3.3 or newer is needed"),
        ("", "paddle.py, which is not the framework"),
        ("raise RuntimeError('no AVX here')", "no AVX here"),
    ],
    ids=["too old", "another module", "broken"],
)
def test_an_unusable_framework_is_refused_with_the_cause(installed, tmp_path, source, complaint):
    (tmp_path / "paddle.py").write_text(source)
    assert complaint in installed(_refusal("paddle"))


@pytest.mark.parametrize(("own", "seen"), [({}, "2"), ({"GLOG_minloglevel": "0"}, "0")])
def test_the_log_is_quiet_unless_the_user_has_chosen(installed, tmp_path, own, seen):
    (tmp_path / "paddle.py").write_text("import os; print(os.environ['GLOG_minloglevel'])")
    source = _refusal("paddle") + "import os; print(os.environ.get('GLOG_minloglevel'))"
    during, *_, after = installed(source, **own).splitlines()
    assert (during, after) == (seen, str(own.get("GLOG_minloglevel")))


@pytest.mark.parametrize(
    "command",
    [
        ["pytest", "-q", "-p", "no:cacheprovider", "test_values.py", "test_memory.py"],
        ["tenplug", "check", "strict", "--quick", "--section", "hal,graphs,modes"],
    ],
    ids=["these tests", "the kit"],
)
def test_the_shared_code_needs_no_more_than_the_vocabulary_promises(command):
    path = os.pathsep.join([str(HERE / "strict"), str(PLUGIN / "src")])
    done = subprocess.run(
        [sys.executable, "-m", *command],
        cwd=HERE,
        env={**os.environ, "PYTHONPATH": path, "TENPLUG_BACKEND": "strict"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr
    assert "skipped" not in done.stdout
