"""What all losses share, and those that compare a prediction with a target element by element."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from tenplug import ops
from tenplug.nn._module import Module, shown
from tenplug.ops import Tensor, arguments
from tenplug.ops.comparisons import where
from tenplug.ops.composed_activations import log1p_exp
from tenplug.plugin._dtypes import float32
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.casting import in_full_range
from tenplug.tensor.rules import statistics_dtype, stretches

REDUCTIONS = ("none", "mean", "sum")


def reduced(op: str, losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """Return the losses, their sum, or their mean: over the sum of `weights`, if there are any."""
    if arguments.choice(op, "reduction", reduction, REDUCTIONS) != "mean":
        return losses if reduction == "none" else losses.sum()
    if weights is None:
        return losses.mean()
    wide = float32 if losses.dtype.itemsize == 2 else None  # A sum of many halves can overflow.
    return (losses.sum(dtype=wide) / weights.sum(dtype=wide)).to(losses.dtype)


def check_alike(op: str, input: Tensor, target: Tensor) -> None:
    """Raise unless the shapes agree: broadcasting a target is usually a slip."""
    shape = arguments.tensor(op, input, "the input").shape
    if arguments.tensor(op, target, "the target").shape != shape:
        raise ShapeError(f"{op}: the input has shape {shape}, but the target {target.shape}.")


def weighted(op: str, losses: Tensor, weight: Tensor | None, name: str = "weight") -> Tensor:
    """Return the losses times a weight that broadcasts to them."""
    if weight is None:
        return losses
    if not stretches(arguments.tensor(op, weight, name).shape, losses.shape):
        raise ShapeError(f"{op}: a {name} of shape {weight.shape} does not fit {losses.shape}.")
    return losses * weight


def _elementwise(
    op: str,
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None,
    formula: Callable[[Tensor], Tensor],
) -> Tensor:
    """Return a function of the error. As in PyTorch, its mean is over the sum of the weights."""
    check_alike(op, input, target)
    losses = weighted(op, formula(input - target), weight)
    return reduced(op, losses, reduction, None if weight is None else weight.expand(losses.shape))


@in_full_range
def mse_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """Return the squared error. The shapes must agree: broadcasting here is usually a slip."""
    return _elementwise("mse_loss", input, target, reduction, weight, Tensor.square)


@in_full_range
def l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """Return the absolute error."""
    return _elementwise("l1_loss", input, target, reduction, weight, Tensor.abs)


def _huber(error: Tensor, delta: float) -> Tensor:
    inner = error.clamp(-delta, delta)
    return inner * (error - 0.5 * inner)


@in_full_range
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Return half the squared error within `delta` of zero, continued by straight lines."""
    op = "huber_loss"
    check_alike(op, input, target)
    if not arguments.number(op, "delta", delta, 0):
        raise ValueError(f"{op}: delta must not be zero.")
    return reduced(op, weighted(op, _huber(input - target, delta), weight), reduction)


@in_full_range
def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """Return `huber_loss` over `beta`, which for a `beta` of zero is `l1_loss`."""
    op = "smooth_l1_loss"
    beta = arguments.number(op, "beta", beta, 0)
    return _elementwise(
        op, input, target, reduction, None, lambda x: _huber(x, beta) / beta if beta else x.abs()
    )


def _bounded_log(p: Tensor, log: Callable[[Tensor], Tensor], near_pole: Tensor) -> Tensor:
    """Return `log(p)`, with PyTorch's limits of -100 for its value and 1e12 for its slope."""
    fixed = p.detach()
    bounded = log(fixed).clamp(min=-100) + (p - fixed) * 1e12
    return where(near_pole, bounded, log(where(near_pole, 0.5, p)))


@in_full_range
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Return the cross-entropy of probabilities with theirs, with each logarithm above -100.

    An input outside [0, 1] gives NaN. `binary_cross_entropy_with_logits` is more precise.
    """
    op = "binary_cross_entropy"
    check_alike(op, input, target)
    p = arguments.floating(op, input).to(statistics_dtype(input.dtype))
    log_yes = _bounded_log(p, ops.maths.log, p < 1e-12)
    log_no = _bounded_log(-p, ops.maths.log1p, 1 - p < 1e-12)
    y = target.to(p.dtype)
    losses = (y - 1) * log_no - y * log_yes
    return reduced(op, weighted(op, losses, weight), reduction).to(input.dtype)


@in_full_range
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return `binary_cross_entropy` of `sigmoid(input)`. `pos_weight` scales the positive term."""
    op = "binary_cross_entropy_with_logits"
    check_alike(op, input, target)
    x = arguments.floating(op, input).to(statistics_dtype(input.dtype))
    y = target.to(x.dtype)
    losses = weighted(op, y * log1p_exp(-x), pos_weight, "pos_weight") + (1 - y) * log1p_exp(x)
    return reduced(op, weighted(op, losses, weight), reduction).to(input.dtype)


@in_full_range
def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return `log(1 + exp(-target * input))`, for targets of 1 and -1."""
    check_alike("soft_margin_loss", input, target)
    return reduced("soft_margin_loss", log1p_exp(-input * target), reduction)


@in_full_range
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Return `binary_cross_entropy_with_logits`, averaged over the labels along the last axis."""
    op = "multilabel_soft_margin_loss"
    each = partial(binary_cross_entropy_with_logits, reduction="none")
    return reduced(op, arguments.speaking_as(op, each, input, target, weight).mean(-1), reduction)


@in_full_range
def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """Return `target * (log(target) - input)`, where `input` holds log-probabilities.

    The Kullback-Leibler divergence is the reduction "batchmean": the sum over the batch size.
    """
    op = "kl_div"
    check_alike(op, input, target)
    if log_target:
        losses = target.exp() * (target - input)
    else:
        absent = target == 0
        losses = target * where(absent, 0, where(absent, 1, target).log() - input)
    if arguments.choice(op, "reduction", reduction, (*REDUCTIONS, "batchmean")) == "batchmean":
        total = ops.reductions.widened(losses).sum()
        return (total / input.shape[0]).to(losses.dtype) if input.ndim else losses
    return reduced(op, losses, reduction)


@in_full_range
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log-likelihood of counts under rates, or under their logarithms.

    `full` adds Stirling's approximation of the term that depends on the counts alone.
    """
    op = "poisson_nll_loss"
    check_alike(op, input, target)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        counts = target.clamp(min=1).to(losses.dtype)
        stirling = counts * counts.log() - counts + 0.5 * (math.tau * counts).log()
        losses = losses + where(target > 1, stirling, 0)
    return reduced(op, losses, reduction)


@in_full_range
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log-likelihood of `target` under means `input` and variances `var`.

    The variances broadcast, or leave out the last axis. Those below `eps` are raised to it, and a
    negative one gives NaN. `full` adds the constant term.
    """
    op = "gaussian_nll_loss"
    check_alike(op, input, target)
    if not isinstance(var, Tensor):
        value = arguments.number(op, "var", var, 0)
        var = ops.creation.full((), value, dtype=input.dtype, device=input.device)
    elif var.shape == input.shape[:-1] and input.ndim:
        var = var[..., None]
    if not stretches(var.shape, input.shape):
        raise ShapeError(f"{op}: variances of shape {var.shape} do not fit {input.shape}.")
    fixed = var.detach()  # Raising a variance does not stop its gradient.
    var = where(fixed < 0, math.nan, fixed.clamp(min=eps)) + (var - fixed)
    losses = 0.5 * (var.log() + (input - target).square() / var)
    return reduced(op, losses + 0.5 * math.log(math.tau) if full else losses, reduction)


class Loss(Module):
    """A loss function with its options, which are attributes. Weights are buffers."""

    _reductions: tuple[str, ...] = REDUCTIONS

    def __init__(self, **options: Any) -> None:
        arguments.choice(type(self).__name__, "reduction", options["reduction"], self._reductions)
        self._names = tuple(options)
        for name, value in options.items():
            if name.endswith("weight"):
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}

    def extra_repr(self) -> str:
        return shown(self, *[name for name in self._names if not name.endswith("weight")])


class MSELoss(Loss):
    """See `functional.mse_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return mse_loss(input, target, **self._options())


class L1Loss(Loss):
    """See `functional.l1_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return l1_loss(input, target, **self._options())


class HuberLoss(Loss):
    """See `functional.huber_loss`."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction, delta=delta)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return huber_loss(input, target, **self._options())


class SmoothL1Loss(Loss):
    """See `functional.smooth_l1_loss`."""

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction, beta=beta)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return smooth_l1_loss(input, target, **self._options())


class BCELoss(Loss):
    """See `functional.binary_cross_entropy`."""

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        super().__init__(weight=weight, reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy(input, target, **self._options())


class BCEWithLogitsLoss(Loss):
    """See `functional.binary_cross_entropy_with_logits`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(weight=weight, reduction=reduction, pos_weight=pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(input, target, **self._options())


class SoftMarginLoss(Loss):
    """See `functional.soft_margin_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return soft_margin_loss(input, target, **self._options())


class MultiLabelSoftMarginLoss(Loss):
    """See `functional.multilabel_soft_margin_loss`."""

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        super().__init__(weight=weight, reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return multilabel_soft_margin_loss(input, target, **self._options())


class KLDivLoss(Loss):
    """See `functional.kl_div`."""

    _reductions = (*REDUCTIONS, "batchmean")

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return kl_div(input, target, **self._options())


class PoissonNLLLoss(Loss):
    """See `functional.poisson_nll_loss`."""

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        *,
        eps: float = 1e-8,
        reduction: str = "mean",
    ) -> None:
        super().__init__(log_input=log_input, full=full, eps=eps, reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return poisson_nll_loss(input, target, **self._options())


class GaussianNLLLoss(Loss):
    """See `functional.gaussian_nll_loss`."""

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(full=full, eps=eps, reduction=reduction)

    def forward(self, input: Tensor, target: Tensor, var: Tensor | float) -> Tensor:
        return gaussian_nll_loss(input, target, var, **self._options())
