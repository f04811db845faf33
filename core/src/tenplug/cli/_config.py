"""`tenplug config`: shows settings, and edits a settings file without disturbing the rest of it."""

from __future__ import annotations

import fcntl
import os
import warnings
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tenplug.cli._terminal import table
from tenplug.loader._discovery import installed
from tenplug.loader._names import AUTO, canonical
from tenplug.loader._places import SETTINGS_FILE, user_settings_file, write_atomically
from tenplug.loader._registry import examine
from tenplug.loader._settings import (
    DEFAULT,
    SETTINGS,
    as_text,
    canonical_key,
    lookup,
    no_such_setting,
    reread_files,
)
from tenplug.loader._settings_file import SettingsFile, project_file
from tenplug.plugin._errors import SettingsError


def show() -> None:
    """Print each setting with its value and its source."""
    found = {key: lookup(key) for key in SETTINGS}
    print(table([(key, as_text(value), source) for key, (value, source) in found.items()]))


def get(spelling: str) -> None:
    """Print one value and nothing else, for scripts."""
    print(as_text(lookup(_key(spelling))[0]))


def set_value(spelling: str, text: str, *, project: bool) -> None:
    """Write a setting to the user's file or the project's."""
    key = _key(spelling)
    value = SETTINGS[key].parse(text, "config set")
    path = _target(project)
    with _editing(path) as settings:
        # A key that is already there keeps its spelling, its place and its comment.
        written, *repeats = _spellings(settings, key) or [key]
        settings[written] = _as_toml(value)
        for repeat in repeats:
            del settings[repeat]
    print(f"{key} = {as_text(value)} in {path}")
    if key == "backend":
        _warn_of_absent(value)
    _warn_if_overridden(key, path)


def unset(spelling: str, *, project: bool) -> None:
    """Remove a setting, or a misspelt one, from the user's file or the project's."""
    key, path = canonical_key(spelling), _target(project)
    if not _spellings(SettingsFile(path).table() or {}, key):
        print(f"{_key(spelling)} is not set in {path}")
    else:
        with _editing(path) as settings:
            for written in _spellings(settings, key):
                del settings[written]
        print(f"{key} is no longer set in {path}")
    if key in SETTINGS:
        _warn_if_overridden(key, path)


@contextmanager
def _editing(path: str) -> Iterator[MutableMapping[str, Any]]:
    import tomlkit

    try:
        with _locked(Path(path).resolve().parent):
            file = SettingsFile(path)
            file.table()  # A broken file is reported with its line, and left as it is.
            document = tomlkit.parse(file.text.replace("\r\n", "\n").replace("\r", "\n"))
            yield file.table_in(document)
            newline = "\r\n" if "\r\n" in file.text else "\n"
            write_atomically(path, file.encode(tomlkit.dumps(document).replace("\n", newline)))
    except OSError as error:
        raise SettingsError(f"{path}: cannot be written: {error.strerror}.") from None
    reread_files()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keep two edits from losing one another. The file is replaced, so the folder is locked."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _target(project: bool) -> str:
    if project:
        file = project_file()
        return file.path if file else str(Path(SETTINGS_FILE).absolute())
    if path := user_settings_file():
        return path
    raise SettingsError("This user has no home folder. Set XDG_CONFIG_HOME, or use --project.")


def _key(spelling: str) -> str:
    if (key := canonical_key(spelling)) not in SETTINGS:
        raise SettingsError(no_such_setting(spelling))
    return key


def _spellings(settings: Iterable[str], key: str) -> list[str]:
    return [written for written in settings if canonical_key(written) == key]


def _as_toml(value: object) -> object:
    if isinstance(value, tuple):
        return value[0] if len(value) == 1 else list(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _warn_of_absent(names: tuple[str, ...]) -> None:
    # Not an error, since an image may be configured before its plugins are installed.
    plugins = installed().plugins
    for name in (canonical(spelling, plugins) for spelling in names):
        if name != AUTO and name not in plugins:
            warnings.warn(f"{name}: {examine(name).explanation}", stacklevel=1)


def _warn_if_overridden(key: str, path: str) -> None:
    try:
        value, source = lookup(key)
    except SettingsError as error:
        warnings.warn(str(error), stacklevel=1)
        return
    if source not in (path, DEFAULT):
        warnings.warn(f"here, {source} sets {key} to {as_text(value)}.", stacklevel=1)
