"""Lists the installed plugins from their metadata, without importing any.

Folders on `sys.path` are read directly, because importing `importlib.metadata` takes several
times longer than all of the loader. That module is kept for zip files and custom importers.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib.machinery import PathFinder
from typing import NamedTuple

from tenplug.loader._names import REFERENCE

GROUP = "tenplug.backends"

_Reader = Callable[[str], str | None]
"""Returns the text of one metadata file of a distribution, if it has that file."""


class Plugin(NamedTuple):
    """An entry point in `GROUP`.

    Attributes:
        target: `module` or `module:object`.
        metadata: The folder with the metadata of its distribution.
        rivals: Other distributions that claim the same name.
    """

    name: str
    target: str
    distribution: str
    version: str = ""
    metadata: str = ""
    rivals: tuple[str, ...] = ()

    @property
    def package(self) -> str:
        """The top-level package, which can be located without importing anything."""
        return self.target.partition(":")[0].partition(".")[0]


BUILT_IN = Plugin(REFERENCE, "tenplug.reference", "tenplug")
"""Host fallbacks rest on this one, so neither lost metadata nor a rival may take it away."""


class Installed(NamedTuple):
    """What is on `sys.path`.

    Attributes:
        distributions: Where the metadata of every distribution is, hidden copies included.
        script_folder: The folder that is there only because of how Python was started, if any.
    """

    plugins: dict[str, Plugin]
    distributions: tuple[str, ...]
    script_folder: str | None


def installed() -> Installed:
    """Return what is installed. It is read again when `sys.path` changes, and after `rescan`."""
    return _scan(search_path())


def rescan() -> None:
    """Make `installed` and imports notice what has been installed since they last looked."""
    if _scan.cache_info().currsize:
        import importlib

        _scan.cache_clear()
        importlib.invalidate_caches()


def search_path() -> tuple[str, ...]:
    """Return the entries of `sys.path` that imports heed."""
    return tuple(entry for entry in sys.path if isinstance(entry, str))


def distribution_key(location: str) -> str:
    """Return the name in the location of a distribution, as its package is usually spelt."""
    return os.path.basename(location).partition("-")[0].removesuffix(".egg").lower()


@lru_cache(maxsize=1)
def _scan(path: tuple[str, ...]) -> Installed:
    plugins = {REFERENCE: BUILT_IN}
    locations, seen = set(), set()
    for stem, location, read in _distributions(path):
        locations.add(location)
        # As with imports, the first copy of a distribution hides the others.
        key = stem.lower().replace("-", "_").replace(".", "_")
        if key in seen:
            continue
        seen.add(key)
        for name, target in _entry_points(read("entry_points.txt") or ""):
            fields = read("METADATA") or read("PKG-INFO") or ""
            distribution, version = _field(fields, "Name") or stem, _field(fields, "Version")
            if (first := plugins.get(name)) is None:
                plugins[name] = Plugin(name, target, distribution, version, location)
            elif (first.distribution, first.target) != (distribution, target):
                plugins[name] = first._replace(rivals=(*first.rivals, distribution))
    return Installed(dict(sorted(plugins.items())), tuple(sorted(locations)), _script_folder(path))


def _script_folder(path: tuple[str, ...]) -> str | None:
    try:
        first, *others = map(os.path.abspath, path)
    except (OSError, ValueError):  # The working directory is gone, or the path is empty.
        return None
    return None if sys.flags.safe_path or first in others else first


def _distributions(path: tuple[str, ...]) -> Iterator[tuple[str, str, _Reader]]:
    """Yield the name, location and reader of each distribution, in the order of imports."""
    for entry in path:
        try:
            folder = os.path.abspath(entry)
            children = os.listdir(folder)
        except NotADirectoryError:
            yield from _ask_finder(PathFinder, [entry])
        except (OSError, ValueError):
            continue
        else:
            for child in sorted(c for c in children if c.endswith((".dist-info", ".egg-info"))):
                location = os.path.join(folder, child)
                stem = child.rpartition(".")[0].partition("-")[0]
                yield stem, location, partial(_read, location)
    for finder in sys.meta_path:
        # The `importlib_metadata` backport adds a finder that only repeats the search above.
        repeats = finder is PathFinder or type(finder).__module__.startswith("importlib_metadata")
        if not repeats and hasattr(finder, "find_distributions"):
            yield from _ask_finder(finder, list(path))


def _ask_finder(finder: object, path: list[str]) -> Iterator[tuple[str, str, _Reader]]:
    from importlib.metadata import DistributionFinder

    try:
        context = DistributionFinder.Context(path=path)
        distributions = list(finder.find_distributions(context))  # type: ignore[attr-defined]
    except Exception:  # Somebody else's importer must not cost the user every backend.
        return
    for distribution in distributions:
        try:
            files = {
                name: distribution.read_text(name) for name in ("entry_points.txt", "METADATA")
            }
            name, location = distribution.name, distribution.locate_file(distribution.name)
        except Exception:  # Nor must one corrupt distribution.
            continue
        yield name, f"{location}-{_field(files['METADATA'] or '', 'Version')}", files.get


def _read(folder: str, name: str) -> str | None:
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace").removeprefix("\ufeff")
    except OSError:
        return None


def _entry_points(text: str) -> Iterator[tuple[str, str]]:
    if GROUP not in text:
        return
    section = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            section = line.strip("[] ")
        elif section == GROUP and "=" in line and not line.startswith(("#", ";")):
            name, _, target = line.partition("=")
            yield name.strip().lower(), target.partition("[")[0].replace(" ", "")


def _field(metadata: str, name: str) -> str:
    values = (line.partition(":") for line in metadata.splitlines())
    return next((value.strip() for key, _, value in values if key == name), "")
