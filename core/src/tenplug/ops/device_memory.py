"""Sharing the memory of an accelerator through DLPack, where its HAL has `Sharing`."""

from __future__ import annotations

from typing import Any, cast

from tenplug import loader
from tenplug.hal import _context
from tenplug.hal._device import Device, device_of
from tenplug.hal._streams import current_stream
from tenplug.ops import arguments, dlpack
from tenplug.plugin import Sharing, Spec
from tenplug.plugin._dtypes import uint8
from tenplug.plugin._errors import DeviceError
from tenplug.plugin._spec import VECTOR_ALIGNMENT
from tenplug.tensor.memory import Storage, checked_spec, dense_spec, empty, storage_of, tensor_over
from tenplug.tensor.tensor import Tensor


def place_of(device: Device) -> dlpack.Place | None:
    """Return what DLPack calls a device, or None if its backend does not share device memory."""
    hal = device._backend.hal
    return (hal.dlpack_type, device.index) if isinstance(hal, Sharing) else None


def device_at(op: str, place: dlpack.Place, preferred: Device | None) -> Device | None:
    """Return the device that can work on memory at `place`, or None if no backend can."""
    kind, index = dlpack.unmanaged(place)
    likely = filter(None, (preferred, _context.current().device))
    fitting = (each._backend for each in likely if place_of(each) == (kind, each.index))
    backend = next(fitting, None) or loader.sharing(kind)
    try:
        return None if backend is None else device_of(backend, index)
    except DeviceError as error:
        raise BufferError(f"{op}: cannot use {dlpack.describe(place)}: {error}") from None


def lend(x: Tensor, consumer: int | None, *, versioned: bool, copied: bool) -> Any:
    """Return a capsule over the memory of `x`, which is ready for work on the stream `consumer`."""
    if not isinstance(consumer, int | None) or isinstance(consumer, bool):
        raise TypeError(f"__dlpack__: stream must be an int or None, not {consumer!r}.")
    spec, hal = x._spec, cast(Sharing, x.device._hal)
    try:
        hal.lend(x.device._stream(), x._handle, consumer)
    except ValueError as error:
        raise ValueError(f"__dlpack__: {str(error).removeprefix('__dlpack__: ')}") from None
    address, place = hal.address(x._handle) if spec.size else 0, (hal.dlpack_type, x.device.index)
    layout = dlpack.Layout(address, place, spec.dtype, spec.shape, spec.strides, spec.repeats)
    loan = dlpack.Loan(layout, x._handle)
    storage_of(x).lend(loan)
    return loan.capsule(versioned=versioned, copied=copied)


def borrow(op: str, producer: Any, device: Device, copy: bool | None) -> Tensor:
    """Return a tensor with the memory that `producer` has on `device`, for the current stream."""
    hal, stream = cast(Sharing, device._hal), device._stream()
    capsule = dlpack.request(producer, copy, stream=hal.stream_handle(stream))
    address, place, dtype, shape, strides, read_only = dlpack.layout_of(capsule)
    if dlpack.unmanaged(place) != place_of(device):
        raise BufferError(
            f"{op}: {type(producer).__name__} said that it is on {device}, but gave memory on"
            f" {dlpack.describe(place)}."
        )
    arguments.check_limits(op, shape)
    if 0 in shape:
        return empty(dense_spec(shape, dtype, device), stream)
    misaligned = address % dtype.itemsize != 0
    if copy is False and (read_only or misaligned):
        cause = "read-only, and tensors are not" if read_only else f"misaligned for {dtype}"
        raise BufferError(f"{op}: copy=False, but the memory is {cause}.")

    low, high = checked_spec(shape, strides, dtype, device).span
    start = hal.adopt(stream, address + low, high - low, capsule)
    storage = Storage(start, high - low, (address + low) % VECTOR_ALIGNMENT)
    storage.loans = {0: capsule}
    if misaligned:  # Kernels can read it only as bytes.
        raw = Spec((storage.nbytes,), (1,), uint8, device, aligned=False)
        storage = storage_of(tensor_over(start, raw, storage, 0).clone())
    spec = Spec(shape, strides, dtype, device, (storage.skew - low) % VECTOR_ALIGNMENT == 0)
    first = device._hal.view(storage.handle, -low) if low else storage.handle
    out = tensor_over(first, spec, storage, -low)
    if copy or read_only or misaligned:
        out = out.clone()
        # The producer cannot be told to wait for the copy, and may write as soon as this returns.
        current_stream(device).synchronize()
    return out
