"""Tensors that a `Module` trains."""

from __future__ import annotations

from tenplug.ops import Tensor, arguments
from tenplug.tensor.memory import adopt


class Parameter(Tensor):
    """A leaf over the elements of `data`, which a `Module` registers when it is assigned."""

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        adopt(self, arguments.tensor("Parameter", data, "the data"))
        self._node = None
        self.requires_grad = requires_grad
