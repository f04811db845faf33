"""Letting a worker make tensors for a device that it cannot use, as a GPU after `fork`.

Those are in host memory until they reach the parent. They are told apart from tensors that are
meant to be on the CPU, so that each ends up where it would without workers.
"""

from __future__ import annotations

import copy
from typing import Any

from tenplug.hal import _device
from tenplug.hal._device import Device


class Deputy(Device):
    """The CPU under another identity. It is pickled as the device that it stands for."""

    __slots__ = ("_principal",)

    def __init__(self, principal: Device) -> None:
        super().__init__(copy.copy(_device.device("cpu")._backend), 0)
        self._principal = principal

    @property
    def _is_host(self) -> bool:
        return self._principal._is_host

    def __str__(self) -> str:
        return str(self._principal)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._principal.__reduce__()


def usable_in_a_worker(device: Device) -> Device:
    """Return `device`, or a deputy if its backend does not survive `fork`."""
    return device if device._backend.hal.fork_safe else _device.register(Deputy(device))
