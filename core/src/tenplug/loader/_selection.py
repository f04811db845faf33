"""Chooses the default backend: the names that were asked for, in order, and then `auto`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tenplug.loader import _registry
from tenplug.loader._discovery import installed
from tenplug.loader._names import AUTO, HOST, INSTALL_HINTS, REFERENCE, canonical
from tenplug.loader._registration import Backend
from tenplug.loader._settings import DEFAULT, SETTINGS, lookup, reread_files, setting
from tenplug.loader._status import ABSENT_HARDWARE, AVAILABLE, BackendStatus, Report
from tenplug.loader._wording import warn
from tenplug.plugin._errors import BackendError, BackendWarning, UnknownBackendError

_selected: Backend | None = None


def selected() -> Backend:
    """Return the default backend, which the first call chooses."""
    return _selected or _select_once()


def backend() -> BackendStatus:
    """Return the status of the backend in use, choosing one if none has been chosen yet."""
    name = selected().name
    return _registry.status_of(name, _registry.examine(name))


def preview() -> BackendStatus:
    """Return the status of the backend in use, or of the one that would be chosen now.

    This chooses and loads nothing, and leaves any warning to the real choice.
    """
    if _selected:
        return backend()
    with _registry.lock:
        name = _search(None, None).first(_registry.examine)
        return _registry.status_of(name, _registry.examine(name))


def use(names: str | Sequence[str] | None, *, strict: bool | None = None) -> BackendStatus:
    """Choose the backend for new tensors, and return its status. Existing tensors keep theirs.

    Args:
        names: A name, or several to try in order, as a list or with commas. With None, the
            environment and the settings files decide again.
        strict: Whether to raise, and not go on to `auto`, if none of them works. By default the
            `strict` setting decides.

    If this raises, the previous choice stands.
    """
    global _selected
    if not isinstance(names, str | Sequence | None):
        raise TypeError(f"use: names must be a name, a list of names or None, not {names!r}.")
    if not isinstance(strict, bool | None):
        raise TypeError(f"use: strict must be True, False or None, not {strict!r}.")
    with _registry.lock:
        reread_files()
        _registry.refresh()
        _selected = _choose(names, strict)
        return backend()


def _select_once() -> Backend:
    global _selected
    with _registry.lock:
        _selected = _selected or _choose(None, None)
        return _selected


def _choose(names: str | Sequence[str] | None, strict: bool | None) -> Backend:
    search = _search(names, strict)
    name = search.first(_registry.attempt)
    if message := search.warning(name):
        warn(message, BackendWarning)
    return _registry.backend_of(name)


def _search(names: str | Sequence[str] | None, strict: bool | None) -> Search:
    wanted, source = (
        lookup("backend") if names is None else (SETTINGS["backend"].parse(names, "use"), "use")
    )
    strict = setting("strict") if strict is None else strict
    return Search(wanted, source, strict, partial(_registry.examine, ranking=True))


class Search:
    """The order in which backends are tried, and what the user is told about those that fail.

    `source` is where `names` came from, and `identify` gives a report with a plugin's priority.
    """

    def __init__(
        self, names: Sequence[str], source: str, strict: bool, identify: Callable[[str], Report]
    ) -> None:
        self.names = [canonical(name, installed().plugins) for name in names]
        self._prefix = "" if source == DEFAULT else f"{source}: "
        self._strict = strict
        self._identify = identify
        self._rejected: dict[str, Report] = {}

    def first(self, attempt: Callable[[str], Report]) -> str:
        """Return the first backend that `attempt` finds available, or raise with every cause."""
        for name in self._candidates():
            if (report := attempt(name)).state == AVAILABLE:
                return name
            self._rejected[name] = report
        raise self._error()

    def warning(self, chosen: str) -> str:
        """Return all that the user should hear about this choice, as one message or none."""
        lines = [
            f"{name} is not usable, so {chosen} is used: {report.explanation}"
            for name, report in self._rejected.items()
            if name in self.names or report.state not in ABSENT_HARDWARE
        ]
        slow_unasked = chosen == REFERENCE and chosen not in self.names
        if slow_unasked and HOST not in installed().plugins and HOST not in self._rejected:
            lines.append(
                f"The {REFERENCE} backend is slow, and the fast {HOST} backend is not installed."
                f" {INSTALL_HINTS[HOST]}"
            )
        return "\n".join(lines)

    def _candidates(self) -> Iterator[str]:
        if not any(name == AUTO or _registry.is_known(name) for name in self.names):
            raise UnknownBackendError(self._prefix + _registry.examine(self.names[0]).explanation)
        for wanted in self.names if self._strict else [*self.names, AUTO]:
            for name in self._by_priority() if wanted == AUTO else [wanted]:
                if name not in self._rejected:
                    yield name

    def _error(self) -> BackendError:
        causes = "".join(f"\n  {name}: {r.explanation}" for name, r in self._rejected.items())
        limit = ", and strict mode allows no other" if self._strict else ""
        return BackendError(f"{self._prefix}none of these backends is usable{limit}:{causes}")

    def _by_priority(self) -> list[str]:
        priorities = {}
        for name in installed().plugins:
            if name in self._rejected:
                continue
            report = self._identify(name)
            if report.info is None:
                self._rejected[name] = report
            elif report.info.priority is not None:
                priorities[name] = report.info.priority
        return sorted(priorities, key=lambda name: -priorities[name])
