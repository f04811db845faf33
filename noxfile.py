"""Checks and benchmarks, each in a clean environment. `nox -l` lists them.

`nox -j auto` runs sessions side by side, in the order of this file, so the longest come first.
"""

from __future__ import annotations

import functools
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import nox

sys.path.insert(0, str(Path(__file__).parent))

from tools import emulating
from tools.environments import (
    CORE,
    CPU,
    CUDA,
    FRAMEWORKS,
    ROOT,
    group,
    install_extra,
    install_wheels,
    python,
    reveal_pyenv,
    site_packages,
    use_tools,
    wheel,
)
from tools.running import (
    CONFORMANCE,
    LEFT_TO_THE_MATRIX,
    NATIVE_PLUGINS,
    PYTEST,
    SAME_IN_EVERY_INSTRUCTION_SET,
    outside_the_checkout,
    run_ascend_tests,
    run_cuda_tests,
    run_demo,
    run_kit,
    run_tests,
)

nox.needs_version = ">=2026.10.20"
nox.options.allow_parallel = True
nox.options.download_python = "never"
nox.options.error_on_missing_interpreters = False
reveal_pyenv()

PYTHONS = "3.11", "3.12", "3.13"
ORACLE_PYTHON = "3.11"  # The row of the matrix that compares with PyTorch.
BACKENDS = "cpu", "reference", "deferred", "frozen"
INSTRUCTION_SETS = "baseline", "avx2", "avx512", "neon"

SIZE_LIMIT = 15_000_000
"""Bytes that the core and the CPU backend may install, with all that they need but NumPy."""


def each(name: str, values: tuple[str, ...]):
    return nox.parametrize(name, values, ids=values)


@nox.session
def cuda(session: nox.Session) -> None:
    """Install `tenplug[cuda]`, and test it on the GPU or, without one, on the stand-in."""
    use_tools(session, "models")
    run_cuda_tests(session)


@nox.session
def ascend(session: nox.Session) -> None:
    """Install `tenplug[ascend]`, and test it on the NPU or, without one, on the stand-in."""
    use_tools(session, "models")
    session.log(f"The kit at its default depth is left to matrix-{ORACLE_PYTHON}(ascend).")
    run_ascend_tests(session, "--deselect=tests/ascend/test_conformance.py::test_the_whole_kit")


@nox.session
@each("backend", tuple(LEFT_TO_THE_MATRIX))
def tests(session: nox.Session, backend: str) -> None:
    """Run the tests on one backend. Only `cpu` has the CPU plugin installed."""
    use_tools(session, "models")
    session.log(f"The slowest files are left to matrix-{ORACLE_PYTHON}({backend}).")
    run_tests(session, backend, leaving=LEFT_TO_THE_MATRIX[backend])


@nox.session(python=PYTHONS, default=False)
@each("backend", (*BACKENDS, "cuda", "ascend"))
def matrix(session: nox.Session, backend: str) -> None:
    """Run all the tests of one backend on one Python. Only one Python has PyTorch."""
    with_torch = session.python == ORACLE_PYTHON
    use_tools(session, "models" if with_torch else "test-without-torch")
    options = () if with_torch else ("-pwithout_torch",)
    if backend == "cuda":
        run_cuda_tests(session, *options)
    elif backend == "ascend":
        run_ascend_tests(session, *options)
    else:
        run_tests(session, backend, *options, leaving=() if with_torch else ("models",))


@nox.session
@each("name", INSTRUCTION_SETS)
def isa(session: nox.Session, name: str) -> None:
    """Test the CPU kernels in one instruction set."""
    use_tools(session, "models")
    install_wheels(session, CORE, CPU)
    source = """if True:
        from tenplug import hal
        cpu = hal.get_device_properties(0, "cpu")
        print(cpu.architecture, *cpu.instruction_sets)
    """
    default, *others = python(session, source).split()
    if name == default and not session.posargs:
        session.skip(f"tests(cpu) covers {name}, which this processor gets by default.")
    if name not in others:
        session.skip(f"This processor cannot run {name}.")
    session.env.update(TENPLUG_BACKEND="cpu", TENPLUG_CPU_ISA=name)
    if session.posargs:
        session.run(*PYTEST, *session.posargs)
    else:
        ignored = [f"--ignore=tests/cpu/test_{job}.py" for job in SAME_IN_EVERY_INSTRUCTION_SET]
        session.run(*PYTEST, *ignored, "tests/ops", "tests/cpu")
        run_kit(session, "cpu")


@nox.session
@each("form", ("native", "python"))
def scaffold(session: nox.Session, form: str) -> None:
    """Install what `tenplug new-backend` writes, unedited, and run the demo and the kit on it."""
    use_tools(session, "pytest")
    install_wheels(session, CORE)
    with outside_the_checkout(session):
        session.run("tenplug", "new-backend", "acme", *(["--native"] if form == "native" else []))
        session.install("./tenplug-acme")
        run_demo(session, "acme", fallback="allow")
        if session.posargs:
            run_kit(session, "acme", *session.posargs)
        else:  # Depth for the other ops would only test the reference backend again.
            run_kit(session, "acme", "--quick")
            run_kit(session, "acme", "--op=copy,add,subtract,multiply,divide,sum,matmul,relu")
        # Its tests are the cases that have just run, so a few show that they work.
        session.run("python", "-m", "pytest", "-q", "tenplug-acme", "-k", "layer_stays or hal")


@nox.session
def tutorial(session: nox.Session) -> None:
    """Follow docs/write-a-backend.md, command by command and edit by edit."""
    install_wheels(session, CORE)
    with outside_the_checkout(session):
        session.run("python", ROOT / "tools/follow_tutorial.py", ROOT / "docs/write-a-backend.md")


@nox.session
def together(session: nox.Session) -> None:
    """Load every native plugin in one process, with one from the scaffold."""
    use_tools(session, "pytest")
    install_wheels(session, CORE, *NATIVE_PLUGINS)
    with outside_the_checkout(session):
        session.run("tenplug", "new-backend", "acme", "--native")
        session.install("./tenplug-acme")
        session.run(*PYTEST, ROOT / "tests/distributions/test_together.py")


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff, mypy, import-linter and clang-format, on the scaffold's output too."""

    def check_style(root: Path, *folders: str) -> None:
        session.run("ruff", "check")
        session.run("ruff", "format", "--check")
        files = (path for folder in folders for path in root.glob(f"{folder}/**/*"))
        sources = [path for path in files if path.suffix in (".h", ".cpp", ".cu", ".cuh")]
        style = f"--style=file:{ROOT}/.clang-format"
        session.run("clang-format", style, "--dry-run", "--Werror", *sources, log=False)

    session.install("--no-compile", *group("lint"), "--editable", str(CORE))
    check_style(ROOT, "core/src", "plugins/*/csrc", "plugins/*/src", "tests")
    session.run("mypy")
    plugins = os.pathsep.join(map(str, ROOT.glob("plugins/*/src")))
    session.run("lint-imports", env={"PYTHONPATH": plugins})
    with outside_the_checkout(session) as folder:
        session.run("tenplug", "new-backend", "plain", silent=True)
        session.run("tenplug", "new-backend", "native", "--native", silent=True)
        check_style(folder, "*/csrc")


@nox.session
def install(session: nox.Session) -> None:
    """Install `tenplug[cpu]` from dist/ as a user would, weigh it, and run the demo."""
    packages = site_packages(session.virtualenv.location)

    def size() -> int:
        files = (path for path in packages.rglob("*") if path.is_file())
        # pip compiles its own modules as it comes to need them.
        return sum(path.stat().st_size for path in files if packages / "pip" not in path.parents)

    with outside_the_checkout(session):
        session.install("--no-compile", "numpy")
        before = size()
        install_extra(session, "cpu", CPU)
        added = size() - before
        session.log(f"tenplug[cpu] installs {added / 1e6:.1f} MB beyond NumPy")
        if added >= SIZE_LIMIT:
            session.error(f"That is over the limit of {SIZE_LIMIT / 1e6:.0f} MB.")
        session.run("tenplug", "doctor", "--require", "cpu")
        run_demo(session, "cpu")


@nox.session
def wheels(session: nox.Session) -> None:
    """Build every sdist into dist/, and each wheel from its own sdist alone, and inspect them."""
    built = [wheel(session, project) for project in (CORE, *NATIVE_PLUGINS, FRAMEWORKS)]
    if CUDA not in NATIVE_PLUGINS:
        session.warn("The CUDA and Ascend plugins are left out: they build only on Linux.")
    use_tools(session, "pytest")
    session.install("--no-compile", str(built[0]))
    environment = {"WHEELS": os.pathsep.join(map(str, built))}
    session.run(*PYTEST, "tests/distributions/test_wheels.py", env=environment)


@nox.session(default=False)
def git(session: nox.Session) -> None:
    """Install the last commit's distributions from git URLs, and run the demo."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        session.skip("This is not a git checkout, or git is not installed.")
    folders = (project.relative_to(ROOT) for project in (CORE, *NATIVE_PLUGINS, FRAMEWORKS))
    with outside_the_checkout(session):
        session.install(*(f"git+{ROOT.as_uri()}#subdirectory={folder}" for folder in folders))
        session.run("tenplug", "doctor", "--require", "cpu")
        run_demo(session, "cpu")


@nox.session(default=False)
@each("plugin", ("cpu", "cuda", "ascend"))
def manylinux(session: nox.Session, plugin: str) -> None:
    """Build a native plugin's portable wheels into dist/, for each Python, with cibuildwheel."""
    probe = "docker", "info"
    if not shutil.which("docker") or subprocess.run(probe, capture_output=True).returncode:
        session.skip("cibuildwheel needs a running Docker.")
    # A builder has no accelerator, so there it can only be shown that the extension loads.
    test = (
        "tenplug check cpu" if plugin == "cpu" else f"python -c 'import tenplug_{plugin}._native'"
    )
    options = "--config-file=pyproject.toml", "--output-dir=dist", f"plugins/backend-{plugin}"
    session.install("cibuildwheel>=3")
    session.run("cibuildwheel", *options, env={"CIBW_TEST_COMMAND": test})


@nox.session(python="3.11", default=False)
@each("name", ("tensorflow", "mindspore", "paddle"))
def frameworks(session: nox.Session, name: str) -> None:
    """Install one framework through its extra, and run the kit, its tests and the demo on it."""
    session.env["TENPLUG_PROBE_TIMEOUT"] = "300"  # A first import compiles the whole framework.
    install_extra(session, name, FRAMEWORKS, flags=("--no-compile", "pytest"))
    session.run(*PYTEST, *(session.posargs or ["tests/frameworks"]), env={"TENPLUG_BACKEND": name})
    with outside_the_checkout(session):
        session.run("tenplug", "check", name)
        run_demo(session, name)


@nox.session(default=False)
def models(session: nox.Session) -> None:
    """Download the four published models, and hold the examples to PyTorch with transformers."""
    use_tools(session, "models")
    install_wheels(session, CORE, CPU)
    session.run(*PYTEST, "tests/models", *session.posargs, env={"TENPLUG_BACKEND": "cpu"})


@nox.session(default=False)
@nox.parametrize("sanitizers", ["address,undefined", "thread"], ids=["address", "thread"])
def sanitize(session: nox.Session, sanitizers: str) -> None:
    """Run the CPU plugin's tests under GCC's sanitizers. Name an instruction set after `--`."""
    (name,) = session.posargs or ["avx2" if platform.machine() == "x86_64" else "neon"]
    defines = f"-Ccmake.define.TENPLUG_ISAS={name}", f"-Ccmake.define.TENPLUG_SANITIZE={sanitizers}"
    use_tools(session, "models")
    install_wheels(session, CORE)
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
        tests = ["tests/cpu", CONFORMANCE]
        environment = {
            "LD_PRELOAD": preload("libasan.so", "libstdc++.so"),
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        }
    session.run(*PYTEST, "--capture=sys", *tests, env={**environment, "TENPLUG_BACKEND": "cpu"})


@nox.session(python="3.11", default=False)
@each("machine", ("x86_64", "aarch64"))
def qemu(session: nox.Session, machine: str) -> None:
    """Test the CPU kernels under qemu-user: on x86-64 without AVX, or cross-compiled for Arm."""
    emulated = emulating.without_avx(session) if machine == "x86_64" else emulating.on_arm(session)
    run = functools.partial(session.run, emulated, external=True)
    session.env.update(TENPLUG_BACKEND="cpu", TENPLUG_STRICT="1", TENPLUG_PROBE_TIMEOUT="300")
    source = "from tenplug import hal; print(*hal.get_device_properties().instruction_sets)"
    # Threads, forks and page faults would be the emulator's.
    jobs = *SAME_IN_EVERY_INSTRUCTION_SET, "threads"
    tests = *(f"--ignore=tests/cpu/test_{job}.py" for job in jobs), "tests/cpu"
    for name in str(run("-c", source, silent=True)).split():
        session.log(f"Testing {name} on {machine}.")
        session.env["TENPLUG_CPU_ISA"] = name
        run(*PYTEST[1:], *(session.posargs or tests))
        if not session.posargs:
            run("-m", "tenplug", "check", "cpu", "--quick", "--timeout=900")


@nox.session(default=False, allow_parallel=False)
def bench(session: nox.Session) -> None:
    """Time tenplug beside its peers. Run nothing else meanwhile."""
    install_wheels(session, CORE, CPU)
    install_extra(session, "mpi")
    session.install(*group("bench"))
    session.run("python", "-m", "benchmarks", *session.posargs)
