"""Methods that copy, move, cast and make tensors."""

# mypy: disable-error-code="misc"

from __future__ import annotations

import builtins
from typing import TYPE_CHECKING, Any

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.plugin import DType, _dtypes
from tenplug.plugin._errors import DeviceError
from tenplug.tensor.numbers import Number
from tenplug.tensor.spelling import (
    Sizes,
    one_or_many,
)

if TYPE_CHECKING:
    from tenplug.tensor.tensor import Tensor


class Copies:
    """Copies in another layout or dtype or on another device, and new tensors of the same kind."""

    __slots__ = ()

    def clone(self: Tensor) -> Tensor:
        """Return a copy, through which gradients flow."""
        return ops.copies.COPY(self)

    def contiguous(self: Tensor) -> Tensor:
        """Return this tensor in row-major order; itself if it already is."""
        return ops.copies.contiguous(self)

    def to(
        self: Tensor,
        *args: DeviceLike | DType | Tensor,
        device: DeviceLike = None,
        dtype: DType | None = None,
        non_blocking: builtins.bool = False,
        copy: builtins.bool = False,
    ) -> Tensor:
        """Return this tensor on a device, in a dtype, or like another; itself if it already is.

        `copy` demands a new tensor. A transfer is always ordered on the current stream, whatever
        `non_blocking` allows.
        """
        if len(args) == 1 and args[0] is self._spec.dtype and not (device or dtype or copy):
            return self
        out = ops.copies.convert(self, *ops.copies.destination(args, device, dtype))
        return out.clone() if copy and out is self else out

    def to_device(self: Tensor, device: DeviceLike, /, *, stream: Any = None) -> Tensor:
        """Return this tensor on a device."""
        return ops.conversion.to_device(self, device, stream)

    def cpu(self: Tensor) -> Tensor:
        """Return this tensor on the CPU."""
        return self.to("cpu")

    def cuda(
        self: Tensor, device: DeviceLike | builtins.int = None, non_blocking: builtins.bool = False
    ) -> Tensor:
        """Return this tensor on an NVIDIA GPU: the current one, or that with the given number."""
        return self.to(ops.copies.gpu(device))

    @property
    def is_cpu(self: Tensor) -> builtins.bool:
        """Whether the elements are in host memory."""
        return self.device._backend.hal.host_memory

    @property
    def is_cuda(self: Tensor) -> builtins.bool:
        """Whether the elements are on an NVIDIA GPU."""
        return self.device.type == ops.copies.GPU

    def pin_memory(self: Tensor) -> Tensor:
        """Return this tensor, which must be in host memory: backends stage their own uploads."""
        if not self.is_cpu:
            raise DeviceError(f"pin_memory: the tensor is on {self.device}, not in host memory.")
        return self

    def type_as(self: Tensor, other: Tensor) -> Tensor:
        """Return this tensor with the dtype and device of `other`."""
        return self.to(ops.arguments.tensor("type_as", other, "other"))

    # New tensors, by default with the dtype and device of this one

    def new_zeros(
        self: Tensor,
        *sizes: Sizes,
        size: Sizes | None = None,
        dtype: DType | None = None,
        device: DeviceLike = None,
        requires_grad: builtins.bool = False,
    ) -> Tensor:
        """Return a tensor of zeros."""
        dtype, device = dtype or self.dtype, device or self.device
        return ops.creation.zeros(
            one_or_many(sizes, size), dtype=dtype, device=device, requires_grad=requires_grad
        )

    def new_ones(
        self: Tensor,
        *sizes: Sizes,
        size: Sizes | None = None,
        dtype: DType | None = None,
        device: DeviceLike = None,
        requires_grad: builtins.bool = False,
    ) -> Tensor:
        """Return a tensor of ones."""
        dtype, device = dtype or self.dtype, device or self.device
        return ops.creation.ones(
            one_or_many(sizes, size), dtype=dtype, device=device, requires_grad=requires_grad
        )

    def new_empty(
        self: Tensor,
        *sizes: Sizes,
        size: Sizes | None = None,
        dtype: DType | None = None,
        device: DeviceLike = None,
        requires_grad: builtins.bool = False,
    ) -> Tensor:
        """Return a tensor whose elements are whatever its memory held."""
        dtype, device = dtype or self.dtype, device or self.device
        return ops.creation.empty(
            one_or_many(sizes, size), dtype=dtype, device=device, requires_grad=requires_grad
        )

    def new_full(
        self: Tensor,
        size: Sizes,
        fill_value: Number,
        *,
        dtype: DType | None = None,
        device: DeviceLike = None,
        requires_grad: builtins.bool = False,
    ) -> Tensor:
        """Return a tensor with `fill_value` everywhere."""
        dtype, device = dtype or self.dtype, device or self.device
        return ops.creation.full(
            size, fill_value, dtype=dtype, device=device, requires_grad=requires_grad
        )

    def new_tensor(
        self: Tensor,
        data: Any,
        *,
        dtype: DType | None = None,
        device: DeviceLike = None,
        requires_grad: builtins.bool = False,
    ) -> Tensor:
        """Return a leaf with a copy of `data`."""
        out = ops.creation.asarray(
            data, dtype=dtype or self.dtype, device=device or self.device, copy=True
        )
        return out.detach().requires_grad_(requires_grad)

    # Casts. Their names hide the built-in types in this class, hence `builtins` above.

    def type(self: Tensor, dtype: DType) -> Tensor:
        """Return this tensor as `dtype`."""
        return self.to(dtype=dtype)

    def half(self: Tensor) -> Tensor:
        """Return this tensor as float16."""
        return self.to(_dtypes.float16)

    def bfloat16(self: Tensor) -> Tensor:
        """Return this tensor as bfloat16."""
        return self.to(_dtypes.bfloat16)

    def float(self: Tensor) -> Tensor:
        """Return this tensor as float32."""
        return self.to(_dtypes.float32)

    def double(self: Tensor) -> Tensor:
        """Return this tensor as float64."""
        return self.to(_dtypes.float64)

    def cfloat(self: Tensor) -> Tensor:
        """Return this tensor as complex64."""
        return self.to(_dtypes.complex64)

    def cdouble(self: Tensor) -> Tensor:
        """Return this tensor as complex128."""
        return self.to(_dtypes.complex128)

    def byte(self: Tensor) -> Tensor:
        """Return this tensor as uint8."""
        return self.to(_dtypes.uint8)

    def char(self: Tensor) -> Tensor:
        """Return this tensor as int8."""
        return self.to(_dtypes.int8)

    def short(self: Tensor) -> Tensor:
        """Return this tensor as int16."""
        return self.to(_dtypes.int16)

    def int(self: Tensor) -> Tensor:
        """Return this tensor as int32."""
        return self.to(_dtypes.int32)

    def long(self: Tensor) -> Tensor:
        """Return this tensor as int64."""
        return self.to(_dtypes.int64)

    def bool(self: Tensor) -> Tensor:
        """Return this tensor as bool."""
        return self.to(_dtypes.bool_)
