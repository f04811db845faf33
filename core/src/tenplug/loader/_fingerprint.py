"""Everything that could change what probing a plugin shows, boiled down to a short string."""

from __future__ import annotations

import functools
import importlib.util
import itertools
import os
import stat
import sys
from collections.abc import Iterable, Iterator

from tenplug.loader._discovery import Plugin, distribution_key, installed
from tenplug.loader._status import Report
from tenplug.plugin._elf import linker_folders

_LINKER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH")
_LINKER_CACHE = "/etc/ld.so.cache"
_CODE_SUFFIXES = (".py", ".so", ".dylib")
_PROCESSOR_FIELDS = (b"model name", b"flags", b"Features", b"CPU implementer", b"CPU part")

_MOST_FILES = 500
"""Bounds the cost of a plugin inside a huge package, whose RECORD still shows a reinstall."""


class Fingerprint:
    """The plugin's files, the other distributions, Python and the processor, as they are now.

    Raises `ImportError` if the plugin's package cannot be found.
    """

    def __init__(self, plugin: Plugin) -> None:
        paths = [f"{plugin.metadata}/RECORD", _LINKER_CACHE, *_code_of(plugin.package)]
        self._stamps = [_stamp(path) for path in paths]
        self._stamp = functools.cache(_stamp)  # The reports in one file name much the same paths.
        libraries = [_libraries_in(folder) for folder in linker_folders()]
        self._facts = digest((plugin, _distributions(plugin), libraries, sys.version, _machine()))

    def under(self, report: Report, *, whole_seconds: bool = False) -> str:
        """Return the digest, with the variables and files added that `report` depends on.

        The layers of a container image drop the fractions of file times. `whole_seconds` gives
        the digest that will be found once that has happened.
        """
        variables = (*_LINKER_VARIABLES, *(report.info.environment if report.info else ()))
        tried = (path for library in report.libraries for path in library["tried"])
        paths = (*(report.info.files if report.info else ()), *report.mapped, *tried)
        stamps = [*self._stamps, *map(self._stamp, paths)]
        if whole_seconds:
            stamps = [(path, content, time - time % 10**9) for path, content, time in stamps]
        return digest((self._facts, stamps, [os.environ.get(name) for name in variables]))


def digest(value: object) -> str:
    """Return 64 bits of hash that are the same in every process, without loading OpenSSL."""
    return importlib.util.source_hash(ascii(value).encode()).hex()


def module_files(plugin: Plugin, modules: Iterable[str]) -> list[str]:
    """Return the files of those imported modules whose changes a fingerprint would not show."""
    import inspect

    others = (place for place in installed().distributions if place != plugin.metadata)
    covered = {plugin.package, *sys.stdlib_module_names, *map(distribution_key, others)}
    # Asking a lazy module for an attribute would run it.
    files = (
        inspect.getattr_static(sys.modules.get(name), "__file__", None)
        for name in sorted(modules, key=lambda name: (name.count("."), name))
        if name.partition(".")[0] not in covered
    )
    return [file for file in files if isinstance(file, str)][:_MOST_FILES]


def _distributions(plugin: Plugin) -> list[str]:
    """Leave out those beside the script, so that all programs and the doctor share an entry."""
    _, distributions, script_folder = installed()
    if os.path.dirname(plugin.metadata) == script_folder:
        return list(distributions)
    return [place for place in distributions if os.path.dirname(place) != script_folder]


def _libraries_in(folder: str) -> str:
    """Return a digest of their names: a new one may stand in for any that a plugin needs."""
    try:
        status = os.stat(folder)
        return _listing(folder, status.st_ino, status.st_mtime_ns)
    except OSError:
        return digest([])


@functools.lru_cache
def _listing(folder: str, *_version: int) -> str:
    return digest(sorted(name for name in os.listdir(folder) if ".so" in name))


def _stamp(path: str) -> tuple[str, object, int]:
    """Return a path, something that changes with its content, and its time where that does."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return path, sorted(os.listdir(path)), 0
        if not stat.S_ISREG(status.st_mode):  # A device node, which every boot makes anew.
            return path, (status.st_rdev, os.access(path, os.R_OK | os.W_OK)), 0
        if path.startswith(("/proc/", "/sys/")):  # Their sizes and times mean nothing.
            return path, _head(path), 0
    except (OSError, ValueError):
        return path, None, 0
    return path, (status.st_size, status.st_mode), status.st_mtime_ns


def _code_of(package: str) -> list[str]:
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # An empty name, or a module that was made by hand.
        spec = None
    if spec is None:
        raise ImportError(package)
    if spec.submodule_search_locations is None:
        return [spec.origin or ""]
    return list(itertools.islice(_walk(spec.submodule_search_locations), _MOST_FILES))


def _walk(roots: Iterable[str]) -> Iterator[str]:
    for root in sorted(set(roots)):
        for folder, subfolders, files in os.walk(root):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            code = (name for name in files if name.endswith(_CODE_SUFFIXES) or ".so." in name)
            yield from (f"{folder}/{name}" for name in sorted(code))


def _machine() -> tuple[object, ...]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    system = os.uname()
    return _processor(), cores, system.machine, system.release


@functools.cache
def _processor() -> list[bytes]:
    try:
        first = _head("/proc/cpuinfo").partition(b"\n\n")[0]
    except OSError:
        return []
    return [line for line in first.splitlines() if line.startswith(_PROCESSOR_FIELDS)]


def _head(path: str) -> bytes:
    # One small read, since the kernel writes these files as they are read, a core at a time.
    with open(path, "rb", buffering=0) as file:
        return file.read(4096)
