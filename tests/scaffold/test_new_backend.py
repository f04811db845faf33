"""What `tenplug new-backend` writes and refuses. The `scaffold` sessions of nox install it."""

import ast
import errno
import os
import re
import subprocess
import sys
import tomllib
from importlib import resources
from pathlib import Path

import pytest

from tenplug.cli._new_backend import run
from tenplug.plugin._errors import TenplugError

both_forms = pytest.mark.parametrize("native", [False, True], ids=["python", "native"])


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}


@both_forms
@pytest.mark.parametrize(
    ("spelling", "name", "package"),
    [
        ("acme", "acme", "tenplug_acme"),
        ("Acme-NPU_2", "acme-npu_2", "tenplug_acme_npu_2"),
        ("class", "class", "tenplug_class"),
    ],
)
def test_the_name_reaches_every_file(spelling, name, package, native, capsys):
    assert run(spelling, native) == 0
    assert f"pip install ./tenplug-{name}\n" in capsys.readouterr().out
    written = files(f"tenplug-{name}")
    project = tomllib.loads(written["pyproject.toml"])["project"]
    assert project["name"] == f"tenplug-{name}"
    assert project["entry-points"] == {"tenplug.backends": {name: package}}
    assert f'BackendInfo("{name}",' in written[f"src/{package}/__init__.py"]
    assert {"README.md", ".gitignore", "tests/test_backend.py"} <= written.keys()
    assert [path for path, text in written.items() if re.search(r"@\w+@", path + text)] == []
    listed = re.findall(r"(?m)^\| `(\S+)` \|", written["README.md"])
    assert sorted(listed) == sorted(path for path in written if path.startswith(("src", "csrc")))


@both_forms
def test_the_plugin_imports_only_the_contract(native):
    run("acme", native)
    nodes = [
        node for text in files("tenplug-acme/src").values() for node in ast.walk(ast.parse(text))
    ]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    assert {name for name in modules if name.startswith("tenplug")} == {"tenplug.plugin"}


def test_the_python_form_is_under_150_lines():
    run("acme", native=False)
    assert sum(text.count("\n") for text in files("tenplug-acme/src").values()) < 150


def test_the_native_form_has_its_own_copy_of_the_headers():
    run("acme", native=True)
    assert not any(path.is_symlink() for path in Path().rglob("*"))
    assert files("tenplug-acme/include") == files(resources.files("tenplug.plugin") / "include")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        *(
            (name, "cannot name a backend")
            for name in ("", "9x", "a b", "a.b", "../a", "a/b", "a-", "a--b", "a:0", "a,b", "a\n")
        ),
        ("\N{KELVIN SIGN}ite", "cannot name a backend"),
        ("a" * 33, "longer than 32"),
        ("tenplug-acme", "leave out 'tenplug-'"),
        *(
            (name, "one of tenplug's own names")
            for name in ("auto", "reference", "CPU", "cuda", "gpu", "npu", "paddle", "frameworks")
        ),
        ("frozen", "taken by awkward-plugins"),
    ],
)
def test_a_bad_or_taken_name_is_refused(name, complaint, tmp_path):
    with pytest.raises(TenplugError, match=complaint):
        run(name, native=False)
    assert list(tmp_path.iterdir()) == []


def test_the_name_of_an_installed_distribution_is_refused(tmp_path, monkeypatch):
    (tmp_path / "site/tenplug_model_zoo-1.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    with pytest.raises(TenplugError, match="would replace the installed tenplug_model_zoo"):
        run("model-zoo", native=False)


@pytest.mark.parametrize(
    "make",
    [Path.mkdir, Path.touch, lambda path: path.symlink_to("nowhere"), lambda _: run("acme", True)],
    ids=["folder", "file", "broken link", "project"],
)
def test_what_exists_is_left_alone(make):
    make(Path("tenplug-acme"))
    before = files(".")
    with pytest.raises(TenplugError, match="tenplug-acme already exists"):
        run("acme", native=False)
    assert os.path.lexists("tenplug-acme")
    assert files(".") == before


def test_a_full_disk_leaves_no_half_project(tmp_path, monkeypatch):
    def write(path, text, encoding):
        if path.suffix == ".py":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        path.touch()

    monkeypatch.setattr(Path, "write_text", write)
    with pytest.raises(TenplugError, match="tenplug-acme cannot be written: No space left"):
        run("acme", native=False)
    assert list(tmp_path.iterdir()) == []


def test_the_command_reports_a_refusal_in_one_line():
    command = [sys.executable, "-m", "tenplug", "new-backend", "acme", "--native"]
    first, second = (subprocess.run(command, capture_output=True, text=True) for _ in range(2))
    assert (first.returncode, first.stderr) == (0, "")
    assert Path("tenplug-acme/CMakeLists.txt").exists()
    assert (second.returncode, second.stdout) == (1, "")
    assert re.fullmatch(r"tenplug: error: new-backend: tenplug-acme already .*\n", second.stderr)
