"""The losses that ask for a margin between scores, or between distances."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tenplug import ops
from tenplug.nn._distances import cosine_similarity, pairwise_distance
from tenplug.nn._losses import Loss, check_alike, reduced
from tenplug.ops import Tensor, arguments
from tenplug.ops.comparisons import where
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.casting import in_full_range

Distance = Callable[[Tensor, Tensor], Tensor]


def _check_ranks(op: str, **named: Tensor) -> None:
    shapes = {name: arguments.tensor(op, x, name).shape for name, x in named.items()}
    if len(set(map(len, shapes.values()))) > 1:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ShapeError(f"{op}: {listed} differ in their number of axes.")
    ops.views.common_shape(op, *shapes.values())


@in_full_range
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Return by how much `input1` fails to lead by `margin`; `input2` where `target` is -1."""
    op = "margin_ranking_loss"
    _check_ranks(op, input1=input1, input2=input2, target=target)
    return reduced(op, (margin - target * (input1 - input2)).clamp(min=0), reduction)


@in_full_range
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """Return a distance where `target` is 1, and how far it is below `margin` where it is -1."""
    op = "hinge_embedding_loss"
    check_alike(op, input, target)
    apart = where(target != 1, (margin - input).clamp(min=0), 0)
    return reduced(op, apart + where(target != -1, input, 0), reduction)


@in_full_range
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """Return `1 - cosine` where `target` is 1, and the cosine above `margin` where it is -1."""
    op = "cosine_embedding_loss"
    _check_ranks(op, input1=input1, input2=input2)
    cosine = arguments.speaking_as(op, cosine_similarity, input1, input2, -1)
    if arguments.tensor(op, target, "the target").shape not in (cosine.shape, (1,) * cosine.ndim):
        raise ShapeError(f"{op}: a target of shape {target.shape} does not fit {input1.shape}.")
    apart = where(target == -1, (cosine - margin).clamp(min=0), 0)
    return reduced(op, where(target == 1, 1 - cosine, apart), reduction)


@in_full_range
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """Return by how much `negative` fails to be `margin` further from `anchor` than `positive` is.

    With `swap`, its distance from `positive` counts instead where that is less. The default
    distance is `pairwise_distance`.
    """
    op, distance = "triplet_margin_loss", distance_function or pairwise_distance
    _check_ranks(op, anchor=anchor, positive=positive, negative=negative)
    far = distance(anchor, negative)
    far = ops.comparisons.minimum(far, distance(positive, negative)) if swap else far
    gap = arguments.number(op, "margin", margin, 0) + distance(anchor, positive) - far
    return reduced(op, gap.clamp(min=0), reduction)


@in_full_range
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """Return `triplet_margin_with_distance_loss` with the p-norm as the distance."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=partial(pairwise_distance, p=p, eps=eps),
        margin=margin,
        swap=swap,
        reduction=reduction,
    )


class MarginRankingLoss(Loss):
    """See `functional.margin_ranking_loss`."""

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(margin=margin, reduction=reduction)

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return margin_ranking_loss(input1, input2, target, **self._options())


class HingeEmbeddingLoss(Loss):
    """See `functional.hinge_embedding_loss`."""

    def __init__(self, margin: float = 1.0, *, reduction: str = "mean") -> None:
        super().__init__(margin=margin, reduction=reduction)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return hinge_embedding_loss(input, target, **self._options())


class CosineEmbeddingLoss(Loss):
    """See `functional.cosine_embedding_loss`."""

    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(margin=margin, reduction=reduction)

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return cosine_embedding_loss(input1, input2, target, **self._options())


class TripletMarginWithDistanceLoss(Loss):
    """See `functional.triplet_margin_with_distance_loss`."""

    def __init__(
        self,
        *,
        distance_function: Distance | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            distance_function=distance_function, margin=margin, swap=swap, reduction=reduction
        )

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return triplet_margin_with_distance_loss(anchor, positive, negative, **self._options())


class TripletMarginLoss(Loss):
    """See `functional.triplet_margin_loss`."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        *,
        reduction: str = "mean",
    ) -> None:
        super().__init__(margin=margin, p=p, eps=eps, swap=swap, reduction=reduction)

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return triplet_margin_loss(anchor, positive, negative, **self._options())
