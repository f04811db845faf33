"""What is known about a backend: `Report` inside the loader, `BackendStatus` for users."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tenplug.loader._wording import sentences
from tenplug.plugin import BackendInfo, DeviceInfo

AVAILABLE = "available"
NOT_INSTALLED = "not installed"

ABSENT_HARDWARE = ("no device", "no driver")
"""The states that are nobody's fault, which `auto` passes over in silence."""


class Report(NamedTuple):
    """What trying a plugin showed.

    Attributes:
        info: None if the plugin failed before it said who it is.
        trace: For its author: a traceback, or the last output of a child that died.
    """

    state: str
    reason: str = ""
    fix: str = ""
    info: BackendInfo | None = None
    devices: tuple[DeviceInfo, ...] = ()
    architectures: tuple[str, ...] = ()
    ignored_ops: tuple[str, ...] = ()
    trace: str = ""

    @property
    def explanation(self) -> str:
        """The cause and the fix, as sentences."""
        return sentences(self.reason, self.fix)


@dataclass(frozen=True, repr=False, eq=True, kw_only=True)
class BackendStatus:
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
    reason: str = ""
    fix: str = ""
    version: str = ""
    distribution: str = ""
    devices: tuple[DeviceInfo, ...] = ()
    architectures: tuple[str, ...] = ()
    ignored_ops: tuple[str, ...] = ()

    def __repr__(self) -> str:
        title = f"{self.name} {self.version}".strip()
        devices = ", ".join(device.name for device in self.devices)
        return f"<backend {title}, {self.state}: {sentences(self.reason, self.fix) or devices}>"
