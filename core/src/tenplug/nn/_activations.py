"""Activation functions as modules."""

from __future__ import annotations

from tenplug import ops
from tenplug.nn._module import Module
from tenplug.ops import Tensor


class ReLU(Module):
    """See `functional.relu`."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.activations.relu(input, self.inplace)


class LeakyReLU(Module):
    """See `functional.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = negative_slope
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.activations.leaky_relu(input, self.negative_slope, self.inplace)


class SiLU(Module):
    """See `functional.silu`."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        return ops.activations.silu(input, self.inplace)


class GELU(Module):
    """See `functional.gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return ops.activations.gelu(input, self.approximate)


class Sigmoid(Module):
    """See `functional.sigmoid`."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.activations.sigmoid(input)


class Tanh(Module):
    """See `functional.tanh`."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.maths.tanh(input)


class Softmax(Module):
    """See `functional.softmax`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return ops.softmax.softmax(input, self.dim)


class LogSoftmax(Module):
    """See `functional.log_softmax`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return ops.softmax.log_softmax(input, self.dim)
