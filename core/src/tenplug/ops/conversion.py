"""Tensors as Python values, NumPy arrays and pickles."""

from __future__ import annotations

import operator
import sys
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tenplug.hal._device import Device, DeviceLike
from tenplug.hal._streams import Stream, current_stream
from tenplug.plugin import DType
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.tensor import host
from tenplug.tensor.host import to_numpy
from tenplug.tensor.memory import adopt
from tenplug.tensor.tensor import Tensor

__all__ = ["item", "pickled", "to_array", "to_index", "to_list", "to_numpy"]

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def to_list(x: Tensor) -> Any:
    return host.to_printable(x).tolist()


def item(op: str, x: Tensor) -> Any:
    if x._spec.size != 1:
        raise ShapeError(f"{op}: a tensor of shape {x.shape} is not one value.")
    return host.to_printable(x).item()


def to_index(x: Tensor) -> int:
    if x.shape or not x.dtype.integral:
        raise DTypeError(f"index: a {x.dtype} tensor of shape {x.shape} is not an integer.")
    return operator.index(item("index", x))


def to_array(x: Tensor, dtype: DTypeLike | None, copy: bool | None) -> host.Array:
    if copy is False and not x.device._hal.host_memory:
        raise ValueError(
            f"__array__: a tensor on {x.device} cannot become an array without a copy."
        )
    return np.array(to_numpy(x), dtype=dtype, copy=copy)


def namespace(api_version: str | None) -> ModuleType:
    if api_version not in (None, *_API_VERSIONS):
        raise ValueError(
            f"__array_namespace__: version {api_version!r} of the standard is not supported, only"
            f" {', '.join(_API_VERSIONS)}."
        )
    return sys.modules["tenplug"]


def to_device(x: Tensor, device: DeviceLike, stream: Stream | None) -> Tensor:
    if stream is None:
        return x.to(device=device)
    if not isinstance(stream, Stream):
        raise TypeError(f"to_device: stream must be a tp.hal.Stream, not {stream!r}.")
    stream.wait_stream(current_stream(stream.device))
    with stream:
        return x.to(device=device)


def pickled(x: Tensor) -> tuple[Any, ...]:
    """Return how to rebuild `x`, as a leaf with its own memory."""
    contents = type(x), np.array(host.read(x)), x.dtype, x.device, x.requires_grad, x.grad
    return _unpickled, contents, getattr(x, "__dict__", None)


def _unpickled(
    kind: type[Tensor],
    raw: host.Array,
    dtype: DType,
    device: Device,
    requires_grad: bool,
    grad: Tensor | None,
) -> Tensor:
    x = object.__new__(kind)
    adopt(x, host.upload(raw, dtype, device))
    x._node = None
    x.grad = grad
    return x.requires_grad_(requires_grad)
