"""What is known about a backend: `Report` inside the loader, `BackendStatus` for users."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

from tenplug.loader._wording import sentences
from tenplug.plugin import BackendInfo, DeviceInfo

AVAILABLE = "available"
NOT_INSTALLED = "not installed"
CRASHED = "crashed"

UNTRIED = "untried"
"""Of a plugin that has only been asked who it is. Users never see this state."""

FAULTS = ("wrong version", "broken", CRASHED)

ABSENT_HARDWARE = ("no device", "no driver")
"""The states that are nobody's fault, which `auto` passes over in silence."""


class Report(NamedTuple):
    """What trying a plugin showed.

    Attributes:
        info: None if the plugin failed before it said who it is.
        dlpack_type: The kind of device memory that it shares with other libraries, if any.
        libraries: What it asked `load_library` and `load_extension` for, and how that went.
        mapped: The shared libraries and modules that came into the probe's child with it.
        trace: For its author: a traceback, or the last output of a child that died.
        transient: Whether the failure may end with nothing else changing, as a busy device's does.
    """

    state: str
    reason: str = ""
    fix: str = ""
    info: BackendInfo | None = None
    devices: tuple[DeviceInfo, ...] = ()
    architectures: tuple[str, ...] = ()
    ignored_ops: tuple[str, ...] = ()
    dlpack_type: int | None = None
    libraries: tuple[dict[str, Any], ...] = ()
    mapped: tuple[str, ...] = ()
    trace: str = ""
    transient: bool = False

    @property
    def explanation(self) -> str:
        """The cause and the fix, as sentences."""
        return sentences(self.reason, self.fix)

    def to_json(self) -> dict[str, Any]:
        """Return the report in types that JSON can hold."""
        return {key: plain(value) for key, value in self._asdict().items()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Report:
        """Undo `to_json`."""
        fields = _with_tuples(data)
        fields["info"] = data["info"] and BackendInfo(**_with_tuples(data["info"]))
        fields["devices"] = tuple(DeviceInfo(**_with_tuples(device)) for device in data["devices"])
        return cls(**fields)


def plain(value: Any) -> Any:
    """Return `value` in types that JSON can hold, with text for whatever has no such form."""
    if isinstance(value, BackendInfo | DeviceInfo):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(item) if isinstance(item, list) else item for key, item in fields.items()}


# Not a dataclass, whose import and creation would add a third to the loader's import time.
class BackendStatus(SimpleNamespace):
    """Whether a backend works on this machine and, if not, why.

    Attributes:
        state: `"available"` if it works; else `"not installed"`, `"no driver"`, `"no device"`,
            `"wrong version"`, `"broken"` or `"crashed"`.
        reason: Why it does not work.
        fix: What the user can do about that.
        version: The plugin's version.
        distribution: The name that pip knows the plugin by.
        architectures: The instruction sets that it has kernels for.
        ignored_ops: The ops that it offers and this version of tenplug does not know.
    """

    name: str
    state: str
    reason: str
    fix: str
    version: str
    distribution: str
    devices: tuple[DeviceInfo, ...]
    architectures: tuple[str, ...]
    ignored_ops: tuple[str, ...]

    def __repr__(self) -> str:
        title = f"{self.name} {self.version}".strip()
        devices = ", ".join(device.name for device in self.devices)
        return f"<backend {title}, {self.state}: {sentences(self.reason, self.fix) or devices}>"
