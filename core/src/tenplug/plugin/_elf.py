"""Reads enough of a shared library to refuse it before `dlopen` does, and to say why."""

from __future__ import annotations

import os
import struct
import sys
from collections.abc import Iterable
from typing import BinaryIO

from tenplug.plugin._errors import BackendUnavailable

_MAGIC = b"\x7fELF"
_ELF64_LITTLE_ENDIAN = b"\x02\x01"
_MACHINES = {3: "x86", 21: "ppc64", 40: "arm", 62: "x86-64", 183: "aarch64", 243: "riscv"}
_HEADER = struct.Struct("<32xQ16xH6x")  # Where the table of segments is, and how many it lists.
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # Type, offset in the file, address, size in the file.
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_STRSZ, _DT_RPATH, _DT_RUNPATH = 5, 10, 15, 29


def check_loadable(path: str) -> None:
    """Raise `BackendUnavailable` unless `path` is a whole library for this kind of processor."""
    if sys.platform != "linux":
        return
    fix = "Reinstall the package that it came with."
    try:
        with open(path, "rb") as file:
            header = file.read(_HEADER.size)
            if not header.startswith(_MAGIC):
                what = "is not a shared library for Linux" if header else "is empty"
                if header.startswith(b"version https://git-lfs"):
                    what, fix = "is a Git LFS pointer", "Run `git lfs pull`."
                raise BackendUnavailable(f"{path} {what}", fix, state="broken")
            _check_machine(path, header)
            # `dlopen` maps a file that is cut short without complaint, and then dies of SIGBUS.
            ends = [offset + size for _, offset, _, size in _segments(file)]
            whole = max(ends, default=0) <= os.fstat(file.fileno()).st_size
    except (struct.error, OverflowError, ValueError):
        whole = False
    except OSError as error:
        reason = f"{path} cannot be read: {error.strerror}"
        raise BackendUnavailable(reason, fix, state="broken") from None
    if not whole:
        raise BackendUnavailable(f"{path} is cut short", fix, state="broken")


def check_first_match(paths: Iterable[str]) -> None:
    """Check the file that the linker would take. It passes over those for other processors."""
    for path in paths:
        try:
            with open(path, "rb") as file:
                _check_machine(path, file.read(_HEADER.size))
        except (OSError, struct.error, BackendUnavailable):
            continue
        check_loadable(path)
        return


def linker_folders() -> list[str]:
    """Return the folders of `LD_LIBRARY_PATH`, where an empty entry is the working directory."""
    text = os.environ.get("LD_LIBRARY_PATH", "")
    return [folder or os.curdir for folder in text.replace(";", ":").split(":")] if text else []


def run_path(path: str) -> list[str]:
    """Return the folders in which a library asks the linker to look for those that it needs."""
    tags, strings = _dynamic_section(path)
    start = tags.get(_DT_RUNPATH, tags.get(_DT_RPATH, len(strings)))
    text = os.fsdecode(strings[start:].partition(b"\0")[0])
    for origin in ("$ORIGIN", "${ORIGIN}"):
        text = text.replace(origin, os.path.dirname(path))
    return [os.path.normpath(folder) for folder in text.split(":") if folder]


def dynamic_names(path: str) -> list[str]:
    """Return the names of the symbols, versions and libraries that a library has or needs."""
    return _dynamic_section(path)[1].decode(errors="replace").split("\0")


def _check_machine(path: str, header: bytes) -> None:
    try:
        with open("/proc/self/exe", "rb") as python:
            ours = _machine(python.read(_HEADER.size))
    except OSError:
        return
    if (theirs := _machine(header)) != ours:
        reason = f"{path} is built for the wrong architecture: {theirs}, and Python runs on {ours}"
        raise BackendUnavailable(reason, f"Install its build for {ours}.", state="broken")


def _machine(header: bytes) -> str:
    word, order = struct.unpack_from("BB", header, 4)
    (code,) = struct.unpack_from("<H" if order == 1 else ">H", header, 18)
    return _MACHINES.get(code, f"machine {code}") + (" (32-bit)" if word == 1 else "")


def _segments(file: BinaryIO) -> list[tuple[int, int, int, int]]:
    file.seek(0)
    header = file.read(_HEADER.size)
    start, count = _HEADER.unpack(header)
    if header[4:6] != _ELF64_LITTLE_ENDIAN:
        return []
    file.seek(start)
    return [_SEGMENT.unpack(file.read(_SEGMENT.size)) for _ in range(count)]


def _dynamic_section(path: str) -> tuple[dict[int, int], bytes]:
    """Return its tags and its strings. They only enrich a message, so a failure gives none."""
    try:
        with open(path, "rb") as file:
            segments = _segments(file)
            offset, size = next((o, s) for kind, o, _, s in segments if kind == _PT_DYNAMIC)
            file.seek(offset)
            tags = dict(struct.iter_unpack("<qQ", file.read(size)))
            for kind, offset, address, size in segments:
                if kind == _PT_LOAD and 0 <= (inside := tags[_DT_STRTAB] - address) < size:
                    file.seek(offset + inside)
                    return tags, file.read(min(tags[_DT_STRSZ], size))
    except (OSError, OverflowError, ValueError, KeyError, StopIteration, struct.error):
        pass
    return {}, b""
