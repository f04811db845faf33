"""Lengths of vectors, and distances and angles between them."""

from __future__ import annotations

from tenplug import ops
from tenplug.nn._module import Module, shown
from tenplug.ops import Tensor, arguments
from tenplug.ops.magnitudes import vector_norm
from tenplug.tensor.rules import Axes, axes_of, axis_of, promote, statistics_dtype


def _unit(op: str, x: Tensor, p: float, dim: Axes, eps: float) -> Tensor:
    """Return `x` over its norm, in a dtype that holds `eps`."""
    wide, axes = x.to(statistics_dtype(x.dtype)), axes_of(op, dim, x.ndim)
    norm = vector_norm(wide, arguments.number(op, "p", p), axis=axes, keepdims=True)
    return wide / norm.clamp(min=arguments.number(op, "eps", eps, 0))


def normalize(input: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    """Return `input` over its p-norm along `dim`, or over `eps` if that is larger."""
    return _unit("normalize", arguments.floating("normalize", input), p, dim, eps).to(input.dtype)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors along `dim`. The inputs broadcast."""
    op = "cosine_similarity"
    x1, x2 = arguments.floating(op, x1, "x1"), arguments.floating(op, x2, "x2")
    shape = ops.views.common_shape(op, x1.shape, x2.shape)
    axis = axis_of(op, dim, len(shape))

    def direction(x: Tensor) -> Tensor:
        # Only the vectors' own axis is stretched: the others would repeat the same work.
        sizes = [*[1] * (len(shape) - x.ndim), *x.shape]
        sizes[axis] = shape[axis]
        return _unit(op, x.expand(sizes), 2, axis, eps)

    return (direction(x1) * direction(x2)).sum(axis).to(promote(x1.dtype, x2.dtype))


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """Return the p-norm of `x1 - x2 + eps` along the last axis."""
    op = "pairwise_distance"
    x1, x2 = arguments.floating(op, x1, "x1"), arguments.floating(op, x2, "x2")
    ops.views.common_shape(op, x1.shape, x2.shape)
    difference = x1 - x2 + arguments.number(op, "eps", eps)
    last = axis_of(op, -1, difference.ndim)
    return vector_norm(difference, arguments.number(op, "p", p), axis=last, keepdims=keepdim)


class CosineSimilarity(Module):
    """See `functional.cosine_similarity`."""

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return cosine_similarity(x1, x2, self.dim, self.eps)

    def extra_repr(self) -> str:
        return shown(self, "dim", "eps")


class PairwiseDistance(Module):
    """See `functional.pairwise_distance`."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        self.p, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return pairwise_distance(x1, x2, self.p, self.eps, self.keepdim)

    def extra_repr(self) -> str:
        return shown(self, "p", "eps", "keepdim")
