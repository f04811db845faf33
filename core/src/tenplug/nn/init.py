"""Initial values for parameters. Each function fills its tensor in place and returns it."""

from __future__ import annotations

import math
from collections.abc import Callable

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.plugin._errors import ShapeError

__all__ = [
    "calculate_gain",
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {"linear": 1.0, "conv2d": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2)}


def _filled(tensor: Tensor, draw: Callable[..., Tensor], *args: float) -> Tensor:
    target = arguments.tensor("init", tensor, "what is filled").detach()
    target.copy_(draw(target.shape, *args, dtype=target.dtype, device=target.device))
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    return _filled(tensor, ops.creation.full, val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill with values drawn evenly from [a, b)."""
    return _filled(tensor, ops.random.uniform, a, b)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill with values drawn from a normal distribution."""
    return _filled(tensor, ops.random.normal, mean, std)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor by which weights make up for what an activation takes of the variance."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"calculate_gain: {nonlinearity!r} is not one of {[*_GAINS, 'leaky_relu']}."
        )
    return _GAINS[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    if arguments.tensor("init", tensor, "what is filled").ndim < 2:
        raise ShapeError(f"init: a weight needs 2 axes to have fans, not shape {tensor.shape}.")
    field = math.prod(tensor.shape[2:])
    return {"fan_in": tensor.shape[1] * field or 1, "fan_out": tensor.shape[0] * field or 1}


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(tensor)):
        raise ValueError(f"init: the mode must be 'fan_in' or 'fan_out', not {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def _uniform_with_std(tensor: Tensor, std: float) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill evenly, with the variance of Glorot and Bengio (2010)."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain))


def xavier_normal_(tensor: Tensor, gain: float = 1.0) -> Tensor:
    """Fill normally, with the variance of Glorot and Bengio (2010)."""
    return normal_(tensor, std=_xavier_std(tensor, gain))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill evenly, with the variance of He et al. (2015)."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill normally, with the variance of He et al. (2015)."""
    return normal_(tensor, std=_kaiming_std(tensor, a, mode, nonlinearity))
