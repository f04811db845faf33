"""Drawing from distributions whose parameters are tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.tensor.tensor import Tensor

if TYPE_CHECKING:
    from tenplug.ops.random import Generator
    from tenplug.plugin._spec import Shape

_HALF_STEP = 2.0**-25
"""Half the distance between float32 uniforms. It keeps them off zero without a bias."""


def _uniform(like: Tensor, shape: Shape, generator: Generator | None) -> Tensor:
    return ops.random.uniform(shape, dtype=like.dtype, device=like.device, generator=generator)


def _probabilities(op: str, x: Tensor) -> Tensor:
    if not arguments.tensor(op, x).dtype.floating:
        raise DTypeError(f"{op}: the input must be floating point, not {x.dtype}.")
    return ops.reductions.widened(x.detach())


def _provided(valid: Tensor, complaint: str, choices: Tensor, count: int) -> Tensor:
    """Return `choices` of `count` things. If not `valid`, the device raises, and nothing waits."""
    return ops.gathering.checked(complaint, ops.comparisons.where(valid, choices, -1), count, False)


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Return positions drawn from a vector of weights, or from each row of a matrix of them.

    The weights need not sum to one. If one is negative, infinite or NaN, or too few are positive,
    an IndexError is raised by the next synchronisation.
    """
    op, where = "multinomial", ops.comparisons.where
    weights, count = _probabilities(op, input), arguments.count(op, "num_samples", num_samples, 1)
    if weights.ndim not in (1, 2):
        raise ShapeError(f"{op}: expected a vector or a matrix, not shape {weights.shape}.")
    classes, needed = weights.shape[-1], 1 if replacement else count
    if needed > classes:
        raise ShapeError(f"{op}: cannot draw {needed} different positions out of {classes}.")
    positive, peak = weights > 0, weights.amax(-1, True)
    valid = (weights.amin(-1, True) >= 0) & peak.isfinite() & (positive.sum(-1, True) >= needed)
    weights = weights / peak  # So that their sum neither overflows nor is subnormal.
    if needed == 1:
        ends = weights.cumsum(-1)
        points = _uniform(weights, (*weights.shape[:-1], count), generator) * ends[..., -1:]
        if count == 1:
            choices = (ends <= points).sum(-1, True)
        else:
            choices = ops.sorting.ranks_in(ends, points, right=True)
    else:
        # The first arrivals of a race in which each position takes an exponential time.
        times = -(-_uniform(weights, weights.shape, generator) - _HALF_STEP).log1p()
        choices = where(positive, weights / times, -1).topk(count).indices
    complaint = f"{op}: the weights must be finite and not negative, with {needed} or more above 0"
    return _provided(valid, complaint, choices, classes)


def bernoulli(p: Tensor, generator: Generator | None) -> Tensor:
    """Return int64 ones with the probabilities `p`, and zeros otherwise."""
    p = _probabilities("bernoulli", p)
    drawn = _uniform(p, p.shape, generator) < p
    return _provided((p >= 0) & (p <= 1), "bernoulli: p must be between 0 and 1", drawn, 2)


def exponential(like: Tensor, rate: float, generator: Generator | None) -> Tensor:
    """Return positive waiting times in the shape of `like`."""
    if not arguments.number("exponential_", "lambd", rate, 0):
        raise ValueError("exponential_: lambd must be above 0.")
    unit = _uniform(_probabilities("exponential_", like), like.shape, generator)
    return (-unit).log1p().clamp(max=-_HALF_STEP) / -rate
