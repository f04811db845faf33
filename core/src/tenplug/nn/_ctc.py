"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenplug import ops
from tenplug.nn._losses import REDUCTIONS, Loss, reduced
from tenplug.nn._packing import pieces
from tenplug.ops import Tensor, arguments
from tenplug.ops.comparisons import where
from tenplug.ops.gathering import GATHER, int64_indices
from tenplug.ops.padding import pad
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.casting import in_full_range
from tenplug.tensor.rules import integer, statistics_dtype

_OP = "ctc_loss"

Lengths = Tensor | Sequence[int] | int


def _log_sum(terms: Sequence[Tensor]) -> Tensor:
    """Return the logarithm of a sum from those of its terms, with no gradient where it is -inf."""
    stacked = ops.joining.stack(terms)
    peak = ops.reductions.max(stacked.detach(), 0)
    never = peak == -math.inf
    return peak + where(never, 1, (stacked - where(never, 0, peak)).exp().sum(0)).log()


def _lengths(name: str, given: Lengths, like: Tensor) -> Tensor:
    lengths = int64_indices(_OP, ops.creation.asarray(given, device=like.device)).flatten()
    if lengths.shape != like.shape[1:2]:
        raise ShapeError(f"{_OP}: there are {lengths.size} {name} for a batch of {like.shape[1]}.")
    return lengths[:, None]


def _labels(targets: Tensor, lengths: Tensor, steps: int, blank: int) -> Tensor:
    """Return each sample's targets as a row, with a blank before, between and after them."""
    if targets.ndim == 1:  # A target that is longer than the input has no alignment anyway.
        columns = ops.creation.iota(min(targets.size, steps + 1), targets.device)
        places = where(columns < lengths, lengths.cumsum(0) - lengths + columns, 0)
        targets = ops.gathering.taken(_OP, targets, places, 0, wrap=False)
    elif targets.ndim != 2 or targets.shape[0] != lengths.shape[0]:
        raise ShapeError(
            f"{_OP}: targets of shape {targets.shape} do not fit a batch of {lengths.shape[0]}."
        )
    used = where(ops.creation.iota(targets.shape[1], targets.device) < lengths, targets, blank)
    return pad(pad(used[..., None], (1, 0), value=blank).flatten(1), (0, 1), value=blank)


@in_full_range
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return the negative log-probability of the targets, summed over all their alignments.

    `log_probs` is (T, N, C) or (T, C). `targets` is (N, S) with any padding, or all of them in a
    row. "mean" first divides each loss by its target's length. A target that has no alignment
    gives infinity, or zero with `zero_infinity`, and no gradient.
    """
    arguments.choice(_OP, "reduction", reduction, REDUCTIONS)
    shape = arguments.floating(_OP, log_probs, "log_probs").shape
    if len(shape) not in (2, 3) or not 0 <= integer(_OP, "blank", blank) < shape[-1]:
        raise ShapeError(f"{_OP}: expected (T, N, C) or (T, C) with a class {blank}, not {shape}.")
    x = (log_probs if len(shape) == 3 else log_probs[:, None]).to(statistics_dtype(log_probs.dtype))
    durations = _lengths("input_lengths", input_lengths, x)
    lengths = _lengths("target_lengths", target_lengths, x)
    labels = _labels(int64_indices(_OP, targets), lengths, shape[0], blank)
    emissions = GATHER(x, labels.expand(shape[0], -1, -1), 2, False, _OP)

    def shifted(row: Tensor, by: int) -> Tensor:
        return pad(row, (by, 0), value=-math.inf if row.dtype.floating else -1)[:, :-by]

    # A path may stay, move on, or skip the blank between two labels that differ.
    skips = labels != shifted(labels, 2)
    start = ops.creation.iota(labels.shape[1], x.device) == 0
    history = [where(start, 0.0, -math.inf).to(x.dtype).expand(labels.shape)]
    for emission in pieces(emissions, [1] * shape[0]):
        paths = history[-1]
        ways = [paths, shifted(paths, 1), where(skips, shifted(paths, 2), -math.inf)]
        history.append(_log_sum(ways) + emission[0])
    # Gathering, rather than masking, refuses a length that is out of range.
    last = GATHER(ops.joining.stack(history), durations.expand(1, *labels.shape), 0, False, _OP)[0]
    end = 2 * (lengths.clamp(max=shape[0] + 1) if targets.ndim == 1 else lengths)
    endings = [GATHER(each, end, 1, False, _OP) for each in (last, shifted(last, 1))]
    losses = -_log_sum(endings)
    losses = where(losses == math.inf, 0, losses) if zero_infinity else losses
    losses = losses / lengths.clamp(min=1) if reduction == "mean" else losses
    return reduced(_OP, losses.reshape(shape[1:-1]), reduction).to(log_probs.dtype)


class CTCLoss(Loss):
    """See `functional.ctc_loss`."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(blank=blank, reduction=reduction, zero_infinity=zero_infinity)

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths
    ) -> Tensor:
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, **self._options())
