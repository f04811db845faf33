"""Sharing memory with NumPy, and with any library that speaks DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenplug.hal import _device
from tenplug.hal._device import Device, DeviceLike
from tenplug.ops import arguments, device_memory, dlpack
from tenplug.plugin import DTYPES, DType
from tenplug.plugin._errors import DTypeError
from tenplug.tensor import host
from tenplug.tensor.tensor import Tensor


def _host_device() -> Device:
    current = _device.device()
    return current if current._is_host else _device.device("cpu")


def _imported(
    op: str, array: host.Array, dtype: DType, device: Device, copy: bool | None
) -> Tensor:
    arguments.check_limits(op, array.shape)
    # Kernels count on a bool being the byte 0 or 1.
    valid = dtype.kind != "bool" or array.view(np.uint8).max(initial=0) <= 1
    out = host.borrow(array, dtype, device) if valid and not copy else None
    if out is None and copy is False and array.size:
        cause = f"{device} cannot work on this memory where it is"
        cause = cause if array.flags.writeable else "the memory is read-only, and tensors are not"
        raise BufferError(f"{op}: copy=False, but {cause}.")
    return host.upload_values(array, dtype, device) if out is None else out


def from_numpy(array: host.Array, /) -> Tensor:
    """Return a tensor on the CPU over the memory of a NumPy array, with its dtype and strides.

    A write to either shows in the other, and the tensor keeps the memory alive. An array that is
    read-only, misaligned or in a foreign byte order is copied instead.
    """
    if not isinstance(array, np.ndarray):
        raise DTypeError(
            f"from_numpy: expected a NumPy array, not {type(array).__name__}; tp.asarray takes"
            " other data."
        )
    dtype = DTYPES.get(array.dtype.name)
    if dtype is None:
        raise DTypeError(
            f"from_numpy: cannot hold dtype {array.dtype}. The dtypes are {', '.join(DTYPES)}."
        )
    return _imported("from_numpy", np.asarray(array, dtype.numpy), dtype, _host_device(), None)


def _place_of(producer: Any) -> dlpack.Place:
    kind, index = producer.__dlpack_device__()
    return int(kind), int(index or 0)


def _downloaded(op: str, producer: Any, place: dlpack.Place) -> tuple[host.Array, DType]:
    """Have a producer copy its device memory to the host."""
    try:
        capsule = producer.__dlpack__(max_version=dlpack.VERSION, dl_device=dlpack.CPU)
    except TypeError as error:
        raise BufferError(
            f"{op}: no backend works on {dlpack.describe(place)}, and {type(producer).__name__}"
            " cannot copy to the host through DLPack. Move it to the CPU with its own library."
        ) from error
    return dlpack.unpack(capsule)


def from_dlpack(x: object, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """Return a tensor over the memory of any array with a `__dlpack__` method, outside autograd.

    The memory is shared, with its strides, unless it is read-only or misaligned or `device` is
    another than its own. Memory on an accelerator goes to the backend for that kind of device,
    whose current stream waits for the producer's work; without such a backend it is copied through
    the host, and only if `device` is given. `copy=True` always copies, and `copy=False` raises
    `BufferError` rather than copy.
    """
    op, target = "from_dlpack", None if device is None else _device.device(device)
    if isinstance(x, Tensor):
        if _stays(x.device, target, copy):
            return x.detach().clone() if copy else x.detach()
        return x.detach().to(target)
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(
            f"{op}: {type(x).__name__} has no __dlpack__; tp.asarray takes other data."
        )
    place = _place_of(x)
    if place[0] in dlpack.HOST_DEVICE_TYPES:
        array, dtype = dlpack.unpack(dlpack.request(x, copy))
        return _imported(op, array, dtype, target or _host_device(), copy)
    if home := device_memory.device_at(op, place, target):
        if _stays(home, target, copy):
            return device_memory.borrow(op, x, home, copy)
        return device_memory.borrow(op, x, home, None).to(target)
    if target is None or copy is False:
        raise BufferError(
            f"{op}: no backend can share memory on {dlpack.describe(place)}; `tenplug doctor` shows"
            " which work here. Name a device, and allow a copy to it."
        )
    return _imported(op, *_downloaded(op, x, place), target, copy)


def _stays(home: Device, target: Device | None, copy: bool | None) -> bool:
    """Return whether memory is wanted where it is. Raise if it may not move."""
    if target is None or target is home:
        return True
    if copy is False:
        raise BufferError(f"from_dlpack: copy=False, but x is on {home}, not {target}.")
    return False


def beyond_numpy(obj: Any, device: DeviceLike, copy: bool | None) -> Tensor | None:
    """Return a tensor for `asarray` of an array that only DLPack can hand over, and else None."""
    if not hasattr(obj, "__dlpack__") or not hasattr(obj, "__dlpack_device__"):
        return None
    try:
        place = _place_of(obj)
    except BufferError:  # As for an array on several devices, which NumPy may still get.
        return None
    op, target = "asarray", None if device is None else _device.device(device)
    if place[0] in dlpack.HOST_DEVICE_TYPES:
        if _numpy_takes(obj) and "bfloat16" not in str(getattr(obj, "dtype", "")):
            return None
        array, dtype = dlpack.unpack(dlpack.request(obj, copy))
    elif home := device_memory.device_at(op, place, target):
        stays = target in (None, home)
        if not stays and copy is False:
            raise BufferError(f"{op}: copy=False, but the data is on {home}, not {target}.")
        return device_memory.borrow(op, obj, home, copy is not False if stays else None).to(target)
    elif copy is False:
        raise BufferError(f"{op}: copy=False, but no backend works on {dlpack.describe(place)}.")
    else:
        try:
            array, dtype = _downloaded(op, obj, place)
        except (BufferError, RuntimeError):
            if _numpy_takes(obj):
                return None
            raise
    return _imported(op, array, dtype, _device.device(target), copy is not False)


def _numpy_takes(obj: object) -> bool:
    return any(hasattr(obj, name) for name in ("__array__", "__array_interface__", "__buffer__"))


def dlpack_device(x: Tensor) -> dlpack.Place:
    """Return DLPack's type and number of the device of `x`."""
    if x.device._hal.host_memory:
        return dlpack.CPU
    return device_memory.place_of(x.device) or (dlpack.OTHER_DEVICE_TYPE, x.device.index)


def to_dlpack(
    x: Tensor,
    *,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """Return a capsule of the elements of `x`: finished, or on a device ordered before `stream`."""
    host.check_has_values(x)
    own, lends = dlpack_device(x), device_memory.place_of(x.device) is not None
    wanted = own if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
    # PyTorch ends the process when it is handed a negative stride.
    copied = bool(copy or wanted != own or (copy is None and x.size and x._spec.span[0] < 0))
    if wanted != dlpack.CPU and not (lends and wanted[0] == own[0]):
        raise BufferError(
            f"__dlpack__: a tensor on {x.device} can be exported only to the CPU"
            f"{' or its own kind of device' * lends}, not to {dlpack.describe(wanted)}. Ask"
            " from_dlpack for device='cpu'."
        )
    if copy is False and copied:
        cause = "downloaded" if wanted == dlpack.CPU else f"moved to {dlpack.describe(wanted)}"
        raise BufferError(f"__dlpack__: copy=False, but a tensor on {x.device} must be {cause}.")
    if wanted != dlpack.CPU:
        if copied:
            where = device_memory.device_at("__dlpack__", wanted, x.device)
            x = x.detach().to(where, copy=True)
        return device_memory.lend(x, stream, versioned=versioned, copied=copied)
    # A consumer names its stream by where the tensor is, even if it wants it on the CPU.
    if stream is not None and not lends:
        raise ValueError(f"__dlpack__: stream must be None for the CPU, not {stream!r}.")
    raw = host.read(x).copy() if copied else host.read(x)
    read_only = not copied and x._spec.repeats
    return dlpack.pack(raw, x.dtype, versioned=versioned, read_only=read_only, copied=copied)
