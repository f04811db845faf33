"""Loads native code for plugins, so that every failure has a cause and a fix.

Call these from `tenplug_hal`. Libraries are matched by soname, so one that `load_library` has
found in an unusual place also serves the libraries and extensions that are loaded after it.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

from tenplug.plugin._elf import check_first_match, check_loadable, linker_folders
from tenplug.plugin._errors import BackendUnavailable

if TYPE_CHECKING:
    from ctypes import CDLL
    from typing import Unpack

    class _Options(TypedDict, total=False):
        search: Iterable[str | os.PathLike[str]]
        symbols: Sequence[str]
        version: tuple[Callable[[CDLL], Sequence[int]], Sequence[int]] | None
        global_symbols: bool
        driver: bool
        fix: str


journal: list[dict[str, Any]] = []
"""Each request so far, for `tenplug doctor`: its `name`, `path`, `problem` and what was `tried`."""


class _StaysLoaded(BackendUnavailable):
    """A rejected copy that cannot be unloaded. Dependents would bind to it, and not to the next."""


@overload
def load_library(
    name: str | os.PathLike[str], *, optional: Literal[False] = False, **options: Unpack[_Options]
) -> CDLL: ...
@overload
def load_library(
    name: str | os.PathLike[str], *, optional: bool, **options: Unpack[_Options]
) -> CDLL | None: ...
def load_library(
    name: str | os.PathLike[str],
    *,
    search: Iterable[str | os.PathLike[str]] = (),
    symbols: Sequence[str] = (),
    version: tuple[Callable[[CDLL], Sequence[int]], Sequence[int]] | None = None,
    global_symbols: bool = False,
    driver: bool = False,
    optional: bool = False,
    fix: str = "",
) -> CDLL | None:
    """Load the first usable copy of a shared library, or raise `BackendUnavailable`.

    Args:
        name: A file name such as `libfoo.so.2`, or a path.
        search: Folders to look in, in order, before those of the system.
        symbols: What the library must export.
        version: A function that asks the library for its version, and the oldest that will do.
        global_symbols: Whether code that is loaded later sees its symbols. Ask for this only if a
            vendor requires it: they then take the place of any that other plugins export.
        driver: Whether its absence means "no driver", which is not a fault, instead of "broken".
        optional: Return None instead of raising. `tenplug doctor` still shows the cause.
        fix: Advice that replaces the general one, such as the package to install.
    """
    if isinstance(search, str) or isinstance(symbols, str):
        raise TypeError("load_library: search and symbols must be lists, not single strings.")
    name = os.fspath(name)
    folders = [] if os.sep in name else [os.path.abspath(folder) for folder in search if folder]
    paths = [name] if os.sep in name else [os.path.join(folder, name) for folder in folders]
    candidates = [path for path in paths if os.path.exists(path)]
    if os.sep not in name:
        candidates.append(name)  # The dynamic linker does its own search for a bare name.
        paths += _linker_paths(name)

    faults: list[BackendUnavailable] = []
    for candidate in candidates:
        try:
            library = _open(candidate, symbols, version, global_symbols)
        except FileNotFoundError:
            continue
        except _StaysLoaded as fault:
            faults.insert(0, fault)
            break
        except BackendUnavailable as fault:
            faults.append(fault)
        else:
            _record(name, paths, path=candidate)
            return library

    from tenplug.plugin._link_errors import not_found

    cause = faults[0] if faults else not_found(name, folders, driver=driver)
    _record(name, paths, problem=cause.reason)
    if optional:
        return None
    raise BackendUnavailable(cause.reason, fix or cause.fix, state=cause.state)


def load_extension(module_name: str, *, global_symbols: bool = False) -> ModuleType:
    """Import a Python extension module by its full name, or raise `BackendUnavailable`.

    Its symbols stay private, whatever `sys.setdlopenflags` says, unless `global_symbols` is set.
    """
    if module := sys.modules.get(module_name):
        return module
    # This imports the parent packages, which must not see the flags below.
    spec = importlib.util.find_spec(module_name)
    path = spec.origin if spec and spec.has_location and spec.origin else ""
    flags = sys.getdlopenflags()
    try:
        if spec is None:
            from tenplug.plugin._link_errors import no_extension

            raise no_extension(module_name)
        if path.endswith(".so") and os.path.exists(path):
            check_loadable(path)
        sys.setdlopenflags(_mode(global_symbols))
        module = _import(module_name, path)
    except BackendUnavailable as fault:
        _record(module_name, [path] if path else [], problem=fault.reason)
        raise
    finally:
        sys.setdlopenflags(flags)
    _record(module_name, [path] if path else [], path=path)
    return module


def _open(
    path: str,
    symbols: Sequence[str],
    version: tuple[Callable[[CDLL], Sequence[int]], Sequence[int]] | None,
    global_symbols: bool,
) -> CDLL:
    import ctypes

    if os.sep in path:
        check_loadable(path)
    else:
        check_first_match(_linker_paths(path))
    try:
        library = ctypes.CDLL(path, _mode(global_symbols=False))
    except OSError as error:
        from tenplug.plugin._link_errors import explain, is_absent

        if is_absent(path, str(error)):
            raise FileNotFoundError(path) from error
        raise explain(str(error), path) from error

    try:
        _check_version(library, path, symbols, version)
    except BackendUnavailable as fault:
        if _unload(library, path):
            raise
        reason = f"{fault.reason}; it cannot be unloaded, so no other copy can take its place"
        raise _StaysLoaded(reason, fault.fix, state=fault.state) from None
    except Exception:
        _unload(library, path)
        raise
    # Symbols cannot be made private again, so only a copy that has passed may share them.
    return ctypes.CDLL(path, _mode(global_symbols)) if global_symbols else library


def _check_version(
    library: CDLL,
    path: str,
    symbols: Sequence[str],
    version: tuple[Callable[[CDLL], Sequence[int]], Sequence[int]] | None,
) -> None:
    upgrade = f"Install a newer {os.path.basename(path)}."
    missing = [symbol for symbol in symbols if not hasattr(library, symbol)]
    if missing:
        reason = f"{path} lacks the symbol{'s' * (len(missing) > 1)} {', '.join(missing)}"
        raise BackendUnavailable(reason, upgrade, state="wrong version")
    if version and (found := tuple(version[0](library))) < (needed := tuple(version[1])):
        reason = f"{path} is version {_dotted(found)}, and {_dotted(needed)} or newer is needed"
        raise BackendUnavailable(reason, upgrade, state="wrong version")


def _unload(library: CDLL, path: str) -> bool:
    """Close a library, and return whether it has left the process."""
    import _ctypes

    _ctypes.dlclose(library._handle)
    try:
        _ctypes.dlclose(_ctypes.dlopen(path, os.RTLD_NOLOAD))
    except OSError:
        return True
    return False


def _linker_paths(name: str) -> list[str]:
    return [os.path.join(folder, name) for folder in linker_folders()]


def _import(module_name: str, path: str) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        from tenplug.plugin._link_errors import explain

        raise explain(str(error), path or module_name) from error


def _mode(global_symbols: bool) -> int:
    # Bound lazily, a missing symbol would end the process at its first call.
    return os.RTLD_NOW | (os.RTLD_GLOBAL if global_symbols else os.RTLD_LOCAL)


def _record(name: str, tried: list[str], *, path: str = "", problem: str = "") -> None:
    journal.append({"name": name, "path": path, "problem": problem, "tried": tried})


def _dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))
