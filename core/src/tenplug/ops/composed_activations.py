"""The activation functions that are formulas in other ops, rather than ops of the contract.

Where a formula branches, the branch not taken is given a harmless argument: an infinity in it
would come back through the gradient as NaN. At a kink, the gradient is PyTorch's.
"""

from __future__ import annotations

from collections.abc import Callable

from tenplug import ops
from tenplug.ops import arguments
from tenplug.ops.comparisons import where
from tenplug.plugin import DType
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import axis_of, floating, statistics_dtype
from tenplug.tensor.tensor import Tensor


def _mapped(
    op: str, input: Tensor, formula: Callable[[Tensor], Tensor], inplace: bool = False
) -> Tensor:
    """Apply a formula, rounding half precision only at its end."""
    dtype = floating(arguments.tensor(op, input, "the input").dtype)
    if dtype.complex or (inplace and dtype is not input.dtype):
        arguments.floating(op, input)
    x = input.to(statistics_dtype(dtype))
    if not inplace:
        return formula(x).to(dtype)
    # The gradient may need the values that are about to be overwritten.
    return ops.autograd.assign(op, input, formula(x.clone() if x.requires_grad else x))


def _clamped(x: Tensor, low: float, high: float) -> Tensor:
    """Unlike `clip`, this passes no gradient on its bounds."""
    return (
        where(x <= low, low, where(x >= high, high, x)) if x.requires_grad else x.clamp(low, high)
    )


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Return `input` limited to a range."""
    low = arguments.number("hardtanh", "min_val", min_val)
    high = arguments.number("hardtanh", "max_val", max_val, low)
    return _mapped("hardtanh", input, lambda x: _clamped(x, low, high), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input` limited to [0, 6]."""
    return _mapped("relu6", input, lambda x: _clamped(x, 0, 6), inplace)


def _hard_gate(x: Tensor) -> Tensor:
    return _clamped(x + 3, 0, 6) / 6


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input / 6 + 1 / 2`, limited to [0, 1]."""
    return _mapped("hardsigmoid", input, _hard_gate, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input * hardsigmoid(input)`."""
    return _mapped("hardswish", input, lambda x: x * _hard_gate(x), inplace)


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Return `input` where it is above `threshold`, and `value` elsewhere."""
    limit = arguments.number("threshold", "threshold", threshold)
    fill = arguments.number("threshold", "value", value)
    return _mapped("threshold", input, lambda x: where(x <= limit, fill, x), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Return `input` where it is positive, and `negative_slope` times it elsewhere."""
    slope = arguments.number("leaky_relu", "negative_slope", negative_slope)
    return _mapped("leaky_relu", input, lambda x: where(x > 0, x, x * slope), inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Return `leaky_relu` with the slopes in `weight`: one, or one for each channel (axis 1)."""
    shape = arguments.floating("prelu", input).shape
    if arguments.floating("prelu", weight, "the weight").shape not in ((), (1,), shape[1:2]):
        raise ShapeError(
            f"prelu: a weight of shape {weight.shape} does not fit the channels of {shape}."
        )
    slopes = weight.reshape(() if weight.size == 1 else (-1, *[1] * (len(shape) - 2)))
    return where(input > 0, input, input * slopes)


def _exponential(x: Tensor, alpha: float, rate: float = 1.0) -> Tensor:
    positive = x > 0
    return where(positive, x, alpha * ops.maths.expm1(where(positive, 0, x) * rate))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    alpha = arguments.number("elu", "alpha", alpha)
    return _mapped("elu", input, lambda x: _exponential(x, alpha), inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    if not arguments.number("celu", "alpha", alpha):
        raise ValueError("celu: alpha must not be zero.")
    return _mapped("celu", input, lambda x: _exponential(x, alpha, 1 / alpha), inplace)


SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
"""They make mean 0 and variance 1 a fixed point of `selu` (Klambauer et al., 2017)."""


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `1.0507 * elu(input, 1.6733)`, which keeps mean 0 and variance 1."""
    return _mapped("selu", input, lambda x: SELU_SCALE * _exponential(x, SELU_ALPHA), inplace)


def log1p_exp(x: Tensor) -> Tensor:
    """Return `log(1 + exp(x))`, without overflow and with every derivative right at zero."""
    positive = x > 0
    return where(positive, x, 0) + ops.maths.log1p(where(positive, -x, x).exp())


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return `log(1 + exp(beta * input)) / beta`, or `input` where the exponent passes a limit."""
    beta = arguments.number("softplus", "beta", beta)
    limit = arguments.number("softplus", "threshold", threshold)

    def formula(x: Tensor) -> Tensor:
        scaled = x * beta
        return where(scaled > limit, x, log1p_exp(scaled) / beta)

    return _mapped("softplus", input, formula)


def logsigmoid(input: Tensor) -> Tensor:
    """Return the logarithm of `sigmoid`, without its underflow."""
    return _mapped("logsigmoid", input, lambda x: -log1p_exp(-x))


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `input * tanh(softplus(input))`."""
    return _mapped("mish", input, lambda x: x * log1p_exp(x).tanh(), inplace)


def softsign(input: Tensor) -> Tensor:
    """Return `input / (1 + abs(input))`."""
    return _mapped("softsign", input, lambda x: x / (1 + x.abs()))


def tanhshrink(input: Tensor) -> Tensor:
    """Return `input - tanh(input)`."""
    return _mapped("tanhshrink", input, lambda x: x - x.tanh())


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Return `input`, with zeros where it is within `lambd` of zero."""
    limit = arguments.number("hardshrink", "lambd", lambd)
    return _mapped("hardshrink", input, lambda x: where(x.abs() <= limit, 0, x))


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Return `input` moved towards zero by `lambd`, but not past it."""
    limit = arguments.number("softshrink", "lambd", lambd, 0)
    return _mapped("softshrink", input, lambda x: x - x.clamp(-limit, limit))


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Return the first half of `input` along `dim`, times the sigmoid of the second."""
    axis = axis_of("glu", dim, arguments.tensor("glu", input, "the input").ndim)
    if input.shape[axis] % 2:
        raise ShapeError(f"glu: axis {axis} of shape {input.shape} cannot be halved.")
    value, gate = input.split([input.shape[axis] // 2] * 2, axis)
    return value * ops.activations.sigmoid(gate)


def softmin(input: Tensor, dim: int = -1, *, dtype: DType | None = None) -> Tensor:
    """Return `softmax(-input)`."""
    negated = -arguments.floating("softmin", input)
    return ops.softmax.softmax(negated, dim, dtype=dtype)


def gumbel_softmax(
    logits: Tensor, tau: float = 1.0, hard: bool = False, *, dim: int = -1
) -> Tensor:
    """Return a relaxed sample of the categories along `dim`, sharper as `tau` falls.

    With `hard` it is one-hot, but has the gradient of the relaxed one.
    """
    op = "gumbel_softmax"
    axis = axis_of(op, dim, arguments.floating(op, logits, "logits").ndim)
    if not arguments.number(op, "tau", tau, 0):
        raise ValueError(f"{op}: tau must not be zero.")

    def formula(x: Tensor) -> Tensor:
        # A draw of exactly zero would give an infinite noise.
        uniform = ops.random.uniform(x.shape, dtype=x.dtype, device=x.device).clamp(min=2.0**-60)
        soft = ((x - (-uniform.log()).log()) / tau).softmax(axis)
        if not hard:
            return soft
        classes = ops.creation.iota(x.shape[axis], x.device)
        chosen = classes.reshape(-1, *[1] * (x.ndim - axis - 1)) == soft.argmax(axis, True)
        return chosen.to(x.dtype) + (soft - soft.detach())

    return _mapped(op, logits, formula)
