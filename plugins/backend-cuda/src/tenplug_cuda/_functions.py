"""Compiled kernels, kept for the life of the process and on disk.

With the disk cache warm, NVRTC is never loaded.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from functools import cache
from pathlib import Path

from tenplug.plugin import cache_folder
from tenplug_cuda import _native
from tenplug_cuda._devices import load_driver, properties
from tenplug_cuda._libraries import search_path
from tenplug_cuda._nvrtc import OPTIONS, Image, nvrtc
from tenplug_cuda._sources import source_of

_DIGEST_BYTES = 16


@cache
def function(device: int, body: str) -> _native.Function:
    """Return the kernel with this body, loaded on a device."""
    source, architecture = source_of(body), properties(device).architecture
    key = _digest(repr((source, architecture, _toolchain())).encode()).hex()
    folder = cache_folder("cuda")
    path = Path(folder, f"{body.partition('<')[0]}-{key}") if folder else None
    if path and (image := _read(path)):
        # Should the driver refuse it, compiling afresh either mends that or fails for a reason.
        with contextlib.suppress(_native.DriverError):
            return _native.Function(device, body, *image)
    image = nvrtc().compile(*source, architecture)
    if path:
        _write(path, image)
    return _native.Function(device, body, *image)


def batch_of(device: int, body: str, nbytes: int) -> _native.Function:
    """Return the kernel that runs many of `body` in one launch, given the bytes of all."""
    return function(device, f"Batch<{body}, {2048 if nbytes <= 2048 else 16384}>")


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
