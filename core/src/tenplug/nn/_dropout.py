"""Dropout, of single elements or of whole channels."""

from __future__ import annotations

from tenplug import ops
from tenplug.nn._module import Module, shown
from tenplug.nn._spatial import is_batch
from tenplug.ops import Tensor, arguments
from tenplug.ops.composed_activations import SELU_ALPHA, SELU_SCALE
from tenplug.plugin._errors import ShapeError


def _dropout(
    op: str, input: Tensor, p: float, training: bool, inplace: bool, shared: int = 0
) -> Tensor:
    """Drop elements, with one draw for all that differ only in the last `shared` axes."""
    x, p = arguments.tensor(op, input, "the input"), arguments.number(op, "p", p, 0, 1)
    if not training or p == 0:
        return x
    shape = (*arguments.floating(op, x).shape[: x.ndim - shared], *[1] * shared)
    kept = ops.random.uniform(shape, device=x.device) >= p
    out = ops.comparisons.where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0)
    return ops.autograd.assign(op, x, out) if inplace else out


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and scale the others to keep the mean."""
    return _dropout("dropout", input, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Apply `dropout` to whole channels of (N, C, L) or (C, L)."""
    is_batch("dropout1d", input, 1)
    return _dropout("dropout1d", input, p, training, inplace, 1)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Apply `dropout` to whole channels of (N, C, H, W). As in PyTorch, 3 axes are (N, C, L)."""
    if arguments.tensor("dropout2d", input, "the input").ndim < 2:
        raise ShapeError(f"dropout2d: expected an input of (N, C, ...), not {input.shape}.")
    return _dropout("dropout2d", input, p, training, inplace, input.ndim - 2)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Apply `dropout` to whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    is_batch("dropout3d", input, 3)
    return _dropout("dropout3d", input, p, training, inplace, 3)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """In training, set elements to the floor of `selu`, and restore mean 0 and variance 1."""
    op = "alpha_dropout"
    x, p = arguments.floating(op, input), arguments.number(op, "p", p, 0, 1)
    if not training or p == 0:
        return x
    floor = -SELU_ALPHA * SELU_SCALE
    scale = ((1 - p) * (1 + p * floor**2)) ** -0.5 if p < 1 else 0.0
    kept = ops.random.uniform(x.shape, device=x.device) >= p
    out = (ops.comparisons.where(kept, x, floor) - p * floor) * scale
    return ops.autograd.assign(op, x, out) if inplace else out


class _Dropout(Module):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = arguments.number(type(self).__name__, "p", p, 0, 1), inplace

    def extra_repr(self) -> str:
        return shown(self, "p")


class Dropout(_Dropout):
    """See `functional.dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """See `functional.dropout1d`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """See `functional.dropout2d`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_Dropout):
    """See `functional.dropout3d`."""

    def forward(self, input: Tensor) -> Tensor:
        return dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(_Dropout):
    """See `functional.alpha_dropout`."""

    def forward(self, input: Tensor) -> Tensor:
        return alpha_dropout(input, self.p, self.training, self.inplace)
