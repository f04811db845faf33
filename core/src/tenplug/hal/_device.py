"""Devices: naming one, opening it, and making it the default."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NoReturn

from tenplug import loader
from tenplug.hal import _context
from tenplug.hal._lock import ForkSafeLock
from tenplug.plugin import DeviceId, Hal, NativeStream
from tenplug.plugin._errors import BackendError, DeviceError


class Device(DeviceId):
    """One device of one backend, as returned by `tp.device`. `with device:` makes it the default.

    There is one object per device, so devices compare and hash by identity.

    Attributes:
        type: The backend's name.
        index: The device's number in that backend.
    """

    __slots__ = ("_backend", "_default_stream", "_state")

    def __init__(self, backend: loader.Backend, index: int) -> None:
        super().__init__(backend.name, index)
        self._backend = backend
        self._default_stream: NativeStream = None
        self._state = "closed"

    def _open(self) -> NativeStream:
        """Return the default stream, initialising the device if this is its first use."""
        if self._state != "open":
            with _lock.held:
                if self._state == "forked":
                    self._refuse()
                if self._state == "closed":
                    self._backend.driver_started = True
                    self._default_stream = self._backend.hal.open(self.index)
                    self._state = "open"
        return self._default_stream

    def _refuse(self) -> NoReturn:
        raise BackendError(
            f"{self.type} was used before this process forked, and does not survive that. Start"
            ' workers with multiprocessing\'s "spawn" method, or fork before its first use.'
        )

    @property
    def _hal(self) -> Hal:
        """The HAL, with this device ready for work."""
        self._open()
        return self._backend.hal

    @property
    def _is_host(self) -> bool:
        """Whether this is where tensors that share an array's memory belong."""
        return self._backend.hal.host_memory

    def _stream(self) -> NativeStream:
        """Return the stream that work goes to in this thread or task."""
        default = self._open()
        stream = _context.current().streams.get(self)
        return default if stream is None else stream._native

    def __enter__(self) -> Device:
        _context.enter("device", self)
        return self

    def __exit__(self, *exception: object) -> None:
        _context.leave("device")

    def __str__(self) -> str:
        the_host = self._backend.hal.host_memory and len(self._backend.devices) == 1
        return self.type if the_host else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type, self.index)


DeviceLike = Device | str | None

_devices: dict[tuple[loader.Backend, int], Device] = {}
_lock = ForkSafeLock()

preferred: int | None = None
"""Which device of a backend this process means when it names none; see `prefer`."""

after_fork_loss: list[Callable[[], None]] = []
"""Called in a forked child that has lost a device, to drop what was prepared for it."""


def device(name: DeviceLike = None, index: int | None = None) -> Device:
    """Return the device called `name`, such as "cpu" or "cuda:1"; by default the current one.

    A named device works or raises: it never fails over. Used in a `with` statement, the result
    is where new tensors go, in this thread or asyncio task, and what its backend's name stands
    for without an index. Elsewhere that is device 0, or after `tp.distributed.init` this rank's.
    """
    if index is not None and (not isinstance(index, int) or isinstance(index, bool)):
        raise TypeError(f"device: the index must be an int, not {index!r}.")
    if name is None:
        name = _context.current().device or _default_of(loader.selected())
    if isinstance(name, Device):
        return name if index is None else device_of(name._backend, index)
    if not isinstance(name, str):
        raise TypeError(f"device: expected a name such as 'cpu' or 'cuda:0', not {name!r}.")
    backend, colon, number = (part.strip() for part in name.partition(":"))
    if colon:
        if not number.isdecimal() or index is not None:
            raise DeviceError(
                f"device: {name!r} with index={index} is not a backend's name and one index, as"
                " in 'cuda:0'."
            )
        index = int(number)
    found, scoped = loader.load(backend), _context.current().device
    if index is None and scoped is not None and scoped._backend is found:
        return scoped
    return _default_of(found) if index is None else device_of(found, index)


def prefer(index: int) -> None:
    """Make a device the default one of each backend, in all threads. The count wraps round."""
    global preferred
    preferred = index


def default_index(count: int) -> int:
    """Return which of a backend's `count` devices is meant where no scope says."""
    return preferred % count if preferred and count else 0


def _default_of(backend: loader.Backend) -> Device:
    return device_of(backend, default_index(len(backend.devices)) if preferred else 0)


def device_of(backend: loader.Backend, index: int) -> Device:
    """Return a device of a loaded backend."""
    found = _devices.get((backend, index))
    if found is None:
        check_index(backend.name, index, len(backend.devices))
        found = register(Device(backend, index))
    return found


def register(new: Device) -> Device:
    """Return the one object for a device, which is `new` unless there was one already."""
    return _devices.setdefault((new._backend, new.index), new)


def check_index(name: str, index: int, count: int) -> None:
    """Raise unless a backend with `count` devices has one with this index."""
    if not 0 <= index < count:
        valid = ", ".join(map(str, range(count))) or "none"
        raise DeviceError(f"{name} has no device {index}. Valid ids: {valid}.")


def opened() -> list[Device]:
    """Return the devices that this process has initialised."""
    return [found for found in list(_devices.values()) if found._state == "open"]


def _after_fork() -> None:
    # A driver is lost as a whole, with those of its devices that were never used.
    lost = [each for each in loader.loaded() if each.driver_started and not each.hal.fork_safe]
    for backend in lost:
        for index in range(len(backend.devices)):
            device_of(backend, index)._state = "forked"
    if lost:
        for forget in after_fork_loss:
            forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
