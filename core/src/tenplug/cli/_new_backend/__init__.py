"""`tenplug new-backend`: write a backend project that installs, trains and passes the kit.

A project is the templates in `common/` and those in `python/` or `native/`. Each loses its `.in`,
and has words such as `@name@` replaced in its path and its text.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import tenplug
from tenplug.loader._discovery import distribution_key, installed
from tenplug.loader._names import RESERVED
from tenplug.plugin import CONTRACT
from tenplug.plugin._errors import TenplugError

# What is at once a backend's name, the end of a distribution's and, with _ for -, of a module's.
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_LONGEST_NAME = 32


def run(name: str, native: bool) -> int:
    """Write the project into `tenplug-NAME/`, and say what to do next."""
    name = _checked(name)
    folder = Path(f"tenplug-{name}")
    _write(folder, _project(name, native))
    print(
        f"Wrote a backend in {'C++' if native else 'Python'} to {folder}/. Next:\n\n"
        f"  pip install ./{folder}\n"
        f"  TENPLUG_BACKEND={name} tenplug demo\n"
        f"  tenplug check {name}\n\n"
        f"The demo warns of each op that has no kernel yet. {folder}/README.md says what to edit."
    )
    return 0


def _package(name: str) -> str:
    return f"tenplug_{name.replace('-', '_')}"


def _checked(spelling: str) -> str:
    """Return the name in lower case, as the loader has it, or raise unless it is free to use."""
    name = spelling.lower()
    if not (spelling.isascii() and _NAME.fullmatch(name)):
        raise _error(
            f"{spelling!r} cannot name a backend. Start with a letter, and use letters and digits,"
            " with a single - or _ between words, as in acme or acme-npu2."
        )
    if len(name) > _LONGEST_NAME:
        raise _error(f"{spelling!r} is longer than {_LONGEST_NAME} characters.")
    if name.startswith(("tenplug-", "tenplug_")):
        raise _error(f"leave out {spelling[:8]!r}: the project's name gets it anyway.")
    if name in RESERVED:
        raise _error(f"{name!r} is one of tenplug's own names. Choose another.")
    found = installed()
    if plugin := found.plugins.get(name):
        raise _error(
            f"{name!r} is taken by {plugin.distribution}. Choose another, or uninstall it."
        )
    if _package(name) in map(distribution_key, found.distributions):
        raise _error(f"pip would replace the installed {_package(name)}. Choose another name.")
    return name


def _project(name: str, native: bool) -> dict[str, str]:
    """Return the text of each file by its path."""
    words = {
        "name": name,
        "package": _package(name),
        "contract": str(CONTRACT),
        "core_version": tenplug.__version__,
    }

    def filled(template: str) -> str:
        return re.sub(r"@(\w+)@", lambda word: words[word[1]], template)

    files: dict[str, str] = {}
    for part in ("common", "native" if native else "python"):
        for path, text in _read(resources.files(__name__) / part):
            # A file that both parts have, such as the README, starts with the common text.
            target = filled(path).removesuffix(".in")
            files[target] = files.get(target, "") + filled(text)
    if native:
        files.update(_read(resources.files("tenplug.plugin") / "include", "include/"))
    return files


def _read(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _read(entry, f"{prefix}{entry.name}/")
        elif entry.name.endswith((".in", ".h")):
            yield prefix + entry.name, entry.read_text(encoding="utf-8")


def _write(folder: Path, files: dict[str, str]) -> None:
    """Create `folder` with all of `files`, or leave nothing behind."""
    try:
        folder.mkdir()
        try:
            for path, text in files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text, encoding="utf-8")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except FileExistsError:
        raise _error(f"{folder} already exists. Move it away, or choose another name.") from None
    except OSError as error:
        raise _error(f"{folder} cannot be written: {error.strerror}.") from None


def _error(problem: str) -> TenplugError:
    return TenplugError(f"new-backend: {problem}")
