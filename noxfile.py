"""Checks and benchmarks, each in a clean environment. `nox -l` lists them."""

from __future__ import annotations

import functools
import platform
import shutil
from pathlib import Path

import nox

ROOT = Path(__file__).parent
DIST = ROOT / "dist"
CORE, CPU = ROOT / "core", ROOT / "plugins" / "backend-cpu"
SIZE_LIMIT = 15_000_000
"""Bytes that the core and the CPU backend may install, with all that they need but NumPy."""

PYTEST = "pytest", "--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"

nox.options.default_venv_backend = "venv"

_built: dict[Path, Path] = {}


def wheel(session: nox.Session, project: Path) -> Path:
    """Return a project's wheel in dist/, built from its sdist once per run of nox."""
    if project not in _built:
        staging = Path(session.create_tmp(), project.name)
        shutil.rmtree(staging, ignore_errors=True)
        session.install("build")
        session.run("python", "-m", "build", "--outdir", staging, project, silent=True)
        shutil.copytree(staging, DIST, dirs_exist_ok=True)
        _built[project] = DIST / next(staging.glob("*.whl")).name
    return _built[project]


@functools.cache
def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(nox.project.load_toml(ROOT / "pyproject.toml"), name)


def python(session: nox.Session, source: str, **environment: str) -> str:
    return str(
        session.run("python", "-c", source, env=environment, silent=True, stderr=None)
    ).strip()


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy, import-linter and clang-format."""
    session.install(*group("lint"), "--editable", str(CORE))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", env={"PYTHONPATH": str(CPU / "src")})
    sources = [
        *(CORE / "src").rglob("*.h"),
        *(CPU / "csrc").rglob("*.h"),
        *(CPU / "csrc").rglob("*.cpp"),
    ]
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)


@nox.session
@nox.parametrize("backend", ["cpu", "reference", "frozen", "deferred"])
def tests(session: nox.Session, backend: str) -> None:
    """Run the tests on one backend. Only `cpu` has the CPU plugin installed."""
    projects = [CORE, CPU] if backend == "cpu" else [CORE]
    session.install(*(str(wheel(session, project)) for project in projects))
    session.install("--no-compile", *group("models" if backend == "cpu" else "test"))
    skipped = [f"models/test_{name}.py" for name in ("gpt2", "resnet", "smollm2")]
    if backend != "cpu":
        skipped += ["cpu", "models/test_minilm.py"]
    if backend in ("frozen", "deferred"):  # These tests choose their own backends.
        skipped += ["cli", "loader", "plugin"]
    environment = {"TENPLUG_BACKEND": backend}
    ignored = [f"--ignore=tests/{name}" for name in skipped]
    session.run(*PYTEST, *ignored, *session.posargs, env=environment)
    if backend == "cpu" and not session.posargs:
        for isa in other_instruction_sets(session):
            kernels = "tests/testing", "tests/ops", "tests/cpu"
            session.run(*PYTEST, *kernels, env={**environment, "TENPLUG_CPU_ISA": isa})


@nox.session(default=False)
def models(session: nox.Session) -> None:
    """Download the four published models, and hold the examples to PyTorch with transformers."""
    session.install(str(wheel(session, CORE)), str(wheel(session, CPU)))
    session.install("--no-compile", *group("models"))
    session.run("pytest", "tests/models", *session.posargs, env={"TENPLUG_BACKEND": "cpu"})


def other_instruction_sets(session: nox.Session) -> list[str]:
    """Return those that this processor can run, apart from the one that it gets by default."""
    source = """if True:
        from tenplug import hal
        cpu = hal.get_device_properties(0, "cpu")
        print(*(set(hal.get_arch_list("cpu")) & set(cpu.instruction_sets)) - {cpu.architecture})
    """
    return sorted(python(session, source).split())


@nox.session
def install(session: nox.Session) -> None:
    """Install from the wheels as a user would, weigh the result, and run the demo."""
    for project in (CORE, CPU):
        wheel(session, project)
    session.chdir(session.create_tmp())
    session.install("numpy")
    packages = Path(python(session, "import sysconfig; print(sysconfig.get_path('purelib'))"))

    def size() -> int:
        return sum(path.stat().st_size for path in packages.rglob("*") if path.is_file())

    before = size()
    session.install("--find-links", str(DIST), "tenplug[cpu]")
    added = size() - before
    session.log(f"tenplug[cpu] installs {added / 1e6:.1f} MB beyond NumPy")
    if added >= SIZE_LIMIT:
        session.error(f"That is over the limit of {SIZE_LIMIT / 1e6:.0f} MB.")
    session.run("tenplug", "doctor", "--require", "cpu")
    session.run("tenplug", "demo")


@nox.session(default=False)
@nox.parametrize("sanitizers", ["address,undefined", "thread"], ids=["address", "thread"])
def sanitize(session: nox.Session, sanitizers: str) -> None:
    """Run the CPU plugin's tests under GCC's sanitizers. Name an instruction set after `--`."""
    (isa,) = session.posargs or ["avx2" if platform.machine() == "x86_64" else "neon"]
    defines = f"-Ccmake.define.TENPLUG_ISAS={isa}", f"-Ccmake.define.TENPLUG_SANITIZE={sanitizers}"
    session.install(str(wheel(session, CORE)), *group("test"), "--no-compile")
    session.install(str(CPU), "-Cinstall.strip=false", *defines)

    def preload(*libraries: str) -> str:
        commands = (("c++", f"-print-file-name={name}") for name in libraries)
        return " ".join(
            str(session.run(*each, external=True, silent=True)).strip() for each in commands
        )

    # Python is not instrumented, so the runtimes must be loaded before it. It also frees too
    # little at exit for a leak check to mean anything.
    if sanitizers == "thread":
        tests = [
            f"tests/cpu/test_{name}.py" for name in ("threads", "streams", "allocator", "replay")
        ]
        options = f"suppressions={ROOT}/tests/cpu/thread_sanitizer.supp:halt_on_error=1"
        environment = {
            "LD_PRELOAD": preload("libtsan.so"),
            "TSAN_OPTIONS": f"{options}:die_after_fork=0:allocator_may_return_null=1",
            "OPENBLAS_NUM_THREADS": "1",
        }
    else:
        tests = ["tests/cpu", "tests/testing"]
        environment = {
            "LD_PRELOAD": preload("libasan.so", "libstdc++.so"),
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        }
    session.run("pytest", "--capture=sys", *tests, env={**environment, "TENPLUG_BACKEND": "cpu"})


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time tenplug beside its peers. Run nothing else meanwhile."""
    session.install(str(wheel(session, CORE)), str(wheel(session, CPU)), *group("bench"))
    session.run("python", "-m", "benchmarks", *session.posargs)
