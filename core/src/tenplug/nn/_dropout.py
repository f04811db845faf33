"""Dropout."""

from __future__ import annotations

from tenplug import ops
from tenplug.nn._module import Module, shown
from tenplug.ops import Tensor, arguments


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and scale the others to keep the mean."""
    x, p = (
        arguments.tensor("dropout", input, "the input"),
        arguments.number("dropout", "p", p, 0, 1),
    )
    if not training or p == 0:
        return x
    kept = ops.random.uniform(x.shape, device=x.device) >= p
    out = ops.comparisons.where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0)
    return x.copy_(out) if inplace else out


class Dropout(Module):
    """See `functional.dropout`."""

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = arguments.number("Dropout", "p", p, 0, 1), inplace

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)

    def extra_repr(self) -> str:
        return shown(self, "p")
