"""The normalisations that treat each sample alone, and keep no statistics."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn import init
from tenplug.nn._linear import blank
from tenplug.nn._module import Module, shown
from tenplug.nn._spatial import along
from tenplug.ops import Tensor, arguments
from tenplug.ops.windows import Windows
from tenplug.plugin import DType
from tenplug.plugin._dtypes import float64
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.op import Op
from tenplug.tensor.rules import integer, statistics_dtype


def _over_last_axes(
    norm: Op, x: Tensor, normalized_shape: int | Sequence[int], eps: float, **affine: Tensor | None
) -> Tensor:
    """Apply an op that normalises one axis to several."""
    op = norm.name
    shape, last = arguments.tensor(op, x, "the input").shape, arguments.shape(op, normalized_shape)
    if not last or shape[-len(last) :] != last:
        raise ShapeError(f"{op}: an input of shape {shape} does not end in {last}.")
    eps = arguments.number(op, "eps", eps, 0)
    if len(last) == 1:
        return norm(x, *affine.values(), eps)
    for name, given in affine.items():
        if given is not None and arguments.tensor(op, given, name).shape != last:
            raise ShapeError(f"{op}: the {name} has shape {given.shape}, not {last}.")
    vectors = [None if given is None else given.flatten() for given in affine.values()]
    return norm(x.flatten(-len(last)), *vectors, eps).reshape(shape)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Return `input` with mean 0 and variance 1 over its last axes, times `weight`, plus `bias`."""
    return _over_last_axes(
        ops.norms.LAYER_NORM, input, normalized_shape, eps, weight=weight, bias=bias
    )


def rms_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Return `input` over the root of the mean square of its last axes, times `weight`.

    `eps` is added to the mean square. It defaults to the machine epsilon of float64 for float64,
    and of float32 for the other dtypes.
    """
    if eps is None:
        wide = statistics_dtype(arguments.tensor("rms_norm", input, "the input").dtype)
        eps = 2.0**-52 if wide is float64 else 2.0**-23
    return _over_last_axes(ops.norms.RMS_NORM, input, normalized_shape, eps, weight=weight)


def check_channels(op: str, input: Tensor, **vectors: Tensor | None) -> Shape:
    """Return the shape of an input of (N, C, ...), if each vector has a value per channel."""
    shape = arguments.tensor(op, input, "the input").shape
    if len(shape) < 2:
        raise ShapeError(f"{op}: expected an input of (N, C, ...), not {shape}.")
    for name, vector in vectors.items():
        if vector is not None and arguments.tensor(op, vector, name).shape != shape[1:2]:
            raise ShapeError(
                f"{op}: an input of shape {shape} has {shape[1]} channels, but {name} has"
                f" shape {vector.shape}."
            )
    return shape


def scaled_channels(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """Return (N, C, ...) with each channel times its weight, plus its bias."""
    x = x if weight is None else x * along(weight, 1, x.ndim)
    return x if bias is None else x + along(bias, 1, x.ndim)


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Return (N, C, ...) with mean 0 and variance 1 in each sample's groups of channels.

    Each channel is then multiplied by its `weight`, and given its `bias`.
    """
    op = "group_norm"
    shape = check_channels(op, input, weight=weight, bias=bias)
    if integer(op, "num_groups", num_groups) < 1 or shape[1] % num_groups:
        raise ShapeError(f"{op}: {num_groups} groups do not divide the channels of {shape}.")
    wide = arguments.floating(op, input).to(statistics_dtype(input.dtype))
    rows = wide.reshape(shape[0], num_groups, math.prod(shape[1:]) // num_groups)
    unit = ops.norms.LAYER_NORM(rows, None, None, arguments.number(op, "eps", eps, 0))
    return scaled_channels(unit.reshape(shape), weight, bias).to(input.dtype)


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """Return (N, C, ...) over `(k + alpha * mean square of size neighbouring channels) ** beta`."""
    op = "local_response_norm"
    shape, size = check_channels(op, input), arguments.count(op, "size", size, 1)
    wide = arguments.floating(op, input).to(statistics_dtype(input.dtype))
    squares = wide.square().reshape(shape[0], 1, shape[1], math.prod(shape[2:]))
    windows = Windows((size, 1), (1, 1), (size // 2, 0))
    means = ops.pooling.mean_pool(op, squares, windows, False)[:, 0, : shape[1]].reshape(shape)
    return (wide / (k + alpha * means) ** beta).to(input.dtype)


class Normalization(Module):
    """A layer that may scale and shift its result, at first by one and zero."""

    def __init__(
        self,
        shape: Sequence[int],
        weight: bool,
        bias: bool,
        device: DeviceLike,
        dtype: DType | None,
    ) -> None:
        self.weight = blank(shape, device, dtype) if weight else None
        self.bias = blank(shape, device, dtype) if weight and bias else None
        Normalization.reset_parameters(self)  # A subclass's own members may not exist yet.

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(Normalization):
    """See `functional.layer_norm`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = arguments.shape("LayerNorm", normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return shown(self, "normalized_shape", "eps", "elementwise_affine")


class RMSNorm(Normalization):
    """See `functional.rms_norm`."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.normalized_shape = arguments.shape("RMSNorm", normalized_shape)
        self.eps, self.elementwise_affine = eps, elementwise_affine
        super().__init__(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return shown(self, "normalized_shape", "eps", "elementwise_affine")


class GroupNorm(Normalization):
    """See `functional.group_norm`."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_groups, self.num_channels = arguments.shape(
            "GroupNorm", (num_groups, num_channels)
        )
        if not num_groups or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_groups} groups do not divide {num_channels} channels."
            )
        self.eps, self.affine = eps, affine
        super().__init__((num_channels,), affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return shown(self, "num_groups", "num_channels", "eps", "affine")


class LocalResponseNorm(Module):
    """See `functional.local_response_norm`."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: Tensor) -> Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return shown(self, "size", "alpha", "beta", "k")
