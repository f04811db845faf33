"""Compiles the stand-in once for each state of its sources, and links it as CANN is installed."""

import fcntl
import functools
import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_FLAGS = ["-std=c++20", "-Wall", "-fPIC", "-fwrapv", "-fno-semantic-interposition", f"-I{_HERE}"]
# Only where the elements pass is optimisation worth its time in the compiler.
_OPTIMISATION = {"runtime": "-O0", "base": "-O1", "math": "-Og", "nn": "-O1", "transformer": "-Og"}
_OP_LIBRARIES = {
    "single": {"opapi": ["math", "nn", "transformer"]},
    "split": {"opapi_math": ["math"], "opapi_nn": ["nn"], "opapi_transformer": ["transformer"]},
    "none": {},
}
_VERSIONS = {"single": "8.1.RC1", "split": "8.5.0", "none": "8.1.RC1"}


def cache_folder() -> Path:
    """Return where the built libraries are kept."""
    if chosen := os.environ.get("CANN_STANDIN_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenplug-cann-standin"


def build(*, layout: str = "single", missing: Iterable[str] = ()) -> Path:
    """Return a root of CANN, with the libraries in `lib64/` and the driver's in `driver/`."""
    if layout not in _OP_LIBRARIES:
        raise ValueError(f"the layout is one of {list(_OP_LIBRARIES)}, not {layout!r}")
    return _build(cache_folder(), layout, tuple(sorted(missing)))


@functools.cache
def _build(cache: Path, layout: str, missing: tuple[str, ...]) -> Path:
    headers = sorted(_HERE.glob("*/*.h"))
    objects = {}
    for part in _OPTIMISATION:
        sources = sorted(_HERE.glob(f"{part}/*.cpp"))
        make = functools.partial(_compile, sources, _OPTIMISATION[part])
        objects[part] = _once(cache, part, [*headers, *sources], make) / "all.o"
    install = functools.partial(_install, objects, layout, missing)
    return _once(cache, layout, [], install, salt=f"{objects}{missing}")


def _once(
    cache: Path, name: str, sources: list[Path], make: Callable[[Path], None], salt: str = ""
) -> Path:
    """Return the folder that `make` fills from `sources`. One process makes it; the rest wait."""
    digest = hashlib.sha256(f"{salt}{_compiler()}".encode())
    for file in [Path(__file__), *sources]:
        digest.update(file.name.encode() + file.read_bytes())
    folder = cache / f"{name}-{digest.hexdigest()[:16]}"
    finished = folder / "finished"
    if not finished.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                make(folder)
                finished.touch()
    return folder


@functools.cache
def _compiler() -> str:
    if (found := shutil.which("g++")) is None:
        raise FileNotFoundError("the stand-in needs g++ on PATH")
    return found


def _run_compiler(*arguments: object, source: str = "") -> None:
    command = [_compiler(), *map(str, arguments)]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"the stand-in does not compile:\n{done.stderr}")


def _compile(sources: list[Path], optimisation: str, folder: Path) -> None:
    """Compile the sources as one file, to parse the standard headers once."""
    together = "".join(f'#include "{file}"\n' for file in sources)
    _run_compiler(*_FLAGS, optimisation, "-c", "-xc++", "-", f"-o{folder}/all.o", source=together)


def _install(objects: dict[str, Path], layout: str, missing: tuple[str, ...], root: Path) -> None:
    hidden = "".join(f"{name}; {name}GetWorkspaceSize; " for name in missing)
    exports = root / "exports.map"
    exports.write_text(f"{{ global: *; {'local: ' + hidden if hidden else ''}}};\n")

    # Like CANN's own, the libraries have no run path, and find each other only as set_env.sh lets.
    def link(name: str, *inputs: object) -> Path:
        library = root / name
        library.parent.mkdir(exist_ok=True)
        options = f"-soname,{library.name},-Bsymbolic,-z,nodelete,--version-script={exports}"
        _run_compiler("-shared", f"-Wl,--no-as-needed,{options}", *inputs, f"-o{library}")
        return library

    driver = link("driver/libascend_hal.so", "-xc++", "-")
    runtime = link("lib64/libascendcl.so", objects["runtime"], driver)
    base = link("lib64/libnnopbase.so", objects["base"], runtime)
    for name, parts in _OP_LIBRARIES[layout].items():
        link(f"lib64/lib{name}.so", *(objects[part] for part in parts), base, runtime)
    record = root / f"{platform.machine()}-linux" / "ascend_toolkit_install.info"
    record.parent.mkdir(exist_ok=True)
    record.write_text(f"package_name=Ascend-cann-toolkit\nversion={_VERSIONS[layout]}\n")
