"""The activation functions that backends have kernels for."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.ops import arguments
from tenplug.ops.elementwise import numeric, real
from tenplug.tensor.op import Op
from tenplug.tensor.tensor import Tensor

_RELU_BACKWARD = Op(
    "relu_backward", real, None, lambda grad, out: ops.comparisons.where(out <= 0, 0, grad)
)
_RELU = Op(
    "relu",
    numeric,
    lambda grad, out: _RELU_BACKWARD(grad, out),
    lambda x: ops.comparisons.maximum(x, 0),
)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `maximum(input, 0)`."""
    return ops.autograd.update(_RELU, arguments.tensor("relu", input)) if inplace else _RELU(input)


def relu_(input: Tensor) -> Tensor:
    """Apply `relu` in place."""
    return relu(input, inplace=True)


_SIGMOID = Op(
    "sigmoid", real, lambda grad, out: grad * out * (1 - out), lambda x: 1 / (1 + (-x).exp())
)


def sigmoid(input: Tensor) -> Tensor:
    """Return `1 / (1 + exp(-input))`."""
    return _SIGMOID(input)


def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


_SILU_BACKWARD = Op("silu_backward", real, None, _silu_backward)
_SILU = Op("silu", real, lambda grad, x: _SILU_BACKWARD(grad, x), lambda x: x * sigmoid(x))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input * sigmoid(input)`."""
    return ops.autograd.update(_SILU, arguments.tensor("silu", input)) if inplace else _SILU(input)


def _normal_cdf(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * (x * math.sqrt(0.5)).erf()


def _gelu_backward(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (_normal_cdf(x) + x * (-0.5 * x * x).exp() / math.sqrt(math.tau))


_GELU_BACKWARD = Op("gelu_backward", real, None, _gelu_backward)
_GELU = Op("gelu", real, lambda grad, x: _GELU_BACKWARD(grad, x), lambda x: x * _normal_cdf(x))

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


def _tanh_gate(x: Tensor) -> Tensor:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision for negative u.
    return sigmoid(2 * _TANH_SCALE * x * (1 + _TANH_CUBIC * x * x))


def _gelu_tanh_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = _tanh_gate(x)
    return grad * (gate + gate * (1 - gate) * x * (2 * _TANH_SCALE) * (1 + 3 * _TANH_CUBIC * x * x))


_GELU_TANH_BACKWARD = Op("gelu_tanh_backward", real, None, _gelu_tanh_backward)
_GELU_TANH = Op(
    "gelu_tanh", real, lambda grad, x: _GELU_TANH_BACKWARD(grad, x), lambda x: x * _tanh_gate(x)
)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return `input` times the normal distribution function of it, or its "tanh" approximation."""
    arguments.choice("gelu", "approximate", approximate, ("none", "tanh"))
    return _GELU(input) if approximate == "none" else _GELU_TANH(input)
