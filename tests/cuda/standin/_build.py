"""Compiles the stand-in's libraries, each once for each state of its sources."""

import fcntl
import functools
import hashlib
import importlib.util
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_DRIVER = "libcuda.so.1"
# Fortified longjmp and shadow stacks both refuse to leave a fiber.
_FLAGS = ["-U_FORTIFY_SOURCE", "-fcf-protection=none"]
_FLAGS += ["-std=c++20", "-Wall", "-fPIC", "-fno-semantic-interposition"]


def cache_folder() -> Path:
    """Return where built libraries and compiled kernels are kept."""
    if chosen := os.environ.get("STANDIN_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenplug-cuda-standin"


def nvidia_folders(kind: str, *, holding: str = "*") -> list[Path]:
    """Return the `include` or `lib` folders of NVIDIA's installed wheels."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    found = {file.parent for root in roots for file in Path(root).glob(f"*/{kind}/{holding}")}
    if not found:
        raise ModuleNotFoundError(
            f"no installed wheel has nvidia/*/{kind}/{holding}: the stand-in needs the CUDA 13 "
            "releases of nvidia-cuda-runtime, nvidia-cuda-crt and nvidia-cuda-nvrtc"
        )
    return sorted(found, key=lambda folder: (folder.parent.name != "cu13", folder))


def build(*, libraries: bool = True) -> Path:
    """Return a folder of NVRTC and the other libraries, with `driver/` and `old-driver/` in it."""
    return _build(cache_folder(), libraries)


@functools.cache
def _build(cache: Path, libraries: bool) -> Path:
    # Compiled kernels are kept apart, so that they outlive a change to the driver.
    kernels = _once(cache, "kernels", _sources("include", "device", "nvrtc"), _copy_prelude)
    make_core = functools.partial(_build_core, kernels)
    core = _once(cache, "core", _sources("driver"), make_core, salt=kernels.name)
    parts = [core / "driver", core / "old-driver", core / "libnvrtc.so.13"]
    shared = [*_sources("include"), *sorted(_HERE.glob("libraries/*.h"))]
    for source in sorted(_HERE.glob("libraries/*.[0-9]*/")) if libraries else []:
        name, major = source.name.split(".")
        file = f"lib{name}.so.{major}"
        make = functools.partial(_build_library, source, file, core)
        parts.append(_once(cache, name, [*shared, *_sources(source)], make) / file)

    def link(folder: Path) -> None:
        for part in parts:
            (folder / part.name).symlink_to(part)

    return _once(cache, "all", [], link, salt=str(parts))


def _sources(*folders: str | Path) -> list[Path]:
    return [file for name in folders for file in sorted((_HERE / name).iterdir()) if file.is_file()]


def _once(
    cache: Path, name: str, sources: Iterable[Path], make: Callable[[Path], None], salt: str = ""
) -> Path:
    """Return the folder that `make` fills from `sources`. One process makes it; the rest wait."""
    digest = hashlib.sha256(f"{salt}{_compiler()}".encode())
    for file in [
        Path(__file__),
        nvidia_folders("include", holding="cuda.h")[0] / "cuda.h",
        *sources,
    ]:
        digest.update(file.name.encode() + file.read_bytes())
    folder = cache / f"{name}-{digest.hexdigest()[:16]}"
    finished = folder / "finished"
    if not finished.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                for leftover in set(folder.iterdir()) - {folder / "lock"}:
                    _remove(leftover)
                make(folder)
                finished.touch()
    return folder


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


@functools.cache
def _compiler() -> str:
    if (found := shutil.which("g++")) is None:
        raise FileNotFoundError("the stand-in needs g++ on PATH")
    return found


def _compile(*arguments: object, together: str | None = None) -> None:
    """Run g++. The folder `together` is read as one file, to parse the standard headers once."""
    includes = [f"-isystem{folder}" for folder in nvidia_folders("include")]
    command = [_compiler(), *_FLAGS, f"-I{_HERE}", f"-I{_HERE / 'include'}", *includes]
    files = sorted(_HERE.glob(f"{together}/*.cpp")) if together else []
    done = subprocess.run(
        [*command, *(["-xc++", "-", "-xnone"] if files else []), *map(str, arguments)],
        input="".join(f'#include "{file}"\n' for file in files),
        capture_output=True,
        text=True,
    )
    if done.returncode != 0:
        raise RuntimeError(f"the stand-in does not compile:\n{done.stderr}")


def _shared(output: Path) -> list[str]:
    output.parent.mkdir(exist_ok=True)
    return ["-shared", f"-Wl,-soname,{output.name},-Bsymbolic,-z,defs,-z,nodelete", f"-o{output}"]


def _copy_prelude(folder: Path) -> None:
    shutil.copytree(_HERE / "device", folder / "device")


def _build_core(kernels: Path, folder: Path) -> None:
    stamp = f'-DSTANDIN_BUILD="{kernels.name}"'
    compiled, driver = folder / "driver.o", folder / "driver" / _DRIVER
    _compile("-O2", stamp, "-c", f"-o{compiled}", together="driver")
    _compile(compiled, *_shared(driver))
    hide_new = f"-Wl,--version-script={_HERE / 'driver' / 'old.map'}"
    _compile(compiled, hide_new, *_shared(folder / "old-driver" / _DRIVER))
    paths = {"FOLDER": kernels, "DRIVER": driver, "COMPILER": _compiler()}
    places = [f'-DSTANDIN_{name}="{path}"' for name, path in paths.items()]
    nvrtc = [driver, f"-Wl,-rpath,{driver.parent}", *_shared(folder / "libnvrtc.so.13")]
    _compile("-Og", stamp, *places, *nvrtc, together="nvrtc")


def _build_library(source: Path, file: str, core: Path, folder: Path) -> None:
    files = sorted(source.glob("*.cpp"))
    _compile(
        "-O2", f"-I{source.parent}", *files, core / "driver" / _DRIVER, *_shared(folder / file)
    )
