"""Moving elements between tensors and NumPy arrays, with nothing but the HAL.

Arrays here are *raw*: unsigned integers or bytes of the element's width, so that every bit
survives and bfloat16 needs no further import.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tenplug import ops
from tenplug.hal._context import current
from tenplug.hal._device import Device
from tenplug.plugin import Buffer, DType, Spec
from tenplug.plugin._errors import CompileError
from tenplug.plugin._spec import VECTOR_ALIGNMENT
from tenplug.tensor.memory import Storage, checked_spec, dense_spec, empty, storage_of, tensor_over
from tenplug.tensor.tensor import Tensor
from tenplug.tensor.tracing import Traced, refusal

Array = NDArray[Any]

MAX_GAPS = 2**16
"""The most bytes between the elements of a view that are downloaded with them, to save a launch."""

_RAW = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)} | {16: np.dtype("V16")}


def _start(x: Tensor) -> Buffer:
    """Return the handle of the lowest address that `x` touches."""
    low = x._spec.span[0]
    return x.device._hal.view(storage_of(x).handle, x._offset + low) if low else x._handle


def _download_span(x: Tensor) -> Array:
    low, high = x._spec.span
    span = np.empty(high - low, np.uint8)
    x.device._hal.download(x.device._stream(), _start(x), span.data)
    return span


def _elements(span: Array | memoryview, spec: Spec) -> Array:
    size = spec.dtype.itemsize
    strides = [stride * size for stride in spec.strides]
    # Straight from a memoryview, NumPy would keep only its exporter, not the view itself.
    return np.ndarray(spec.shape, _RAW[size], np.frombuffer(span, np.uint8), -spec.span[0], strides)


def _bytes(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def check_has_values(x: Tensor) -> None:
    """Raise if the elements of `x` cannot leave tenplug, because of a trace."""
    if current().tracer is not None:
        raise refusal(
            f"compile: the values of a tensor of shape {x.shape} are needed on the host",
            "A traced tensor has none, so it cannot decide an `if`, a size or a Python number, or"
            " move to another device. Use tp.where, or return it and read it outside.",
        )
    if isinstance(x._handle, Traced):
        raise CompileError(
            "This tensor was made while a compiled function was traced, and has no values. Return"
            " it from that function instead of storing it."
        )


def read(x: Tensor) -> Array:
    """Return the finished elements of `x` as a raw array, shared if they are in host memory."""
    spec, device = x._spec, x.device
    check_has_values(x)
    if not spec.size:
        return np.empty(spec.shape, _RAW[spec.dtype.itemsize])
    if device._hal.host_memory:
        array = _elements(device._hal.host_view(device._stream(), _start(x)), spec)
        storage_of(x).lend(array.base)  # NumPy's views of `array` hold on to its base, not to it.
        return array
    low, high = spec.span
    if high - low > spec.nbytes + MAX_GAPS and (dense := _gathered(x)) is not None:
        x = dense
    return _elements(_download_span(x), x._spec)


def _gathered(x: Tensor) -> Tensor | None:
    """Return a dense copy of `x`, if its device has a kernel for that."""
    args, context = (x,), current()
    plan = ops.copies.COPY._plan(args, (), context)
    return plan.route(args, (), x.device._stream())[0] if plan.kind == "native" else None


def write(x: Tensor, array: Array) -> None:
    """Overwrite the elements of `x` with those of `array`, which has its shape and width."""
    spec, device = x._spec, x.device
    if not spec.size:
        return
    if (tracer := current().tracer) is not None:
        tracer.upload(x, array)
        return
    if spec.dense:
        data = _bytes(array.transpose(spec.order))
    else:
        span = _download_span(x)
        _elements(span, spec)[...] = array.view(_RAW[array.itemsize])
        data = span.data
    device._hal.upload(device._stream(), data, _start(x))


def upload(array: Array, dtype: DType, device: Device) -> Tensor:
    """Return a contiguous tensor with the bits of `array`."""
    out = empty(dense_spec(array.shape, dtype, device), device._stream())
    write(out, array)
    return out


def upload_values(array: Array, dtype: DType, device: Device) -> Tensor:
    """Return `upload` of an array from outside, whose bools may be other bytes than 0 and 1."""
    return upload(
        np.asarray(array.view(np.uint8) != 0) if dtype.kind == "bool" else array, dtype, device
    )


def transfer(x: Tensor, device: Device) -> Tensor:
    """Return a copy of `x` on `device`, outside autograd."""
    return upload(read(x), x.dtype, device)


def borrow(array: Array, dtype: DType, device: Device, *, sole: bool = False) -> Tensor | None:
    """Return a tensor over the memory of `array`, or None if `device` cannot work on it there.

    `sole` promises that nothing else will write to that memory.
    """
    size, flags = dtype.itemsize, array.flags
    address = array.__array_interface__["data"][0]
    misplaced = address % min(size, 8) or any(stride % size for stride in array.strides)
    if not (device._hal.host_memory and array.size and flags.writeable) or misplaced:
        return None
    spec = checked_spec(array.shape, tuple([s // size for s in array.strides]), dtype, device)
    low, high = spec.span
    lowest = array[(*[slice(-1, None) if s < 0 else slice(1) for s in array.strides], None)]
    first = lowest.view(_RAW[size]).reshape(1).view(np.uint8)
    span = np.lib.stride_tricks.as_strided(first, (high - low,), (1,))
    start = device._hal.borrow(device._stream(), span.data)
    if start is None:
        return None
    storage = Storage(start, high - low, (address + low) % VECTOR_ALIGNMENT)
    storage.loans = None if sole else {0: array}
    spec = Spec(spec.shape, spec.strides, dtype, device, address % VECTOR_ALIGNMENT == 0)
    return tensor_over(device._hal.view(start, -low) if low else start, spec, storage, -low)


def share(x: Tensor, device: Device, layout: Spec | None = None) -> Tensor:
    """Return the elements of `x` on `device`, uncopied if they can be, in any or one `layout`."""
    array = read(x)
    out = borrow(array, x.dtype, device, sole=True)
    if out is None or (layout and not out._spec.has_strides(layout.strides)):
        out = empty(layout or dense_spec(x.shape, x.dtype, device), device._stream())
        write(out, array)
    return out


def to_numpy(x: Tensor) -> Array:
    """Return `read(x)` in the tensor's own dtype."""
    array = read(x).view(x.dtype.numpy)
    if x._spec.repeats:
        array.flags.writeable = False
    return array


def to_printable(x: Tensor) -> Array:
    """Return the values of `x` in a dtype that NumPy knows by itself."""
    if x.dtype.name == "bfloat16":
        return np.asarray(read(x).astype(np.uint32) << 16).view(np.float32)
    return to_numpy(x)
