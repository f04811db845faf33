"""Turns what the dynamic linker says into a cause and a fix. Imported only after a failure."""

from __future__ import annotations

import glob
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from pathlib import Path

from tenplug.plugin._elf import check_loadable, dynamic_names, linker_folders, run_path
from tenplug.plugin._errors import BackendUnavailable

# The wordings are glibc's, then musl's, then those of macOS.
_ABSENT = (
    r"(.+?): cannot open shared object file: No such file",
    r"Error loading shared library (.+?): No such file",
    r"Library not loaded: (\S+)",
    r"dlopen\((.+?), .*\(no such file\)",
)
_NO_SYMBOL = (
    r"undefined symbol: ([^\s,]+)",
    r"(\S+): symbol not found$",
    r"[Ss]ymbol not found(?::| in flat namespace) '?([^\s']+)",
)
_NO_VERSION = r"(.+?): version [`'](.+?)' not found \(required by (.+?)\)"
_BAD_FILE = r"(.+?): (?:wrong ELF class|invalid ELF header|file too short)"

_RUNTIME_FIXES = {
    "GLIBC": "Use a newer Linux distribution, or build the plugin from source on this one.",
    **dict.fromkeys(
        ("GLIBCXX", "CXXABI"),
        "Install a newer libstdc++ (with conda: `conda install -c conda-forge libstdcxx-ng`),"
        " or build the plugin from source on this machine.",
    ),
}


def is_absent(name: str, message: str) -> bool:
    """Return whether `message` says that `name` itself was not found."""
    return _first_match(_ABSENT, message) == name


def recognise(message: str, path: str) -> BackendUnavailable | None:
    """Return why loading `path` failed, if `message` is one of the linker's usual complaints."""
    if library := _first_match(_ABSENT, message):
        if library == path or not path:
            return not_found(library, [])
        return not_found(library, run_path(path), needed_by=path)
    if found := re.match(_NO_VERSION, message):
        return _too_old(*found.groups())
    if symbol := _first_match(_NO_SYMBOL, message):
        user = message.partition(": undefined symbol")[0] if ": undefined" in message else path
        return BackendUnavailable(
            f"{user} needs the symbol {symbol}, which none of its libraries has",
            "It was built against other versions of them. Install those, or rebuild it.",
            state="wrong version",
        )
    found = re.match(_BAD_FILE, message)
    return _fault_of([Path(found[1])]) if found else None


def explain(message: str, path: str) -> BackendUnavailable:
    """Return why loading `path` failed, in the linker's own words if there are no better."""
    return recognise(message, path) or BackendUnavailable(
        f"{path} cannot be loaded: {message.removeprefix(f'{path}: ')}",
        "Reinstall the package that it came with.",
        state="broken",
    )


def not_found(
    name: str, folders: Sequence[str], *, needed_by: str = "", driver: bool = False
) -> BackendUnavailable:
    """Return the error for a library that is not there, naming any near miss that is."""
    file = Path(name).name
    subject = f"{file}, which {needed_by} needs," if needed_by else file
    if os.sep in name:
        searched = [str(Path(name).parent)]
        where = searched[0]
    else:
        chosen = [*folders, *linker_folders()]
        searched = [*chosen, *_system_folders()]
        where = " or ".join(filter(None, (", ".join(chosen), "the system's library folders")))

    # The linker passes over a library for another processor as if it were not there.
    if fault := _fault_of(Path(folder, file) for folder in searched):
        return fault
    reason = f"{subject} was not found in {where}"
    stem, versioned, _ = file.partition(".so.")
    others = _files(searched, f"{glob.escape(stem)}.so.*") if versioned else []
    others = [
        other for other in others if not other.name.startswith(f"{file}.") and other.name != file
    ]
    if others:
        reason = f"{reason}; there is only another version, {others[0]}"
        return BackendUnavailable(reason, f"Install {file}.", state="wrong version")
    if driver:
        return BackendUnavailable(reason, "Install the device's driver.", state="no driver")
    fix = "Install it" + ("." if os.sep in name else ", or add its folder to LD_LIBRARY_PATH.")
    return BackendUnavailable(reason, fix, state="broken")


def no_extension(module_name: str) -> BackendUnavailable:
    """Return the error for an extension module that cannot be found."""
    package, _, stem = module_name.rpartition(".")
    folders = list(getattr(sys.modules.get(package), "__path__", sys.path))
    fix = "Reinstall the plugin with this Python."
    if others := _files(folders, f"{stem}.*.so"):
        wanted = f"{stem}{sysconfig.get_config_var('EXT_SUFFIX')}"
        reason = f"{others[0]} is built for another Python or platform; this one needs {wanted}"
        return BackendUnavailable(reason, fix, state="wrong version")
    reason = f"the extension module {module_name} was not found in {', '.join(folders)}"
    return BackendUnavailable(reason, fix, state="broken")


def _too_old(library: str, needed: str, user: str) -> BackendUnavailable:
    family = needed.rpartition("_")[0]
    pattern = re.compile(rf"{re.escape(family)}_\d+(\.\d+)*")
    offered = [name for name in dynamic_names(library) if pattern.fullmatch(name)]
    newest = max(offered, key=lambda name: [int(n) for n in re.findall(r"\d+", name)], default="")
    has = f"goes up to {newest} only" if newest else "does not have it"
    return BackendUnavailable(
        f"{user} needs version {needed} of {Path(library).name}, but {library} {has}",
        _RUNTIME_FIXES.get(family, f"Install a newer {Path(library).name}."),
        state="wrong version",
    )


def _fault_of(paths: Iterable[Path]) -> BackendUnavailable | None:
    try:
        for path in filter(os.path.isfile, paths):
            check_loadable(str(path))
    except BackendUnavailable as fault:
        return fault
    return None


def _files(folders: Iterable[str], pattern: str) -> list[Path]:
    return [path for folder in folders for path in sorted(Path(folder).glob(pattern))]


def _system_folders() -> list[str]:
    multiarch = sysconfig.get_config_var("MULTIARCH")
    return [f"/usr/lib/{multiarch}"] * bool(multiarch) + ["/usr/lib64", "/usr/local/lib"]


def _first_match(patterns: Iterable[str], message: str) -> str | None:
    matches = (re.search(pattern, message) for pattern in patterns)
    return next((found[1] for found in matches if found), None)
