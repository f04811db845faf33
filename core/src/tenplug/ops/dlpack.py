"""DLPack capsules, to and from NumPy arrays in host memory.

NumPy alone would do, but for bfloat16. So its capsules are relabelled on the way out, and those of
others are read here. No deleter is written in Python, since one may run while Python shuts down.
"""

from __future__ import annotations

import ctypes
from typing import Any, ClassVar

import numpy as np

from tenplug.plugin import DTYPES, DType
from tenplug.tensor.host import Array

VERSION = (1, 0)
CPU = (1, 0)
HOST_DEVICE_TYPES = (1, 3, 11)  # The CPU, and host memory that CUDA or ROCm has pinned.
OTHER_DEVICE_TYPE = 12

_READ_ONLY, _IS_COPIED = 1, 2
_CODES = {"signed": 0, "unsigned": 1, "float": 2, "bfloat16": 4, "complex": 5, "bool": 6}


class _Tensor(ctypes.Structure):
    _fields_: ClassVar = [
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class _Versioned(ctypes.Structure):
    _fields_: ClassVar = [
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    ]


def _capsule_function(name: str, result: Any) -> Any:
    # A prototype of our own: the attributes of `ctypes.pythonapi` are shared by the whole process.
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_named = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_pointer = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)


def _contents(capsule: object) -> tuple[_Tensor, _Versioned | None]:
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer(capsule, b"dltensor")), None
    if not _is_named(capsule, b"dltensor_versioned"):
        raise BufferError(f"from_dlpack: __dlpack__ returned {capsule!r}, not an unused capsule.")
    header = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if header.major != VERSION[0]:
        raise BufferError(f"from_dlpack: DLPack {header.major}.{header.minor} is not supported.")
    return header.tensor, header


def _code(dtype: DType) -> int:
    return _CODES.get(dtype.name, _CODES[dtype.kind])


def _carrier(dtype: DType) -> np.dtype[Any]:
    """Return a dtype of the same width that NumPy knows by itself."""
    return np.dtype("uint16" if dtype.name == "bfloat16" else dtype.name)


def pack(raw: Array, dtype: DType, *, versioned: bool, read_only: bool, copied: bool) -> Any:
    """Return a capsule that keeps `raw` alive. Only a `versioned` one can carry the flags."""
    array = raw.view(_carrier(dtype))
    capsule = array.__dlpack__(max_version=VERSION) if versioned else array.__dlpack__()
    tensor, header = _contents(capsule)
    tensor.code = _code(dtype)
    if header is not None:
        header.flags = _READ_ONLY * read_only | _IS_COPIED * copied
    return capsule


class _Owner:
    """The base of an array over a capsule, which is never marked as used and so frees itself."""

    def __init__(self, capsule: object, **interface: Any) -> None:
        self.capsule = capsule
        self.__array_interface__ = {"version": 3, **interface}


def unpack(capsule: object) -> tuple[Array, DType]:
    """Return an array over the memory of a capsule, and the dtype that its elements stand for."""
    tensor, header = _contents(capsule)
    if tensor.device_type not in HOST_DEVICE_TYPES:
        raise BufferError(f"from_dlpack: cannot read memory of device type {tensor.device_type}.")
    found = tensor.code, tensor.bits, tensor.lanes
    dtype = next((t for t in DTYPES.values() if (_code(t), 8 * t.itemsize, 1) == found), None)
    if dtype is None:
        raise BufferError(f"from_dlpack: no dtype has the (code, bits, lanes) {found} of DLPack.")
    shape = tuple(tensor.shape[: tensor.ndim])
    if 0 in shape:
        return np.empty(shape, _carrier(dtype)), dtype
    strides = None
    if tensor.strides:
        strides = tuple([stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]])
    data = tensor.data + tensor.byte_offset, bool(header and header.flags & _READ_ONLY)
    owner = _Owner(capsule, shape=shape, strides=strides, typestr=_carrier(dtype).str, data=data)
    return np.asarray(owner), dtype
