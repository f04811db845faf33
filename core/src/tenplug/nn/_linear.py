"""Linear maps and lookup tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn import init
from tenplug.nn._module import Module, shown
from tenplug.nn._parameter import Parameter
from tenplug.ops import Tensor, arguments
from tenplug.ops.matmul import linear
from tenplug.plugin import DType
from tenplug.tensor.rules import integer


class Affine(Module):
    """A layer with a weight of shape (outputs, inputs, ...) and perhaps a bias."""

    def __init__(
        self, shape: Sequence[int], bias: bool, device: DeviceLike, dtype: DType | None
    ) -> None:
        shape = arguments.shape(type(self).__name__, shape)
        self.weight = Parameter(ops.creation.empty(shape, dtype=dtype, device=device))
        self.bias = (
            Parameter(ops.creation.empty(shape[0], dtype=dtype, device=device)) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters evenly within 1 / sqrt(inputs per output) of zero."""
        fan_in = math.prod(self.weight.shape[1:])
        bound = fan_in and 1 / math.sqrt(fan_in)
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)


class Linear(Affine):
    """`input @ weight.T + bias`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        super().__init__((out_features, in_features), bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{shown(self, 'in_features', 'out_features')}, bias={self.bias is not None}"


def _padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= integer("embedding", "padding_idx", padding_idx) < rows:
        raise IndexError(f"embedding: padding_idx {padding_idx} is out of range for {rows} rows.")
    return padding_idx % rows


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """Return the rows of `weight` that `input` numbers. Row `padding_idx` gets no gradient."""
    out = ops.gathering.EMBEDDING(weight, input)
    if padding_idx is None or not out.requires_grad:
        return out
    padding = input == _padding_row(padding_idx, len(weight))
    return ops.comparisons.where(padding[..., None], out.detach(), out)


class Embedding(Module):
    """A table with one vector for each integer below `num_embeddings`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.num_embeddings, self.embedding_dim = shape = arguments.shape(
            "Embedding", (num_embeddings, embedding_dim)
        )
        self.padding_idx = (
            None if padding_idx is None else _padding_row(padding_idx, num_embeddings)
        )
        self.weight = Parameter(ops.creation.empty(shape, dtype=dtype, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the table from the standard normal distribution, with a padding row of zeros."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return embedding(input, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        return shown(self, "num_embeddings", "embedding_dim", "padding_idx")


class Identity(Module):
    """A placeholder that returns its input, and ignores its own arguments."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        return input


class Flatten(Module):
    """Merges a range of axes, by default all but the batch."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return arguments.tensor("Flatten", input, "the input").flatten(self.start_dim, self.end_dim)
