"""Compiled kernels, kept for the life of the process and on disk.

With the disk cache warm, NVRTC is never loaded.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tenplug.plugin import cache_folder
from tenplug_cuda import _native
from tenplug_cuda._devices import load_driver, properties
from tenplug_cuda._libraries import search_path
from tenplug_cuda._nvrtc import OPTIONS, Image, nvrtc
from tenplug_cuda._sources import source_of

_DIGEST_BYTES = 16
_MOST_COMPILERS = 16


@cache
def function(device: int, body: str, word_count: int) -> _native.Function:
    """Return the kernel with this body. The extension has it loaded before its first launch."""
    return _native.Function(device, body, word_count)


def batch_of(one: _native.Function, jobs: int) -> _native.Function:
    """Return the kernel that runs many of another in one launch: `Batch` in kernels/launch.cuh."""
    pitch = 1 + one.word_count
    words = 256 if jobs * pitch <= 256 else 2048
    return function(one.device, f"Batch<{one.body}, {8 * words}>", words // pitch * pitch)


def load(functions: Iterable[_native.Function]) -> None:
    """Give kernels their code. Those that are not on disk are compiled side by side."""
    missing = [each for each in functions if not _load_stored(each)]
    compile_once = cache(_compile)
    if len(missing) > 1:
        nvrtc()
        # Threads are refused while Python exits. The loop below then compiles, and raises.
        with contextlib.suppress(RuntimeError):
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_COMPILERS)) as pool:
                list(pool.map(compile_once, missing))
    for each in missing:
        each.load(*compile_once(each))


def _load_stored(kernel: _native.Function) -> bool:
    if (path := _path_of(kernel)) and (image := _read(path)):
        # Should the driver refuse it, compiling afresh either mends that or fails for a reason.
        with contextlib.suppress(_native.DriverError):
            kernel.load(*image)
            return True
    return False


def _compile(kernel: _native.Function) -> Image:
    image = nvrtc().compile(*source_of(kernel.body), properties(kernel.device).architecture)
    if path := _path_of(kernel):
        _write(path, image)
    return image


def _path_of(kernel: _native.Function) -> Path | None:
    recipe = source_of(kernel.body), properties(kernel.device).architecture, _toolchain()
    name = f"{kernel.body.partition('<')[0]}-{_digest(repr(recipe).encode()).hex()}"
    return Path(folder, name) if (folder := cache_folder("cuda")) else None


@cache
def _toolchain() -> object:
    """Return what tells one compiler from another, without loading it."""
    for folder in search_path():
        with contextlib.suppress(OSError):
            found = Path(folder, "libnvrtc.so.13").stat()
            return OPTIONS, load_driver(), found.st_size, found.st_mtime_ns
    return OPTIONS, load_driver()


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST_BYTES).digest()


# A file holds the digest of the rest, the symbol, a zero byte and the code. The driver trusts the
# sizes within an image, so one that is cut short must never reach it.
def _read(path: Path) -> Image | None:
    try:
        with path.open("rb") as file:
            digest, content = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    symbol, _, code = content.partition(b"\0")
    return Image(code, symbol.decode()) if digest == _digest(content) else None


def _write(path: Path, image: Image) -> None:
    """Store an image if that is possible: a cache that cannot be written only costs time."""
    content = image.symbol.encode() + b"\0" + image.code
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(_digest(content) + content)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()


_native.set_compiler(batch_of, load)
