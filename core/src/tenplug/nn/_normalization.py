"""Layer and batch normalisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn._module import Module, shown
from tenplug.nn._parameter import Parameter
from tenplug.ops import Tensor, arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import float64, int64
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.op import Op
from tenplug.tensor.rules import floating, statistics_dtype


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


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Return `input` with mean 0 and variance 1 in each channel, times `weight`, plus `bias`.

    In training it uses the batch's statistics and moves the running ones towards them by
    `momentum`. Otherwise it uses the running ones.
    """
    op = "batch_norm"
    shape, eps = arguments.tensor(op, input, "the input").shape, arguments.number(op, "eps", eps, 0)
    if len(shape) < 2:
        raise ShapeError(f"{op}: expected an input of (N, C, ...), not {shape}.")
    vectors = {
        "running_mean": running_mean,
        "running_var": running_var,
        "weight": weight,
        "bias": bias,
    }
    for name, vector in vectors.items():
        if vector is not None and arguments.tensor(op, vector, name).shape != shape[1:2]:
            raise ShapeError(
                f"{op}: an input of shape {shape} has {shape[1]} channels, but {name} has"
                f" shape {vector.shape}."
            )
    if not training:
        if running_mean is None or running_var is None:
            raise ValueError(f"{op}: outside training it needs running_mean and running_var.")
        channel = (-1, *[1] * (len(shape) - 2))
        wide = statistics_dtype(input.dtype)
        scale = (running_var.to(wide) + eps).rsqrt()
        scale = scale if weight is None else scale * weight
        out = (input.to(wide) - running_mean.reshape(channel)) * scale.reshape(channel)
        return (out if bias is None else out + bias.reshape(channel)).to(floating(input.dtype))
    count = shape[0] * math.prod(shape[2:])
    if count < 2:
        raise ShapeError(
            f"{op}: training needs more than one value per channel, not shape {shape}."
        )
    outputs: list[Tensor] = ops.norms.BATCH_NORM.apply(input, weight, bias, eps)
    out, mean, variance = outputs
    with no_grad():
        for running, new in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
            if running is not None:
                running.copy_(running.to(new.dtype) * (1 - momentum) + new * momentum)
    return out


class _Normalization(Module):
    """A layer that may scale and shift its result, at first by one and zero."""

    def __init__(
        self,
        shape: Sequence[int],
        weight: bool,
        bias: bool,
        device: DeviceLike,
        dtype: DType | None,
    ) -> None:
        self.weight = (
            Parameter(ops.creation.ones(shape, dtype=dtype, device=device)) if weight else None
        )
        self.bias = (
            Parameter(ops.creation.zeros(shape, dtype=dtype, device=device)) if bias else None
        )


class LayerNorm(_Normalization):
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
        super().__init__(
            self.normalized_shape, elementwise_affine, elementwise_affine and bias, device, dtype
        )

    def forward(self, input: Tensor) -> Tensor:
        return layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return shown(self, "normalized_shape", "eps", "elementwise_affine")


class RMSNorm(_Normalization):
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


class _BatchNorm(_Normalization):
    _ranks: tuple[int, ...]
    _optional = ("num_batches_tracked",)  # Older published checkpoints lack it.

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        shape = arguments.shape(type(self).__name__, num_features)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        super().__init__(shape, affine, affine, device, dtype)
        buffers = {
            "running_mean": ops.creation.zeros(shape, dtype=dtype, device=device),
            "running_var": ops.creation.ones(shape, dtype=dtype, device=device),
            "num_batches_tracked": ops.creation.zeros((), dtype=int64, device=device),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)

    def forward(self, input: Tensor) -> Tensor:
        name = type(self).__name__
        if arguments.tensor(name, input, "the input").ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(
                f"{name}: expected an input with {ranks} axes, not shape {input.shape}."
            )
        tracking = self.training and self.track_running_stats
        from_batch = self.training or self.running_mean is None
        mean, variance = self.running_mean, self.running_var
        if from_batch and not tracking:
            mean = variance = None
        momentum: Any = self.momentum
        if tracking and momentum is None:  # The plain average of all batches so far.
            momentum = 1 / (self.num_batches_tracked + 1).to(self.running_mean.dtype)
        out = batch_norm(
            input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps
        )
        if tracking:
            self.num_batches_tracked.add_(1)
        return out

    def extra_repr(self) -> str:
        return shown(self, "num_features", "eps", "momentum", "affine", "track_running_stats")


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of (N, C) or (N, C, L); see `functional.batch_norm`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalisation of (N, C, H, W); see `functional.batch_norm`."""

    _ranks = (4,)
