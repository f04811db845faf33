"""The settings: what each may be, and which source wins."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

from tenplug.loader._names import AUTO
from tenplug.loader._settings_file import SettingsFile, project_file, user_file
from tenplug.loader._wording import did_you_mean, sentences, warn
from tenplug.plugin._errors import SettingsError

DEFAULT = "default"
"""The source of a value that nobody has set."""

PRECISIONS = ("highest", "high", "medium")

_SWITCH = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


def _names(value: object) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, Sequence) or not all(isinstance(item, str) for item in items):
        raise ValueError("a name or a list of names")
    names = " ".join(items).lower().replace(",", " ").replace(";", " ").split()
    if any("/" in name or "\\" in name for name in names):
        raise ValueError("the name of an installed plugin, never a path")
    return tuple(dict.fromkeys(names)) or (AUTO,)


def _switch(value: object) -> bool:
    try:
        return _SWITCH[str(value).strip().lower()]
    except KeyError:
        raise ValueError("true or false (or 1 or 0)") from None


def _seconds(value: object) -> float:
    try:
        seconds = float(str(value))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError("a positive number of seconds")
    return seconds


def _one_of(*choices: str) -> Callable[[object], str]:
    def convert(value: object) -> str:
        choice = str(value).strip().lower()
        if choice not in choices:
            raise ValueError(f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}")
        return choice

    return convert


class Setting:
    """One setting. `convert` cleans a value, or raises `ValueError` with what it should be."""

    def __init__(self, key: str, default: Any, convert: Callable[[object], Any]) -> None:
        self.key = key
        self.variable = f"TENPLUG_{key.upper()}"
        self.default = default
        self._convert = convert

    def parse(self, value: object, source: str) -> Any:
        """Return `value` in its clean form, or raise an error that names `source`."""
        try:
            return self._convert(value)
        except ValueError as wanted:
            raise SettingsError(f"{source}: {self.key} must be {wanted}, not {value!r}.") from None


SETTINGS = {
    entry.key: entry
    for entry in (
        Setting("backend", (AUTO,), _names),
        Setting("strict", False, _switch),
        Setting("fallback", "warn", _one_of("warn", "allow", "error")),
        Setting("probe", True, _switch),
        Setting("probe_timeout", 30.0, _seconds),
        Setting("runtime_only", False, _switch),
        Setting("float32_matmul_precision", "highest", _one_of(*PRECISIONS)),
        Setting("deterministic", False, _switch),
        Setting("winograd", True, _switch),
    )
}


def setting(key: str) -> Any:
    """Return the current value of a setting."""
    return lookup(key)[0]


def lookup(key: str) -> tuple[Any, str]:
    """Return the value of a setting and its source: a variable, a file or `DEFAULT`."""
    entry = SETTINGS[key]
    # `docker --env-file` and `set` on Windows leave the quotes in.
    if text := os.environ.get(entry.variable, "").strip().strip("\"'").strip():
        return entry.parse(text, entry.variable), entry.variable
    return _from_files().get(key) or (entry.default, DEFAULT)


def reread_files() -> None:
    """Make the next look-up read the settings files again."""
    _from_files.cache_clear()


def as_text(value: Any) -> str:
    """Return a value as it would be written in a variable."""
    if isinstance(value, tuple | list):
        return ",".join(value)
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def canonical_key(spelling: str) -> str:
    """Return the key for a spelling such as `Probe-Timeout` or `TENPLUG_PROBE_TIMEOUT`."""
    return spelling.strip().lower().replace("-", "_").removeprefix("tenplug_")


def no_such_setting(spelling: str) -> str:
    """Return the message for a key that is not one of `SETTINGS`."""
    return sentences(
        f"there is no setting {spelling!r}",
        did_you_mean(canonical_key(spelling), SETTINGS),
        f"The settings are {', '.join(SETTINGS)}",
    )


@functools.cache
def _from_files() -> dict[str, tuple[Any, str]]:
    return {
        key: (value, file.path)
        for file in (user_file(), project_file())
        if file
        for key, value in _values_in(file).items()
    }


def _values_in(file: SettingsFile) -> dict[str, Any]:
    values = {}
    for spelling, value in (file.table() or {}).items():
        key = canonical_key(spelling)
        if key not in SETTINGS:
            # Not an error, because a newer tenplug may share the file.
            warn(f"{file.place_of(spelling)}: {no_such_setting(spelling)}", UserWarning)
        elif key in values:
            raise SettingsError(f"{file.place_of(spelling)}: {key} is set twice.")
        elif value not in ("", []):
            values[key] = SETTINGS[key].parse(value, file.place_of(spelling))
    return values
