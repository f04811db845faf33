"""The losses that compare scores for each class with the right class."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.nn._losses import Loss, reduced
from tenplug.ops import Tensor, arguments
from tenplug.ops.comparisons import where
from tenplug.ops.gathering import GATHER, int64_indices
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.casting import in_full_range
from tenplug.tensor.rules import integer


def _places(op: str, input: Tensor, target: Tensor, weight: Tensor | None, soft: bool) -> Shape:
    """Return the shape of the losses of (C,) or (N, C, ...): the same without the classes."""
    shape = arguments.tensor(op, input, "the input").shape
    axis = min(len(shape), 2) - 1
    places = (*shape[:axis], *shape[axis + 1 :])
    given = arguments.tensor(op, target, "the target").shape
    if not shape or not shape[axis] or not (soft or given == places):
        raise ShapeError(f"{op}: a target of shape {given} does not fit logits of shape {shape}.")
    if weight is not None and arguments.tensor(op, weight, "the weight").shape != (shape[axis],):
        raise ShapeError(
            f"{op}: a weight of shape {weight.shape} does not fit {shape[axis]} classes."
        )
    return places


def _rows(x: Tensor) -> Tensor:
    """Return (C,) or (N, C, ...) as a matrix with one column for each class."""
    if x.ndim < 3:
        return x if x.ndim == 2 else x[None]
    return ops.views.moveaxis(x, 1, -1).reshape(x.shape[0] * math.prod(x.shape[2:]), x.shape[1])


def _class_weights(op: str, weight: Tensor, target: Tensor, counted: Tensor) -> Tensor:
    index = int64_indices(op, target) * counted
    return ops.gathering.taken(op, weight, index, 0, wrap=False) * counted


@in_full_range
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
    smoothing = arguments.number(op, "label_smoothing", label_smoothing, 0, 1)
    ignore_index = integer(op, "ignore_index", ignore_index)
    floats = arguments.tensor(op, target, "the target").dtype.floating
    soft = floats and target.shape == arguments.tensor(op, input, "the input").shape
    places, logits = _places(op, input, target, weight, soft), _rows(input)
    classes = logits.shape[1]

    def against(probabilities: Tensor | float) -> Tensor:
        scaled = probabilities if weight is None else weight * probabilities
        return -(logits.log_softmax(1) * scaled).sum(1)

    if soft:
        losses = against(_rows(target) * (1 - smoothing) + smoothing / classes)
        return reduced(op, losses.reshape(places), reduction)
    target = target if target.ndim == 1 else target.flatten()
    losses = ops.softmax.CROSS_ENTROPY(logits, target, ignore_index)
    weights = counted = target != ignore_index
    if weight is not None:
        weights = _class_weights(op, weight, target, counted)
        losses = losses * weights
    if smoothing:
        losses = (1 - smoothing) * losses + where(counted, against(smoothing / classes), 0)
    return reduced(
        op, losses.reshape(places) if reduction == "none" else losses, reduction, weights
    )


@in_full_range
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Return `cross_entropy` for an input that already holds log-probabilities."""
    op = "nll_loss"
    places, rows = _places(op, input, target, weight, False), _rows(arguments.floating(op, input))
    index = int64_indices(op, target).flatten()
    weights = counted = index != integer(op, "ignore_index", ignore_index)
    losses = where(counted, -GATHER(rows, (index * counted)[:, None], 1, False, op)[:, 0], 0)
    if weight is not None:
        weights = _class_weights(op, weight, index, counted)
        losses = losses * weights
    return reduced(op, losses.reshape(places), reduction, weights)


@in_full_range
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Return the mean over classes of how far the target's score fails to lead by `margin`.

    With a `p` of 2, each shortfall is squared.
    """
    op = "multi_margin_loss"
    if p not in (1, 2):
        raise ValueError(f"{op}: p must be 1 or 2, not {p!r}.")
    places, rows = _places(op, input, target, weight, False), _rows(arguments.floating(op, input))
    index = int64_indices(op, target).flatten()[:, None]
    gaps = (margin - GATHER(rows, index, 1, False, op) + rows).relu()
    others = index != ops.creation.iota(rows.shape[1], rows.device)
    losses = where(others, gaps.square() if p == 2 else gaps, 0).mean(1)
    if weight is not None:
        losses = losses * ops.gathering.taken(op, weight, index[:, 0], 0)
    return reduced(op, losses.reshape(places), reduction)


class CrossEntropyLoss(Loss):
    """See `functional.cross_entropy`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            weight=weight,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(input, target, **self._options())


class NLLLoss(Loss):
    """See `functional.nll_loss`."""

    def __init__(
        self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(weight=weight, ignore_index=ignore_index, reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return nll_loss(input, target, **self._options())


class MultiMarginLoss(Loss):
    """See `functional.multi_margin_loss`."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
    ) -> None:
        super().__init__(p=p, margin=margin, weight=weight, reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return multi_margin_loss(input, target, **self._options())
