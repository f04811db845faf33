"""Activation functions as modules."""

from __future__ import annotations

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn._linear import blank
from tenplug.nn._module import Module, shown
from tenplug.nn.init import constant_
from tenplug.ops import Tensor, arguments
from tenplug.ops import composed_activations as composed
from tenplug.plugin import DType


class _InPlace(Module):
    """An activation whose only setting is whether it overwrites its input."""

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = inplace


class ReLU(_InPlace):
    """See `functional.relu`."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.activations.relu(input, self.inplace)


class ReLU6(_InPlace):
    """See `functional.relu6`."""

    def forward(self, input: Tensor) -> Tensor:
        return composed.relu6(input, self.inplace)


class LeakyReLU(Module):
    """See `functional.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Tensor) -> Tensor:
        return composed.leaky_relu(input, self.negative_slope, self.inplace)

    def extra_repr(self) -> str:
        return shown(self, "negative_slope")


class ELU(Module):
    """See `functional.elu`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        return composed.elu(input, self.alpha, self.inplace)

    def extra_repr(self) -> str:
        return shown(self, "alpha")


class CELU(Module):
    """See `functional.celu`."""

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        return composed.celu(input, self.alpha, self.inplace)

    def extra_repr(self) -> str:
        return shown(self, "alpha")


class SELU(_InPlace):
    """See `functional.selu`."""

    def forward(self, input: Tensor) -> Tensor:
        return composed.selu(input, self.inplace)


class SiLU(_InPlace):
    """See `functional.silu`."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.activations.silu(input, self.inplace)


class GELU(Module):
    """See `functional.gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return ops.activations.gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return shown(self, "approximate")


class Mish(_InPlace):
    """See `functional.mish`."""

    def forward(self, input: Tensor) -> Tensor:
        return composed.mish(input, self.inplace)


class GLU(Module):
    """See `functional.glu`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return composed.glu(input, self.dim)

    def extra_repr(self) -> str:
        return shown(self, "dim")


class Sigmoid(Module):
    """See `functional.sigmoid`."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.activations.sigmoid(input)


class LogSigmoid(Module):
    """See `functional.logsigmoid`."""

    def forward(self, input: Tensor) -> Tensor:
        return composed.logsigmoid(input)


class Tanh(Module):
    """See `functional.tanh`."""

    def forward(self, input: Tensor) -> Tensor:
        return ops.trigonometry.tanh(input)


class Softplus(Module):
    """See `functional.softplus`."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        self.beta, self.threshold = beta, threshold

    def forward(self, input: Tensor) -> Tensor:
        return composed.softplus(input, self.beta, self.threshold)

    def extra_repr(self) -> str:
        return shown(self, "beta", "threshold")


class Softsign(Module):
    """See `functional.softsign`."""

    def forward(self, input: Tensor) -> Tensor:
        return composed.softsign(input)


class Hardtanh(Module):
    """See `functional.hardtanh`."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        self.min_val, self.max_val, self.inplace = min_val, max_val, inplace

    def forward(self, input: Tensor) -> Tensor:
        return composed.hardtanh(input, self.min_val, self.max_val, self.inplace)

    def extra_repr(self) -> str:
        return shown(self, "min_val", "max_val")


class Hardsigmoid(_InPlace):
    """See `functional.hardsigmoid`."""

    def forward(self, input: Tensor) -> Tensor:
        return composed.hardsigmoid(input, self.inplace)


class Hardswish(_InPlace):
    """See `functional.hardswish`."""

    def forward(self, input: Tensor) -> Tensor:
        return composed.hardswish(input, self.inplace)


class Threshold(Module):
    """See `functional.threshold`."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        self.threshold, self.value, self.inplace = threshold, value, inplace

    def forward(self, input: Tensor) -> Tensor:
        return composed.threshold(input, self.threshold, self.value, self.inplace)

    def extra_repr(self) -> str:
        return shown(self, "threshold", "value")


class Hardshrink(Module):
    """See `functional.hardshrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return composed.hardshrink(input, self.lambd)

    def extra_repr(self) -> str:
        return shown(self, "lambd")


class Softshrink(Module):
    """See `functional.softshrink`."""

    def __init__(self, lambd: float = 0.5) -> None:
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return composed.softshrink(input, self.lambd)

    def extra_repr(self) -> str:
        return shown(self, "lambd")


class Tanhshrink(Module):
    """See `functional.tanhshrink`."""

    def forward(self, input: Tensor) -> Tensor:
        return composed.tanhshrink(input)


class Softmax(Module):
    """See `functional.softmax`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return ops.softmax.softmax(input, self.dim)

    def extra_repr(self) -> str:
        return shown(self, "dim")


class LogSoftmax(Module):
    """See `functional.log_softmax`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return ops.softmax.log_softmax(input, self.dim)

    def extra_repr(self) -> str:
        return shown(self, "dim")


class Softmin(Module):
    """See `functional.softmin`."""

    def __init__(self, dim: int = -1) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return composed.softmin(input, self.dim)

    def extra_repr(self) -> str:
        return shown(self, "dim")


class PReLU(Module):
    """A leaky ReLU that learns its slope, or one for each channel; see `functional.prelu`."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        shape = arguments.shape("PReLU", (num_parameters,))
        self.num_parameters, self.init = num_parameters, arguments.number("PReLU", "init", init)
        self.weight = blank(shape, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return composed.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return shown(self, "num_parameters")
