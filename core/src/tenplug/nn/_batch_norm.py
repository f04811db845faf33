"""Batch and instance normalisation, which can keep running statistics for evaluation."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn._module import shown
from tenplug.nn._normalization import Normalization, check_channels, group_norm, scaled_channels
from tenplug.nn._spatial import along, on_batch
from tenplug.ops import Tensor, arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import int64
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.rules import floating, statistics_dtype


def _by_running(
    op: str,
    x: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> Tensor:
    if mean is None or variance is None:
        raise ValueError(f"{op}: outside training it needs running_mean and running_var.")
    wide = statistics_dtype(x.dtype)
    scale = (variance.to(wide) + eps).rsqrt()
    centred = x.to(wide) - along(mean, 1, x.ndim)
    out = scaled_channels(centred, scale if weight is None else scale * weight, bias)
    return out.to(floating(x.dtype))


@no_grad()
def _follow(running: Tensor | None, new: Tensor, momentum: float | Tensor) -> None:
    if running is not None:
        running.copy_(running.to(new.dtype) * (1 - momentum) + new * momentum)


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
    `momentum`. Otherwise it uses the running ones. Float32 weights leave an input of half
    precision in its dtype.
    """
    op = "batch_norm"
    statistics = {"running_mean": running_mean, "running_var": running_var}
    shape = check_channels(op, input, **statistics, weight=weight, bias=bias)
    eps = arguments.number(op, "eps", eps, 0)
    if not training:
        return _by_running(op, input, running_mean, running_var, weight, bias, eps)
    count = shape[0] * math.prod(shape[2:])
    if count < 2:
        raise ShapeError(
            f"{op}: training needs more than one value per channel, not shape {shape}."
        )
    outputs: list[Tensor] = ops.norms.BATCH_NORM.apply(input, weight, bias, eps)
    out, mean, variance = outputs
    _follow(running_mean, mean, momentum)
    _follow(running_var, variance * (count / (count - 1)), momentum)
    return out


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Return `batch_norm` of each sample of (N, C, ...) alone.

    The running statistics move towards the mean of those of the samples.
    """
    op = "instance_norm"
    statistics = {"running_mean": running_mean, "running_var": running_var}
    shape = check_channels(op, input, **statistics, weight=weight, bias=bias)
    eps = arguments.number(op, "eps", eps, 0)
    if not use_input_stats:
        return _by_running(op, input, running_mean, running_var, weight, bias, eps)
    if math.prod(shape[2:]) < 2:
        raise ShapeError(f"{op}: it needs more than one value per channel, not shape {shape}.")
    out = arguments.speaking_as(op, group_norm, input, shape[1], weight, bias, eps)
    if shape[0] and not (running_mean is running_var is None):
        rows = input.detach().flatten(2).to(statistics_dtype(input.dtype))
        _follow(running_mean, rows.mean((0, 2)), momentum)
        _follow(running_var, rows.var(2).mean(0), momentum)
    return out


class _Tracking(Normalization):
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
        *,
        bias: bool = True,
    ) -> None:
        shape = arguments.shape(type(self).__name__, (num_features,))
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        super().__init__(shape, affine, bias, device, dtype)
        buffers = {
            "running_mean": ops.creation.zeros(shape, dtype=dtype, device=device),
            "running_var": ops.creation.ones(shape, dtype=dtype, device=device),
            "num_batches_tracked": ops.creation.zeros((), dtype=int64, device=device),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.running_mean is not None:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Set the weight to ones and the bias to zeros, and forget the batches seen so far."""
        super().reset_parameters()
        self.reset_running_stats()

    def extra_repr(self) -> str:
        return shown(self, "num_features", "eps", "momentum", "affine", "track_running_stats")


class _BatchNorm(_Tracking):
    _ranks: tuple[int, ...]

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
        momentum: float | Tensor = self.momentum or 0.0
        if tracking and self.momentum is None:  # The plain average of all batches so far.
            momentum = 1 / (self.num_batches_tracked + 1).to(statistics_dtype(mean.dtype))
        out = batch_norm(
            input, mean, variance, self.weight, self.bias, from_batch, momentum, self.eps
        )
        if tracking:
            self.num_batches_tracked.add_(1)
        return out


class BatchNorm1d(_BatchNorm):
    """Batch normalisation of (N, C) or (N, C, L); see `functional.batch_norm`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Batch normalisation of (N, C, H, W); see `functional.batch_norm`."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Batch normalisation of (N, C, D, H, W); see `functional.batch_norm`."""

    _ranks = (5,)


class _InstanceNorm(_Tracking):
    _rank: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        state = self.running_mean, self.running_var, self.weight, self.bias
        settings = self.training or not self.track_running_stats, self.momentum or 0.0, self.eps
        name = type(self).__name__
        return on_batch(name, input, self._rank, lambda x: instance_norm(x, *state, *settings))


class InstanceNorm1d(_InstanceNorm):
    """Instance normalisation of (N, C, L); see `functional.instance_norm`."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Instance normalisation of (N, C, H, W); see `functional.instance_norm`."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Instance normalisation of (N, C, D, H, W); see `functional.instance_norm`."""

    _rank = 3
