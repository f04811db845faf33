"""Making tensors: over fresh memory, or over the memory of another tensor."""

from __future__ import annotations

import functools
import gc
import weakref
from typing import Any

from tenplug.hal._context import current
from tenplug.hal._device import Device
from tenplug.hal._memory import format_bytes
from tenplug.plugin import MAX_RANK, Buffer, DType, Memory, NativeStream, Spec, dense_strides
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import VECTOR_ALIGNMENT, Shape
from tenplug.tensor.tensor import Tensor

_new = object.__new__

# Most views are short-lived, and their specs would be built anew each time if nothing held them.
_recent_spec = functools.lru_cache(maxsize=1024)(Spec)


class Storage:
    """What the tensors over one allocation share. A tensor gets one when it first needs it.

    Attributes:
        version: Counts writes, so that autograd notices when a saved value has changed.
        skew: How many bytes past an aligned address the memory starts, as borrowed memory can.
        aliased: Whether there has ever been a second tensor over it.
        loans: The arrays of other libraries that can write to it now, unseen by `version`.
        lent: How many of those there have been.
    """

    __slots__ = ("aliased", "handle", "lent", "loans", "nbytes", "skew", "version")

    def __init__(self, handle: Buffer, nbytes: int, skew: float = 0) -> None:
        self.skew = skew
        self.handle = handle
        self.nbytes = nbytes
        self.version = self.lent = 0
        self.aliased = False
        self.loans: dict[int, Any] | None = None

    def lend(self, array: object) -> None:
        """Count `array` among the loans for as long as it lives."""
        loans = self.loans = {} if self.loans is None else self.loans
        key = id(array)
        loans[key] = weakref.ref(array, lambda _: loans.pop(key))
        self.lent += 1


def storage_of(x: Tensor) -> Storage:
    """Return the storage of `x`. After this, `x._offset` is its position there in bytes."""
    if x._storage is None:
        storage = Storage(x._handle, x._spec.nbytes)
        if x._storage is None:  # Another thread may have got there during the call.
            x._offset = 0
            x._storage = storage
    return x._storage


def checked_spec(shape: Shape, strides: Shape, dtype: DType, device: Device) -> Spec:
    """Return a spec, unless no tensor can be that large."""
    if len(shape) > MAX_RANK:
        raise ShapeError(f"a tensor can have {MAX_RANK} axes, not {len(shape)}.")
    spec = Spec(shape, strides, dtype, device)
    if spec.nbytes >= 2**63 or (not spec.size and max(*shape, *strides) >= 2**63):
        raise ShapeError(f"shape {shape} is too large: its size in bytes does not fit 63 bits.")
    return spec


def dense_spec(shape: Shape, dtype: DType, device: Device, order: Shape | None = None) -> Spec:
    """Return the spec of a fresh tensor."""
    return checked_spec(shape, dense_strides(shape, order), dtype, device)


def allocate(device: Device, stream: NativeStream, nbytes: int) -> Buffer:
    """Return device memory. If there is none, free the garbage and try once more."""
    hal = device._backend.hal
    try:
        return hal.allocate(stream, nbytes)
    except MemoryError:
        pass
    gc.collect()
    try:
        return hal.allocate(stream, nbytes)
    except MemoryError as error:
        message = f"{device} is out of memory: cannot allocate {format_bytes(nbytes)}"
        message += f" ({nbytes} bytes)"
        if isinstance(hal, Memory):
            stats = hal.memory_stats(device.index)
            installed = device._backend.devices[device.index].total_memory
            total = installed if stats.limit is None else stats.limit
            message += f" with {format_bytes(stats.allocated)} of {format_bytes(total)} in use"
        raise MemoryError(message + ".") from error


def empty(spec: Spec, stream: NativeStream) -> Tensor:
    """Return an uninitialised tensor with a dense `spec`."""
    if (tracer := current().tracer) is not None:
        return tracer.empty(spec)
    out = _new(Tensor)
    out._handle = allocate(spec.device, stream, spec.nbytes)  # type: ignore[arg-type]
    out._spec = spec
    out._node = out._storage = None
    return out


def tensor_over(handle: Buffer, spec: Spec, storage: Storage, offset: int) -> Tensor:
    """Return a tensor over existing memory, outside autograd."""
    out = _new(Tensor)
    out._handle = handle
    out._spec = spec
    out._storage = storage
    out._offset = offset
    out._node = None
    return out


def detach(x: Tensor) -> Tensor:
    """Return the same elements, outside autograd."""
    storage = storage_of(x)
    storage.aliased = True
    return tensor_over(x._handle, x._spec, storage, x._offset)


def alias(x: Tensor, shape: Shape, strides: Shape, shift: int, traced: Buffer = None) -> Tensor:
    """Return other elements of the storage of `x`, from `shift` elements on, outside autograd.

    A tracer gives its own handle as `traced`.
    """
    storage, spec = x._storage or storage_of(x), x._spec
    storage.aliased = True
    out = _new(Tensor)
    handle, offset = traced or x._handle, x._offset
    if shift and 0 not in shape:
        offset += shift * spec.dtype.itemsize
        handle = traced or x.device._hal.view(storage.handle, offset)
    aligned = (storage.skew + offset) % VECTOR_ALIGNMENT == 0
    out._spec = _recent_spec(shape, strides, spec.dtype, spec.device, aligned)
    out._handle, out._storage, out._offset, out._node = handle, storage, offset, None
    return out


def adopt(x: Tensor, source: Tensor) -> None:
    """Make `x` stand for the elements of `source`, keeping its identity."""
    x._storage = storage_of(source)
    x._storage.aliased = True
    x._handle, x._spec, x._offset = source._handle, source._spec, source._offset


def same_elements(a: Tensor, b: Tensor) -> bool:
    """Return whether two tensors are the same elements in the same arrangement."""
    return a is b or (
        a._storage is not None
        and a._storage is b._storage
        and a._offset == b._offset
        and a._spec.shape == b._spec.shape
        and a._spec.has_strides(b._spec.strides)
    )


def may_overlap(a: Tensor, b: Tensor) -> bool:
    """Return whether the ranges of memory that two tensors span intersect."""
    if a._storage is None or a._storage is not b._storage:
        return a is b
    (a_low, a_high), (b_low, b_high) = a._spec.span, b._spec.span
    return a._offset + a_low < b._offset + b_high and b._offset + b_low < a._offset + a_high
