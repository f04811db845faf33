"""Questions about devices. Asking initialises none, and neither chooses nor loads a backend.

`device_target` is the name of an installed backend in any letter case, `GPU` and `Ascend`
included. Left out, it is the backend of the current device, and `device_id` is then that device.
A `Device` as `device_id` names its backend too.
"""

from __future__ import annotations

from types import SimpleNamespace

from tenplug import loader
from tenplug.hal import _context
from tenplug.hal._device import Device, check_index, default_index, device, opened
from tenplug.loader._wording import sentences
from tenplug.plugin import DeviceInfo, Memory
from tenplug.plugin._errors import BackendError, DeviceError

threads_were_set = False
"""Whether `set_num_threads` has been called, so that no default may replace its count."""


class DeviceProperties(SimpleNamespace):
    """A device's `name`, `total_memory`, `architecture`, `capability` and the backend's details.

    Where there is a `capability`, `major` and `minor` are its parts.
    """


def _check_target(device_target: object) -> None:
    if not isinstance(device_target, str | None):
        raise TypeError(f"device_target must be a backend's name or None, not {device_target!r}.")


def _status(device_target: str | None, *, as_device: bool = False) -> loader.BackendStatus:
    _check_target(device_target)
    if device_target is not None:
        return loader.describe(device_target, as_device=as_device)
    scoped = _context.current().device
    return loader.preview() if scoped is None else loader.describe(scoped.type)


def _index(status: loader.BackendStatus, device_id: int | None) -> int:
    """Return the id of a device that exists; by default the current one, or else the default."""
    if device_id is None:
        scoped = _context.current().device
        default = default_index(len(status.devices))
        device_id = scoped.index if scoped and scoped.type == status.name else default
    try:
        check_index(status.name, device_id, len(status.devices))
    except ValueError as error:
        if status.reason:
            error.args = (sentences(str(error), f"It is not usable: {status.reason}", status.fix),)
        raise
    return device_id


def _info(device_id: int | Device | None, device_target: str | None) -> DeviceInfo:
    if isinstance(device_id, Device):
        if device_target is not None and _status(device_target).name != device_id.type:
            raise DeviceError(f"{device_id} is not a device of {device_target}.")
        return device_id._backend.devices[device_id.index]
    if not isinstance(device_id, int | None) or isinstance(device_id, bool):
        raise TypeError(f"device_id must be an int or a tp.Device, not {device_id!r}.")
    status = _status(device_target)
    return status.devices[_index(status, device_id)]


def _free_memory(device_id: int | Device | None, device_target: str | None) -> int | None:
    if isinstance(device_id, Device):
        name, index = device_id.type, device_id.index
    else:
        status = _status(device_target)
        name, index = status.name, _index(status, device_id)
    for found in opened():
        if (found.type, found.index) == (name, index) and isinstance(found._hal, Memory):
            return found._hal.free_memory(index)
    return None


def locate(device_target: str | Device | None) -> tuple[loader.BackendStatus, int]:
    """Return the backend and the index that a `device_target` stands for, without loading it."""
    if isinstance(device_target, Device):
        return loader.describe(device_target.type), device_target.index
    index = None
    if isinstance(device_target, str) and ":" in device_target:
        name, _, number = device_target.partition(":")
        if not number.strip().isdecimal():
            raise DeviceError(
                f"device_target {device_target!r} is not a backend's name and one index, as in"
                " 'cuda:0'."
            )
        device_target, index = name, int(number)
    status = _status(device_target, as_device=True)
    return status, _index(status, index)


def target_device(device_target: str | Device | None) -> Device:
    """Return the device that a function's `device_target` argument stands for."""
    if isinstance(device_target, Device | None):
        return device(device_target)
    status, index = locate(device_target)
    return device(status.name, index)


def is_available(device_target: str | None = None) -> bool:
    """Return whether the backend works here. A first-party one that is not installed does not."""
    return _status(device_target).state == "available"


def is_initialized(device_target: str | None = None) -> bool:
    """Return whether this process has used a device of the backend."""
    name = _status(device_target).name
    return any(found.type == name for found in opened())


def device_count(device_target: str | None = None) -> int:
    """Return how many devices the backend has; 0 if it does not work."""
    return len(_status(device_target).devices)


def get_device_name(device_id: int | Device | None = None, device_target: str | None = None) -> str:
    """Return a device's product name."""
    return _info(device_id, device_target).name


def get_device_capability(
    device_id: int | Device | None = None, device_target: str | None = None
) -> tuple[int, int] | None:
    """Return a device's (major, minor) generation, or None where it has none, as on a CPU."""
    return _info(device_id, device_target).capability


def get_device_properties(
    device_id: int | Device | None = None, device_target: str | None = None
) -> DeviceProperties:
    """Return all that the backend knows about a device.

    Where there is a `free_memory`, it is current only once this process has used the device.
    """
    fields = _info(device_id, device_target)._asdict()
    details = fields.pop("details")
    if (free := _free_memory(device_id, device_target)) is not None:
        fields["free_memory"] = free
    if fields["capability"] is not None:
        fields["major"], fields["minor"] = fields["capability"]
    return DeviceProperties(**{**details, **fields})


def get_arch_list(device_target: str | None = None) -> list[str]:
    """Return the instruction sets that the backend has kernels for."""
    return list(_status(device_target).architectures)


def set_num_threads(count: int, /) -> None:
    """Limit the host threads that the CPU backend's kernels use, and the current backend's."""
    global threads_were_set
    if not isinstance(count, int) or isinstance(count, bool):
        raise TypeError(f"set_num_threads: the count must be an int, not {count!r}.")
    if count < 1:
        raise ValueError(f"set_num_threads: the count must be at least 1, not {count}.")
    for backend in {device()._backend, _host_backend()}:
        backend.hal.set_num_threads(count)
    threads_were_set = True


def get_num_threads() -> int:
    """Return how many host threads the CPU backend's kernels use."""
    return _host_backend().hal.num_threads()


def _host_backend() -> loader.Backend:
    try:
        return loader.load("cpu")
    except BackendError:
        return device()._backend
