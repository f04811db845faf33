"""Sharing memory with NumPy, and with any library that speaks DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenplug.hal import _device
from tenplug.hal._device import Device, DeviceLike
from tenplug.ops import arguments, dlpack
from tenplug.plugin import DTYPES, DType
from tenplug.plugin._errors import DTypeError
from tenplug.tensor import host
from tenplug.tensor.tensor import Tensor


def _host_device() -> Device:
    current = _device.device()
    return current if current._backend.hal.host_memory else _device.device("cpu")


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


def _capsule_of(x: Any, may_move: bool) -> object:
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(
            f"from_dlpack: {type(x).__name__} has no __dlpack__; tp.asarray takes other data."
        )
    device_type, _ = x.__dlpack_device__()
    if device_type not in dlpack.HOST_DEVICE_TYPES:
        if not may_move:
            raise BufferError(
                f"from_dlpack: cannot share memory of DLPack device type {int(device_type)}. Name a"
                " device, and allow a copy to it."
            )
        return x.__dlpack__(max_version=dlpack.VERSION, dl_device=dlpack.CPU)
    try:
        return x.__dlpack__(max_version=dlpack.VERSION)
    except TypeError:  # A library from before DLPack 1.0.
        return x.__dlpack__()


def from_dlpack(x: object, /, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """Return a tensor over the memory of any array with a `__dlpack__` method, outside autograd.

    Host memory is shared, with its strides, unless it is read-only or misaligned. Memory that
    another library holds on an accelerator is copied through the host, and only if `device` is
    given. `copy=True` always copies, and `copy=False` raises `BufferError` rather than copy.
    """
    target = None if device is None else _device.device(device)
    if not isinstance(x, Tensor):
        array, dtype = dlpack.unpack(_capsule_of(x, target is not None and copy is not False))
        return _imported("from_dlpack", array, dtype, target or _host_device(), copy)
    if target is None or target is x.device:
        return x.detach().clone() if copy else x.detach()
    if copy is False:
        raise BufferError(f"from_dlpack: copy=False, but x is on {x.device}, not {target}.")
    return x.detach().to(target)


def dlpack_device(x: Tensor) -> tuple[int, int]:
    """Return DLPack's type and number of the device of `x`."""
    return dlpack.CPU if x.device._hal.host_memory else (dlpack.OTHER_DEVICE_TYPE, x.device.index)


def to_dlpack(
    x: Tensor,
    *,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    """Return a capsule of the finished elements of `x`, in host memory."""
    shared = x.device._hal.host_memory
    wanted = dlpack_device(x) if dl_device is None else tuple(dl_device)
    if wanted != dlpack.CPU:
        raise BufferError(
            f"__dlpack__: a tensor on {x.device} can be exported only to the CPU, not to DLPack"
            f" device {wanted}. Ask from_dlpack for device='cpu'."
        )
    if stream is not None:
        raise ValueError(f"__dlpack__: stream must be None for the CPU, not {stream!r}.")
    if copy is False and not shared:
        raise BufferError(f"__dlpack__: copy=False, but a tensor on {x.device} must be downloaded.")
    raw = host.read(x)
    # PyTorch ends the process when it is handed a negative stride.
    if copy or not shared or (copy is None and x.size and x._spec.span[0] < 0):
        raw, shared = raw.copy(), False
    versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
    read_only = shared and x._spec.repeats
    return dlpack.pack(raw, x.dtype, versioned=versioned, read_only=read_only, copied=not shared)
