"""Loss functions."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.nn._module import Module
from tenplug.ops import Tensor, arguments
from tenplug.plugin._dtypes import float32, int64
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import integer


def _check_reduction(op: str, reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{op}: reduction must be 'none', 'mean' or 'sum', not {reduction!r}.")


def _reduced(losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    if reduction != "mean":
        return losses if reduction == "none" else losses.sum()
    if weights is None:
        return losses.mean()
    wide = float32 if losses.dtype.itemsize == 2 else None  # A sum of many halves can overflow.
    return (losses.sum(dtype=wide) / weights.sum(dtype=wide)).to(losses.dtype)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross-entropy of logits of (C,) or (N, C, ...) with their targets.

    A target is a class's index, or has the shape of `input` and holds probabilities. `weight`
    scales each class, and `label_smoothing` is the share of each target spread over all classes.
    """
    op = "cross_entropy"
    _check_reduction(op, reduction)
    smoothing = arguments.number(op, "label_smoothing", label_smoothing, 0, 1)
    ignore_index = integer(op, "ignore_index", ignore_index)
    shape, given = (
        arguments.tensor(op, input, "the input").shape,
        arguments.tensor(op, target, "the target").shape,
    )
    axis = min(len(shape), 2) - 1
    places = (*shape[:axis], *shape[axis + 1 :])
    soft = target.dtype.floating and given == shape
    if not shape or not shape[axis] or not (soft or given == places):
        raise ShapeError(f"{op}: a target of shape {given} does not fit logits of shape {shape}.")
    classes = shape[axis]
    if weight is not None and arguments.tensor(op, weight, "the weight").shape != (classes,):
        raise ShapeError(f"{op}: a weight of shape {weight.shape} does not fit {classes} classes.")

    def rows(x: Tensor) -> Tensor:
        return (
            x
            if x.ndim == 2
            else ops.views.moveaxis(x, axis, -1).reshape(math.prod(places), classes)
        )

    def against(probabilities: Tensor | float) -> Tensor:
        scaled = probabilities if weight is None else weight * probabilities
        return -(logits.log_softmax(1) * scaled).sum(1)

    logits = rows(input)
    if soft:
        losses = against(rows(target) * (1 - smoothing) + smoothing / classes)
        return _reduced(losses.reshape(places), reduction)
    target = target if target.ndim == 1 else target.flatten()
    losses = ops.softmax.CROSS_ENTROPY(logits, target, ignore_index)
    weights = counted = target != ignore_index
    if weight is not None:
        weights = ops.gathering.taken(op, weight, target.to(int64) * counted, 0) * counted
        losses = losses * weights
    if smoothing:
        losses = (1 - smoothing) * losses + ops.comparisons.where(
            counted, against(smoothing / classes), 0
        )
    return _reduced(losses.reshape(places) if reduction == "none" else losses, reduction, weights)


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """Return the squared error. The shapes must agree: broadcasting here is usually a slip."""
    op = "mse_loss"
    _check_reduction(op, reduction)
    if (
        arguments.tensor(op, input, "the input").shape
        != arguments.tensor(op, target, "the target").shape
    ):
        raise ShapeError(f"{op}: the input has shape {input.shape}, but the target {target.shape}.")
    return _reduced((input - target).square(), reduction)


class CrossEntropyLoss(Module):
    """See `functional.cross_entropy`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        self.register_buffer("weight", weight)
        self.ignore_index, self.reduction, self.label_smoothing = (
            ignore_index,
            reduction,
            label_smoothing,
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )


class MSELoss(Module):
    """See `functional.mse_loss`."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return mse_loss(input, target, reduction=self.reduction)
