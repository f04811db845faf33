"""Making and reading DLPack capsules.

No deleter is written in Python, since one may run while Python shuts down. So NumPy makes each
capsule, which is then relabelled for what NumPy lacks: bfloat16, and device memory.
"""

from __future__ import annotations

import ctypes
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tenplug.plugin import DTYPES, DType, dense_strides
from tenplug.plugin._spec import Shape
from tenplug.tensor.host import Array

Place = tuple[int, int]
"""A `DLDeviceType`, and the number of a device."""

VERSION = (1, 0)
CPU = (1, 0)
HOST_DEVICE_TYPES = (1, 3, 11)  # The CPU, and host memory that CUDA or ROCm has pinned.
OTHER_DEVICE_TYPE = 12

_CUDA, _CUDA_MANAGED = 2, 13
_NAMES = {_CUDA: "CUDA", 8: "Metal", 10: "ROCm", _CUDA_MANAGED: "CUDA", 14: "oneAPI"}
_READ_ONLY, _IS_COPIED = 1, 2
_CODES = {"signed": 0, "unsigned": 1, "float": 2, "bfloat16": 4, "complex": 5, "bool": 6}


class Layout(NamedTuple):
    """What a capsule says. `address` is that of the first element, and `strides` count elements."""

    address: int
    place: Place
    dtype: DType
    shape: Shape
    strides: Shape
    read_only: bool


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


def describe(place: Place) -> str:
    """Return a DLPack device in words."""
    kind, index = place
    return f"{_NAMES[kind]} device {index}" if kind in _NAMES else f"DLPack device {place}"


def unmanaged(place: Place) -> Place:
    """Return the device that works on the memory at `place`."""
    return (_CUDA, place[1]) if place[0] == _CUDA_MANAGED else place


def request(producer: Any, copy: bool | None, **options: Any) -> object:
    """Return a producer's capsule, in the newest form that both sides know.

    Only a ban on copying is passed on. A copy that is wanted is made on this side, in its order.
    """
    ban = {"copy": False} if copy is False else {}
    try:
        return producer.__dlpack__(max_version=VERSION, **ban, **options)
    except TypeError:  # A library from before DLPack 1.0.
        return producer.__dlpack__(**options)


def pack(raw: Array, dtype: DType, *, versioned: bool, read_only: bool, copied: bool) -> Any:
    """Return a capsule that keeps `raw` alive. Only a `versioned` one can carry the flags."""
    array = raw.view(_carrier(dtype))
    capsule = array.__dlpack__(max_version=VERSION) if versioned else array.__dlpack__()
    tensor, header = _contents(capsule)
    tensor.code = _code(dtype)
    if header is not None:
        header.flags = _READ_ONLY * read_only | _IS_COPIED * copied
    return capsule


class Loan:
    """Device memory on its way out. It lives, and keeps `owner` alive, while a consumer needs it.

    To NumPy, whose deleter drops it, it is an array of one spare element in host memory.
    """

    def __init__(self, layout: Layout, owner: object) -> None:
        self._layout, self._owner = layout, owner
        self._spare = np.zeros((), _carrier(layout.dtype))
        self.__array_interface__ = self._spare.__array_interface__
        sizes = ctypes.c_int64 * len(layout.shape)
        self._shape, self._strides = sizes(*layout.shape), sizes(*layout.strides)

    def capsule(self, *, versioned: bool, copied: bool) -> Any:
        """Return a capsule of the device memory."""
        address, place, dtype, shape, _, read_only = self._layout
        array = np.asarray(self)
        capsule = pack(array, dtype, versioned=versioned, read_only=read_only, copied=copied)
        tensor, _ = _contents(capsule)
        tensor.data, tensor.byte_offset = address, 0
        tensor.device_type, tensor.device_id = place
        tensor.ndim, tensor.shape, tensor.strides = len(shape), self._shape, self._strides
        return capsule


def layout_of(capsule: object) -> Layout:
    """Return what a capsule holds. It is never marked as used, and so frees that by itself."""
    tensor, header = _contents(capsule)
    found = tensor.code, tensor.bits, tensor.lanes
    dtype = next((t for t in DTYPES.values() if (_code(t), 8 * t.itemsize, 1) == found), None)
    if dtype is None:
        raise BufferError(f"from_dlpack: no dtype has the (code, bits, lanes) {found} of DLPack.")
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else dense_strides(shape)
    address, place = (tensor.data or 0) + tensor.byte_offset, (tensor.device_type, tensor.device_id)
    return Layout(address, place, dtype, shape, strides, bool(header and header.flags & _READ_ONLY))


class _Owner:
    """The base of an array over a capsule."""

    def __init__(self, capsule: object, **interface: Any) -> None:
        self.capsule = capsule
        self.__array_interface__ = {"version": 3, **interface}


def unpack(capsule: object) -> tuple[Array, DType]:
    """Return an array over the memory of a capsule, and the dtype that its elements stand for."""
    address, place, dtype, shape, strides, read_only = layout_of(capsule)
    if place[0] not in HOST_DEVICE_TYPES:
        raise BufferError(f"from_dlpack: expected host memory, not that of {describe(place)}.")
    if 0 in shape:
        return np.empty(shape, _carrier(dtype)), dtype
    strides, data = tuple([stride * dtype.itemsize for stride in strides]), (address, read_only)
    owner = _Owner(capsule, shape=shape, strides=strides, typestr=_carrier(dtype).str, data=data)
    return np.asarray(owner), dtype
