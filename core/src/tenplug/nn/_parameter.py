"""Tensors that a `Module` trains."""

from __future__ import annotations

from typing import Self

from tenplug.ops import Tensor, arguments
from tenplug.tensor.memory import adopt


class Parameter(Tensor):
    """A leaf over the elements of `data`, which a `Module` registers when it is assigned."""

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Self:  # type: ignore[misc]
        parameter = object.__new__(cls)
        adopt(parameter, arguments.tensor("Parameter", data, "the data"))
        parameter._node = None
        return parameter.requires_grad_(requires_grad)
