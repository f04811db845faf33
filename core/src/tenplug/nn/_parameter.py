"""Tensors that become members of a `Module` when they are assigned to it."""

from __future__ import annotations

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.tensor.memory import adopt


def _stand_for(x: Tensor, data: Tensor | None) -> None:
    data = ops.creation.empty(0) if data is None else data
    adopt(x, arguments.tensor(type(x).__name__, data, "the data"))
    x._node = None


class Parameter(Tensor):
    """A leaf over the elements of `data`, which a `Module` trains when it is assigned to it."""

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        _stand_for(self, data)
        self.requires_grad = requires_grad


class Buffer(Tensor):
    """A leaf over the elements of `data`. Assigning it to a `Module` is `register_buffer`."""

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        _stand_for(self, data)
        self.requires_grad = data is not None and data.requires_grad
        self.persistent = persistent
