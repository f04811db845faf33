"""Pythons that run under qemu-user, each with the core and the CPU plugin installed.

Each is a script that is also its own `sys.executable`, so the processes that it starts are emulated
too, with nothing registered in the kernel.
"""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

import nox
from tools.environments import CORE, CPU, group, install_wheels, use_tools, wheel

ARM_COMPILER = "aarch64-linux-gnu-g++"


def _require(session: nox.Session, *programs: str) -> None:
    if missing := [name for name in programs if not shutil.which(name)]:
        packages = "Debian's qemu-user and g++-aarch64-linux-gnu"
        session.skip(f"{', '.join(missing)} not found. This needs {packages}.")


def _script(emulator: list[str], interpreter: Path) -> Path:
    path = interpreter.with_name("emulated-python")  # So it finds the same packages.
    command = shlex.join([*emulator, "-0", str(path), str(interpreter)])
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)
    return path


def without_avx(session: nox.Session) -> Path:
    """Return the session's Python on a Nehalem, the oldest processor that NumPy runs on."""
    _require(session, "qemu-x86_64")
    use_tools(session, "test")
    install_wheels(session, CORE, CPU)
    return _script(["qemu-x86_64", "-cpu", "Nehalem"], Path(session.bin).resolve() / "python")


def _unpack_arm_python(session: nox.Session, folder: Path) -> Path:
    """Return a root with Debian's Python for arm64. apt keeps its state in `folder` meanwhile."""
    for part in ("lists/partial", "archives/partial"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    (folder / "status").touch()
    settings = {
        **dict.fromkeys(("APT::Architecture", "APT::Architectures"), "arm64"),
        **dict.fromkeys(("Dir::State", "Dir::Cache"), folder),
        "Dir::State::status": folder / "status",
    }
    apt = "apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())
    packages = "python3", "libpython3-dev", "libstdc++6"
    for command in (["update"], ["install", "-d", "--no-install-recommends", *packages]):
        session.run_install(*apt, *command, external=True, silent=True)
    for package in folder.glob("archives/*.deb"):
        session.run_install("dpkg-deb", "-x", package, folder / "root", external=True, log=False)
    return folder / "root"


def on_arm(session: nox.Session) -> Path:
    """Return a Python on a Cortex-A53, which has nothing beyond ARMv8.0."""
    _require(session, "qemu-aarch64", ARM_COMPILER, "apt-get")
    folder = Path(session.create_tmp()).resolve()
    root = _unpack_arm_python(session, folder)
    interpreter = (root / "usr/bin/python3").resolve()
    emulator = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", str(root)]
    python = _script(["env", f"PYTHONHOME={root}/usr", *emulator], interpreter)

    version = interpreter.name.removeprefix("python")
    target = "--upgrade", f"--target={root}/usr/lib/python3/dist-packages"
    platforms = (f"--platform=manylinux{each}_aarch64" for each in ("2014", "_2_27", "_2_28"))
    foreign = "--only-binary=:all:", f"--python-version={version}", *platforms
    session.install(*target, *foreign, str(wheel(session, CORE)), *group("pytest"))
    session.install(*target, *foreign, "--no-deps", *group("torch-on-arm"))
    defines = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": ARM_COMPILER,
        "CMAKE_CXX_FLAGS": f"-idirafter {root}/usr/include",
        "Python_EXECUTABLE": python,
        "Python_INCLUDE_DIR": f"{root}/usr/include/{interpreter.name}",
    }
    options = (f"-Ccmake.define.{name}={value}" for name, value in defines.items())
    session.install(*target, "--no-deps", str(CPU), *options)
    return python
