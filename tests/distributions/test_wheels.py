"""What is in the sdists and wheels. `nox -s wheels` builds them, and names them in $WHEELS."""

import itertools
import os
import re
import shlex
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import tenplug as tp
from tenplug.loader._names import INSTALL_HINTS

ROOT = Path(__file__).parents[2]
WHEELS = [Path(each) for each in os.environ.get("WHEELS", "").split(os.pathsep) if each]
PROJECTS = {
    path.parent: tomllib.loads(path.read_text())["project"]
    for path in (ROOT / "core/pyproject.toml", *ROOT.glob("plugins/*/pyproject.toml"))
}
BY_NAME = {project["name"]: project for project in PROJECTS.values()}

built = pytest.mark.skipif(not WHEELS, reason="nox -s wheels builds what this inspects.")
each_wheel = pytest.mark.parametrize("wheel", WHEELS, ids=lambda path: path.name.split("-")[0])


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}


def stem(wheel):
    return "-".join(wheel.name.split("-")[:2])


def backends(project):
    return project["entry-points"]["tenplug.backends"]


@built
def test_no_two_wheels_own_one_folder():
    for pair in itertools.combinations(WHEELS, 2):
        first, second = ({name.partition("/")[0] for name in contents(each)} for each in pair)
        assert first & second == set(), pair


@built
@each_wheel
def test_a_wheel_holds_its_whole_package(wheel):
    package = wheel.name.partition("-")[0]
    (source,) = (folder / "src" for folder in PROJECTS if (folder / "src" / package).is_dir())
    files = (path for path in source.rglob("*") if path.is_file() and path.suffix != ".pyc")
    expected = {path.relative_to(source).as_posix() for path in files}
    found = {name for name in contents(wheel) if not re.search(r"\.dist-info/|\.so$", name)}
    assert found == expected
    assert f"{package}/py.typed" in found
    assert f"{stem(wheel)}.dist-info/licenses/LICENSE" in contents(wheel)


@built
@each_wheel
def test_a_wheel_is_tied_to_a_platform_only_if_it_has_native_code(wheel):
    native = any(name.endswith(".so") for name in contents(wheel))
    assert native != wheel.name.endswith("-py3-none-any.whl")


@built
@each_wheel
def test_an_sdist_has_the_shared_headers_themselves_and_no_link(wheel):
    headers = {
        path.name: path.read_bytes() for path in ROOT.glob("core/src/**/include/tenplug/*.h")
    }
    with tarfile.open(wheel.with_name(f"{stem(wheel)}.tar.gz")) as sdist:
        assert [each.name for each in sdist if each.issym() or each.islnk()] == []
        if f"{stem(wheel)}/CMakeLists.txt" in sdist.getnames():
            for name, text in headers.items():
                assert sdist.extractfile(f"{stem(wheel)}/include/tenplug/{name}").read() == text


def test_all_distributions_have_the_version_of_the_core():
    assert {project["version"] for project in PROJECTS.values()} == {tp.__version__}


def backend_extras():
    extras = BY_NAME["tenplug"]["optional-dependencies"]
    return {name: lines for name, lines in extras.items() if name != "mpi"}


def test_each_backend_is_an_extra_of_the_core():
    extras = backend_extras()
    offered = {name for project in PROJECTS.values() for name in backends(project)}
    assert extras.keys() == offered - {"reference"}
    for name, lines in extras.items():
        wanted = [(BY_NAME[each.name], each.extras) for each in map(Requirement, lines)]
        assert name in backends(wanted[-1][0])
        assert all(
            some <= project.get("optional-dependencies", {}).keys() for project, some in wanted
        )
    assert "tenplug-cpu" in extras["cuda"] and "tenplug-cpu" in extras["ascend"]


@pytest.mark.parametrize("name", sorted(backend_extras()))
def test_an_install_hint_names_the_folder_and_the_extra_of_its_backend(name):
    _, _, argument = shlex.split(re.search(r"`(pip install .*)`", INSTALL_HINTS[name])[1])
    folder, _, extra = argument.removesuffix("]").partition("[")
    project = PROJECTS[ROOT / folder]
    assert name in backends(project)
    assert not extra or extra in project["optional-dependencies"]
