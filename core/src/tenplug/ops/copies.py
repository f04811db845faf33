"""Copies: in another layout, another dtype, or on another device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.hal import _device
from tenplug.hal._context import current
from tenplug.hal._device import Device, DeviceLike
from tenplug.ops import arguments
from tenplug.ops.elementwise import any_dtype
from tenplug.plugin import DTYPES, DType
from tenplug.plugin._errors import DeviceError
from tenplug.plugin._spec import Shape
from tenplug.tensor import host
from tenplug.tensor.memory import dense_spec, empty
from tenplug.tensor.numbers import Number
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, check_castable
from tenplug.tensor.tape import Node, edge_of
from tenplug.tensor.tensor import Tensor

GPU = "cuda"
"""The backend that PyTorch's `cuda()` and `is_cuda` stand for."""

COPY = Op("copy", any_dtype, lambda grad: grad)
_ROW_MAJOR_COPY = Op("copy", any_dtype, lambda grad: grad, row_major=True)


def _cast_rule(x: Type, dtype: DType) -> Typing:
    return Typing([x], [Type(x.shape, dtype)])


CAST = Op("cast", _cast_rule, lambda grad: grad, extra="dtype")


def contiguous(x: Tensor) -> Tensor:
    return x if x._spec.contiguous else _ROW_MAJOR_COPY(x)


def row_major_copy(x: Tensor) -> Tensor:
    return _ROW_MAJOR_COPY(x)


def overwrite(target: Tensor, value: Tensor | Number) -> None:
    """Broadcast and cast `value` into `target`. Overlap, versions and autograd are the caller's."""
    spec = target._spec
    if not isinstance(value, Tensor):
        ops.creation.FILL.run((value, spec.shape, spec.dtype, spec.device), (target,))
        return
    if value._spec.shape != spec.shape:
        value = ops.views.STEPS["broadcast"](spec.shape).forward(value)
    if value._spec.dtype is spec.dtype:
        COPY.run((value,), (target,))
    else:
        CAST.run((value, spec.dtype), (target,))


def copy_in_order(x: Tensor, order: Shape) -> Tensor:
    """Return a copy with its axes laid out in `order`, outside autograd."""
    out = empty(dense_spec(x.shape, x.dtype, x.device, order), x.device._stream())
    overwrite(out, x)
    return out


class _Transfer:
    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor]:
        (source,) = node.inputs
        return (convert(grad, source and source.device, None),)  # type: ignore[arg-type]


def convert(x: Tensor, device: Device | None, dtype: DType | None) -> Tensor:
    """Return `x` on `device` and in `dtype`, where None keeps what it has."""
    if device is not None and device is not x.device:
        moved = host.transfer(x, device)
        if current().grad and (edge := edge_of(x)):
            moved._node = Node(_Transfer(), (x._spec,), (edge,))
        x = moved
    if dtype is None or dtype is x._spec.dtype:
        return x
    check_castable("to", x._spec.dtype, dtype)
    return CAST(x, dtype)


def _only(earlier: Any, given: Any) -> Any:
    if earlier is not None:
        raise TypeError(f"to: expected one device and one dtype, but got {earlier} and {given}.")
    return given


def destination(
    args: Sequence[Any], device: DeviceLike, dtype: DType | None
) -> tuple[Device | None, DType | None]:
    """Return the device and dtype that the arguments of a `to` method name."""
    for arg in args:
        if isinstance(arg, Tensor):
            device, dtype = _only(device, arg.device), _only(dtype, arg.dtype)
        elif isinstance(arg, Device) or (isinstance(arg, str) and arg not in DTYPES):
            device = _only(device, arg)
        elif arg is not None:
            dtype = _only(dtype, arg)
    return (
        None if device is None else _device.device(device),
        None if dtype is None else arguments.dtype("to", dtype, dtype),
    )


def gpu(device: DeviceLike | int) -> Device:
    """Return the device that the argument of a `cuda` method names."""
    if device is None or isinstance(device, int):
        return _device.device(GPU, device)
    if (found := _device.device(device)).type != GPU:
        raise DeviceError(f"cuda: {found} is another kind of device; use .to({str(found)!r}).")
    return found


def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: DeviceLike = None) -> Tensor:
    """Return `x` in another dtype. Without `copy`, that is `x` itself if nothing changes.

    Floats are truncated on the way to an integer. Complex numbers become only complex or bool.
    """
    x = arguments.tensor("astype", x)
    dtype = arguments.dtype("astype", dtype, x.dtype)
    out = arguments.speaking_as("astype", convert, x, *destination((), device, dtype))
    return COPY(x) if copy and out is x else out
