"""The inspection API of the array API standard."""

from __future__ import annotations

from tenplug import loader
from tenplug.hal import _device
from tenplug.hal._device import Device, DeviceLike
from tenplug.ops.dtypes import Kinds, is_of_kind
from tenplug.plugin import DTYPES, DType
from tenplug.plugin._dtypes import bfloat16, complex64, float16, float32, int64
from tenplug.plugin._spec import MAX_RANK


class NamespaceInfo:
    """What tenplug supports. Every device takes every dtype, through the host if it must."""

    def capabilities(self) -> dict[str, bool | int]:
        """Return which optional parts of the standard there are, and the most axes of a tensor."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> Device:
        """Return the device on which new tensors are made, in this thread or task."""
        return _device.device()

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        """Return the dtypes that Python numbers and indices get."""
        _device.device(device)
        return {
            "real floating": float32,
            "complex floating": complex64,
            "integral": int64,
            "indexing": int64,
        }

    def dtypes(self, *, device: DeviceLike = None, kind: Kinds | None = None) -> dict[str, DType]:
        """Return the standard's dtypes by name: all, or those of a `kind` as in `tp.isdtype`.

        The standard has no float16 or bfloat16, and forbids listing them here.
        """
        _device.device(device)
        return {
            name: dtype
            for name, dtype in DTYPES.items()
            if dtype not in (float16, bfloat16)
            and (kind is None or is_of_kind("dtypes", dtype, kind))
        }

    def devices(self) -> tuple[Device, ...]:
        """Return the default device, then every other one. This loads each backend that works."""
        found = [
            _device.device(backend.name, index)
            for backend in loader.backends()
            if backend.state == "available"
            for index in range(len(backend.devices))
        ]
        return tuple(dict.fromkeys([self.default_device(), *found]))


def __array_namespace_info__() -> NamespaceInfo:
    """Return an object that tells the capabilities, devices and dtypes of this library."""
    return NamespaceInfo()
