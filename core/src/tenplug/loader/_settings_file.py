"""Finding and reading settings files, however an editor has saved them."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from tenplug.loader._places import SETTINGS_FILE, user_settings_file
from tenplug.plugin._errors import SettingsError

PYPROJECT = "pyproject.toml"

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_MENTION = (
    r"""(?m)tool["']?\s*\.\s*["']?tenplug\b"""
    r"""|^\s*["']?tenplug["']?\s*[.=]"""
    r"""|^\s*["']?tool["']?\s*="""
)


class SettingsFile:
    """The text of a `tenplug.toml` or a `pyproject.toml`, which is empty if there is no file."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.shared = os.path.basename(path) == PYPROJECT
        try:
            with open(path, "rb") as file:
                data = file.read()
        except (FileNotFoundError, NotADirectoryError):
            data = b""
        except OSError as error:
            raise SettingsError(f"{path}: cannot be read: {error.strerror}.") from None
        self._mark = next((mark for mark in _MARKS if data.startswith(mark)), b"")
        self._encoding = _MARKS.get(self._mark, "utf-8")
        try:
            # Names and values are ASCII, so a comment in a legacy code page does no harm.
            self.text = data.removeprefix(self._mark).decode(self._encoding, "surrogateescape")
        except UnicodeDecodeError:
            raise SettingsError(f"{path}: is not valid text. Save it as UTF-8.") from None

    def encode(self, text: str) -> bytes:
        """Return `text` in the encoding that this file came in."""
        return self._mark + text.encode(self._encoding, "surrogateescape")

    def table(self) -> Mapping[str, Any] | None:
        """Return the settings as written, or None for a `pyproject.toml` that has none."""
        # A mistake in a `pyproject.toml` that does not configure tenplug is not ours to report.
        if self.shared and not ("tenplug" in self.text and re.search(_MENTION, self.text)):
            return None
        if not self.text.strip():
            return {}
        import tomllib

        try:
            document = tomllib.loads(re.sub(r"\r\n?", "\n", self.text))
        except tomllib.TOMLDecodeError as error:
            raise self._syntax_error(str(error)) from None
        table: Mapping[str, Any] | None = self.table_in(document)
        return table

    def table_in(self, document: Any) -> Any:
        """Return the part of a parsed document that holds the settings, if any does."""
        # Settings that move between the two kinds of file often bring their header along.
        tool = document.get("tool")
        if isinstance(tool, Mapping) and "tenplug" in tool:
            table = tool["tenplug"]
        elif self.shared:
            return None
        else:
            table = document.get("tenplug", document)
        if not isinstance(table, Mapping):
            raise SettingsError(f"{self.place_of('tenplug')}: `tenplug` must be a table.")
        if not self.shared and table is not document and len(document) > 1:
            raise SettingsError(
                f"{self.path}: has settings both inside and outside a table. Remove the header."
            )
        return table

    def place_of(self, key: str) -> str:
        """Return the path and, if it can be found, the line that sets `key`."""
        header = re.search(_MENTION, self.text) if self.shared else None
        assignment = re.compile(rf"""(?m)^[^#\n]*?(?<![\w-]){re.escape(key)}["']?[ \t]*[=\]]""")
        found = assignment.search(
            self.text, self.text.rfind("\n", 0, header.end()) + 1 if header else 0
        )
        if not found:
            return self.path
        line = self.text.count("\n", 0, found.start()) + 1
        return f"{self.path}, line {line}"

    def _syntax_error(self, message: str) -> SettingsError:
        problem, _, position = message.partition(" (at ")
        lines = re.split(r"\r\n?|\n", self.text.rstrip())
        found = re.match(r"line (\d+)", position)
        number = min(int(found[1]), len(lines)) if found else len(lines)
        return SettingsError(
            f"{self.path}, line {number}: {lines[number - 1].strip()[:80]!r} is not valid TOML"
            f' ({problem}). A setting looks like backend = "cpu" or strict = true.'
        )


def project_file() -> SettingsFile | None:
    """Return the nearest file with settings, in the working directory or above it."""
    for folder in _working_directory_and_parents():
        for name in (SETTINGS_FILE, PYPROJECT):
            path = os.path.join(folder, name)
            if not os.path.isfile(path) or (name == PYPROJECT and not os.access(path, os.R_OK)):
                continue
            file = SettingsFile(path)
            if not file.shared or file.table() is not None:
                return file
    return None


def user_file() -> SettingsFile | None:
    """Return the user's own settings file, if there is one."""
    path = user_settings_file()
    return SettingsFile(path) if path and os.path.isfile(path) else None


def _working_directory_and_parents() -> Iterator[str]:
    try:
        folder = os.getcwd()
    except OSError:  # It has been deleted.
        return
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)
