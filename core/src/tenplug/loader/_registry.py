"""The backends of this process: trying each plugin once, and loading those that are used."""

from __future__ import annotations

import os
import threading

from tenplug.loader._discovery import BUILT_IN, Plugin, installed, rescan
from tenplug.loader._names import ALIASES, HOST, INSTALL_HINTS, REFERENCE, canonical
from tenplug.loader._registration import Backend, Registration
from tenplug.loader._settings import setting
from tenplug.loader._status import AVAILABLE, NOT_INSTALLED, UNTRIED, BackendStatus, Report
from tenplug.loader._wording import did_you_mean, sentences
from tenplug.plugin._errors import BackendError, UnknownBackendError

FORK_WAIT_SECONDS = 10
"""How long `fork` waits for a thread that is loading, which may in turn be waiting for it."""

lock = threading.RLock()
"""Held while a plugin is tried or a backend is chosen. Replaced at `fork`, so never copy it."""

_registrations: dict[str, Registration] = {}
_by_spelling: dict[str, Backend] = {}
_forking = threading.local()


def before_fork() -> None:
    """Let another thread finish loading: a child would wait for ever for its half-done imports.

    Calling it again for the same `fork` does nothing.
    """
    if not hasattr(_forking, "locked"):
        _forking.locked = lock.acquire(timeout=FORK_WAIT_SECONDS)


def _after_fork_in_parent() -> None:
    if vars(_forking).pop("locked", False):
        lock.release()


def _after_fork_in_child() -> None:
    global lock
    lock = threading.RLock()
    vars(_forking).clear()
    for registration in _registrations.values():
        registration.after_fork()


os.register_at_fork(
    before=before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)


def load(name: str) -> Backend:
    """Return the backend of a device that is named in code. There is no failover."""
    if isinstance(name, str) and (known := _by_spelling.get(name)):
        return known
    resolved = _resolve(name, as_device=True)
    if (report := attempt(resolved)).state != AVAILABLE:
        raise BackendError(f"{resolved} is not usable: {report.explanation}")
    backend = _by_spelling[name] = backend_of(resolved)
    return backend


def describe(name: str, *, as_device: bool = False) -> BackendStatus:
    """Return the status of a backend without loading it.

    With `as_device`, it is the one that `load` would give, so "cpu" may stand for the reference.
    """
    resolved = _resolve(name, as_device=as_device)
    return status_of(resolved, examine(resolved))


def backends() -> list[BackendStatus]:
    """Return the status of each installed backend, without loading any."""
    refresh()
    return [status_of(name, examine(name)) for name in installed().plugins]


def loaded() -> list[Backend]:
    """Return the backends that this process has loaded so far."""
    return [entry.backend for entry in list(_registrations.values()) if entry.backend]


def sharing(dlpack_type: int) -> Backend | None:
    """Return a backend that can work on device memory of a DLPack type, loading it if need be.

    One that is loaded comes first. Of the others, those that must be named are not tried.
    """

    def shares(name: str) -> bool:
        report = examine(name)
        return report.state == AVAILABLE and report.dlpack_type == dlpack_type

    for backend in loaded():
        if shares(backend.name):
            return backend
    infos = (examine(name, ranking=True).info for name in installed().plugins)
    priorities = {info.name: info.priority for info in infos if info and info.priority is not None}
    ranked = sorted(priorities, key=lambda name: -priorities[name])
    return next(map(load, filter(shares, ranked)), None)


def refresh() -> None:
    """Notice what has been installed since the last look, which may change what a name means."""
    with lock:
        rescan()
        _by_spelling.clear()


def attempt(name: str) -> Report:
    """Load a backend if that is safe, and say how it went."""
    with lock:
        report = examine(name)
        return _registration(name).start(report) if report.state == AVAILABLE else report


def backend_of(name: str) -> Backend:
    """Return a backend that `attempt` has loaded."""
    backend = _registrations[name].backend
    assert backend
    return backend


def examine(name: str, *, ranking: bool = False, afresh_within: float = 0) -> Report:
    """Find out whether a backend works: in a child process, unless that is off or impossible.

    Args:
        ranking: Whether only its priority is wanted, so that the report may be `UNTRIED`.
        afresh_within: Seconds in which a new child tries it, whatever cache and settings say.
    """
    if report := _outcome(name):  # Work on a loaded backend never waits for another's probe.
        return report
    with lock:
        if report := _outcome(name):
            return report
        plugin = _plugin(name)
        if plugin is None or plugin.rivals:
            return _unloadable(name, plugin)
        if plugin is not BUILT_IN and (afresh_within or setting("probe")):
            from tenplug.loader._cache import probed

            timeout = afresh_within or setting("probe_timeout")
            if report := probed(plugin, timeout, ranking=ranking, afresh=bool(afresh_within)):
                return report
        registration = _registration(name)
        registration.identify()
        if ranking and not registration.report:
            return Report(UNTRIED, info=registration.info)
        return registration.start()


def status_of(name: str, report: Report) -> BackendStatus:
    """Return the public form of a report."""
    plugin = _plugin(name) or Plugin(name, "", "")
    return BackendStatus(
        name=name,
        state=report.state,
        reason=report.reason,
        fix=report.fix,
        version=report.info.version if report.info else plugin.version,
        distribution=plugin.distribution,
        devices=report.devices,
        architectures=report.architectures,
        ignored_ops=report.ignored_ops,
    )


def is_known(name: str) -> bool:
    """Return whether a canonical name is that of an installed or a first-party backend."""
    return name in INSTALL_HINTS or _plugin(name) is not None


def _outcome(name: str) -> Report | None:
    return _registrations[name].report if name in _registrations else None


def _resolve(spelling: str, *, as_device: bool) -> str:
    if not isinstance(spelling, str):
        raise TypeError(f"A backend's name must be a string, not {spelling!r}.")
    if (known := _by_spelling.get(spelling)) and (as_device or known.name != REFERENCE):
        return known.name
    with lock:
        name = canonical(spelling, installed().plugins)
        if not is_known(name):
            refresh()
        if not is_known(name):
            raise UnknownBackendError(examine(name).explanation)
        return REFERENCE if as_device and name == HOST and not _plugin(name) else name


def _plugin(name: str) -> Plugin | None:
    if name in _registrations:
        return _registrations[name].plugin
    return BUILT_IN if name == REFERENCE else installed().plugins.get(name)


def _registration(name: str) -> Registration:
    plugin = _plugin(name)
    assert plugin
    if name not in _registrations:
        _registrations[name] = Registration(plugin)
    return _registrations[name]


def _unloadable(name: str, plugin: Plugin | None) -> Report:
    """Return the report on a name that no distribution claims, or more than one."""
    if plugin:
        claimants = " and ".join((plugin.distribution, *plugin.rivals))
        reason = f"the name {name!r} is claimed by {claimants}"
        return Report("broken", reason, "Uninstall all but one of them.")
    if name in INSTALL_HINTS:
        return Report(NOT_INSTALLED, "its plugin is not installed", INSTALL_HINTS[name])
    if ":" in name:
        fix = f"Name the backend alone, and choose the device by `with tp.device({name!r}):`."
        return Report(NOT_INSTALLED, f"{name!r} names a device, not a backend", fix)
    names = installed().plugins
    nearest = did_you_mean(name, [*names, *INSTALL_HINTS, *ALIASES])
    fix = sentences(nearest, f"Installed: {', '.join(names)}")
    return Report(NOT_INSTALLED, f"no plugin provides a backend named {name!r}", fix)
