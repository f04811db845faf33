"""What the sessions of nox share, so that nothing is built or unpacked twice: wheels and tools.

Both are kept between runs under a digest of what they are made from. Sessions may run at once, each
in its own process, so each thing is made under a lock.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nox

ROOT = Path(__file__).parents[1]
DIST = ROOT / "dist"
CORE = ROOT / "core"
CPU, CUDA, ASCEND, FRAMEWORKS = (
    ROOT / f"plugins/backend-{name}" for name in ("cpu", "cuda", "ascend", "frameworks")
)

# These change what a build gives, though no source has changed.
_BUILD_VARIABLES = ("CXX", "LDFLAGS", "CMAKE_ARGS", "SKBUILD_")


def reveal_pyenv() -> None:
    """Let nox find all of pyenv's Pythons, and not only those that are selected."""
    root = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    folders = sorted(root.glob("versions/3.*/bin"), reverse=True)
    os.environ["PATH"] = os.pathsep.join([os.environ["PATH"], *map(str, folders)])


def group(name: str) -> tuple[str, ...]:
    """Return the requirements of a dependency group in the root's pyproject.toml."""
    return nox.project.dependency_groups(nox.project.load_toml(ROOT / "pyproject.toml"), name)


def python(session: nox.Session, source: str) -> str:
    """Return what a program prints in the session's environment."""
    return str(session.run("python", "-c", source, silent=True, stderr=None, log=False)).strip()


def site_packages(environment: str | Path) -> Path:
    return next(Path(environment).resolve().glob("lib/python*/site-packages"))


def use_tools(session: nox.Session, name: str) -> None:
    """Let the session import a dependency group. The group never holds any part of tenplug."""
    link = site_packages(session.virtualenv.location) / f"tools-{name}.pth"
    link.write_text(f"{site_packages(_tools(session, name))}\n")


def install_wheels(session: nox.Session, *projects: Path) -> None:
    session.install(*(str(wheel(session, project)) for project in projects))


def install_extra(session: nox.Session, extra: str, *plugins: Path, flags: tuple = ()) -> None:
    """Install `tenplug[extra]` by name from dist/, as a user would."""
    built = [wheel(session, project) for project in (CORE, *plugins)]
    version = built[0].name.split("-")[1]
    session.install(*flags, "--find-links", str(DIST), f"tenplug[{extra}]=={version}")


def wheel(session: nox.Session, project: Path) -> Path:
    """Return a project's wheel in dist/, built from its sdist alone, which is put beside it."""
    native = (project / "CMakeLists.txt").exists()
    key = f"wheel-{project.name}-{_abi(session) if native else 'any'}"
    with _locked(session, key) as stamp:
        digest = _digest(project)
        built_from, *names = stamp.read_text().split() if stamp.exists() else [""]
        if built_from != digest or not all((DIST / name).exists() for name in names):
            names = _build(session, project)
            stamp.write_text(" ".join([digest, *names]))
    return next(DIST / name for name in names if name.endswith(".whl"))


def _build(session: nox.Session, project: Path) -> list[str]:
    builder = _tools(session, "build") / "bin/python"
    # It unpacks the sdist outside the checkout, where a link to the core's headers would dangle.
    with tempfile.TemporaryDirectory(prefix="tenplug-build-") as folder:
        command = builder, "-m", "build", "--outdir", folder, project
        session.run(*command, external=True, silent=True)
        DIST.mkdir(exist_ok=True)
        return sorted(Path(shutil.copy(path, DIST)).name for path in Path(folder).iterdir())


def _digest(project: Path) -> str:
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_BUILD_VARIABLES))
    digest = hashlib.sha256(repr(variables).encode())
    for folder, children, names in os.walk(project, followlinks=True):
        children[:] = sorted(c for c in children if c[0] != "." and c != "__pycache__")
        for path in (Path(folder, name) for name in sorted(names)):
            digest.update(f"{path}:{path.stat().st_size}:".encode() + path.read_bytes())
    return digest.hexdigest()


def _tools(session: nox.Session, name: str) -> Path:
    """Return a virtual environment of the session's Python that holds a dependency group."""
    requirements = group(name)
    with _locked(session, f"tools-{name}-{_abi(session)}") as stamp:
        folder = stamp.with_suffix("")
        if not stamp.exists() or stamp.read_text() != repr(requirements):
            stamp.unlink(missing_ok=True)
            session.run("python", "-m", "venv", "--clear", "--without-pip", folder)
            # Most of PyTorch is never imported, and what is gets compiled once for all sessions.
            pip = "python", "-m", "pip", "--python", folder, "install", "--no-compile"
            session.run(*pip, *requirements, silent=True)
            stamp.write_text(repr(requirements))
    return folder


def _abi(session: nox.Session) -> str:
    return python(session, "import sysconfig; print(sysconfig.get_config_var('SOABI'))")


@contextmanager
def _locked(session: nox.Session, key: str) -> Iterator[Path]:
    """Keep other sessions from making `key`, and yield the file that says what it was made from."""
    cache = Path(session.virtualenv.location).with_name(".cache")  # Whatever the working folder.
    cache.mkdir(exist_ok=True)
    with (cache / f"{key}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield cache / f"{key}.stamp"
