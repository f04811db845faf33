"""PaddlePaddle, in its dynamic mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

import paddle
from numpy.typing import NDArray
from paddle import _C_ops

from tenplug.plugin import DeviceInfo, DType
from tenplug_frameworks._framework import Convolution, Framework, Native, Reduction, Shape
from tenplug_frameworks._memory import host_bytes

_AS_NAMED = (
    *("isnan", "abs", "floor", "ceil", "round", "expm1", "log", "log1p", "sin", "cos", "tanh"),
    *("add", "subtract", "multiply", "divide", "atan2", "less", "less_equal", "where"),
    *("logical_and", "logical_or", "bitwise_and", "bitwise_or", "bitwise_xor"),
)

_LEAST_EXPONENT = -700
"""Somewhat below this, `exp` stops falling, and never reaches 0."""


def _in_float64(function: Callable[[Native], Native]) -> Callable[[Native], Native]:
    """For a function whose float32 kernel takes short cuts: sqrt(inf) is NaN there."""
    return lambda x: function(x.astype(paddle.float64)).astype(x.dtype)


def _exp(x: Native) -> Native:
    return paddle.where(x < _LEAST_EXPONENT, paddle.exp(x / 2).square(), paddle.exp(x))


def _equal(a: Native, b: Native) -> Native:
    """`paddle.equal` holds for floats that are merely close."""
    return paddle.logical_and(a <= b, b <= a) if a.is_floating_point() else paddle.equal(a, b)


def _pow(a: Native, b: Native) -> Native:
    """The largest float64 overflows even to the power of 1."""
    return paddle.where(_equal(b, paddle.ones_like(b)), a, paddle.pow(a, b))


def _in_int32(move: Callable[..., Native], *operands: Native) -> Native:
    """Move elements with a function that has no kernel for integers of one or two bytes."""
    dtype = operands[0].dtype
    if dtype not in (paddle.int8, paddle.int16):
        return move(*operands)
    return move(*[x.astype(paddle.int32) for x in operands]).astype(dtype)


class Paddle(Framework):
    def __init__(self) -> None:
        self.functions = {
            **{name: getattr(paddle, name) for name in _AS_NAMED},
            "sqrt": _in_float64(paddle.sqrt),
            "exp": _in_float64(_exp),
            "erf": _in_float64(paddle.erf),
            "pow": _pow,
            "equal": _equal,
            "not_equal": lambda a, b: paddle.logical_not(_equal(a, b)),
            "quotient": paddle.floor_divide,
            "modulus": paddle.remainder,
            "left_shift": paddle.bitwise_left_shift,
            "right_shift": paddle.bitwise_right_shift,
        }
        place = paddle.get_device()
        self.on_host = place == "cpu"
        flags = paddle.base.core.globals().keys()
        paddle.set_flags({flag: False for flag in flags if flag.endswith("_allow_tf32")})
        memory = host_bytes() if self.on_host else 0
        self.device = DeviceInfo(f"PaddlePaddle {paddle.__version__} on {place.upper()}", memory)

    def from_host(self, array: NDArray[Any]) -> Native:
        return paddle.to_tensor(array)

    def to_host(self, x: Native) -> NDArray[Any]:
        return x.numpy()  # type: ignore[no-any-return]

    def arange(self, count: int) -> Native:
        return paddle.arange(count, dtype=paddle.int64)

    def cast(self, x: Native, dtype: DType) -> Native:
        return paddle.cast(x, getattr(paddle, dtype.name))

    def bitcast(self, x: Native, dtype: DType) -> Native:
        return paddle.view(x, getattr(paddle, dtype.name))

    def reshape(self, x: Native, shape: Shape) -> Native:
        return paddle.reshape(x, shape)

    def transpose(self, x: Native, order: Shape) -> Native:
        return paddle.transpose(x, order).contiguous()

    def broadcast(self, x: Native, shape: Shape) -> Native:
        if max(shape) >= 2**31:  # It would keep the low 32 bits of the size.
            raise MemoryError(f"Paddle cannot repeat an element {max(shape):,} times.")
        return _in_int32(lambda x: paddle.expand(x, shape).contiguous(), x)

    def rows(self, x: Native, start: int, stop: int) -> Native:
        return x[start:stop].clone()  # As a view, `bitcast` would misplace its start.

    def concat(self, parts: Sequence[Native], axis: int) -> Native:
        return paddle.concat(parts, axis)

    def take(self, x: Native, index: Native, axis: int) -> Native:
        return paddle.gather(x, index, axis)

    def put(self, x: Native, index: Native, values: Native) -> Native:
        return _in_int32(lambda x, values: paddle.scatter(x, index, values), x, values)

    def add_at(self, x: Native, index: Native, values: Native) -> Native:
        return paddle.scatter_nd_add(x, index.reshape((-1, 1)), values)

    def reduce(self, kind: Reduction, x: Native) -> Native:
        return getattr(paddle, kind)(x, axis=1, keepdim=True)

    def scan(self, kind: Literal["sum", "prod"], x: Native) -> Native:
        return getattr(paddle, f"cum{kind}")(x, 1)

    def argsort(self, keys: Native) -> Native:
        return paddle.argsort(keys, stable=True)

    def matmul(self, a: Native, b: Native, transpose_a: bool, transpose_b: bool) -> Native:
        return paddle.matmul(a, b, transpose_a, transpose_b)

    def convolution(self, op: str, geometry: Convolution) -> Callable[..., Native] | None:
        image, weight, _, stride, padding, dilation, groups, _ = geometry
        attrs = (stride, padding, "EXPLICIT", dilation, groups, "NCHW")
        if op == "conv2d":
            return lambda x, w: _C_ops.conv2d(x, w, *attrs)
        # There is one kernel for both gradients, so the factor that is not needed is a blank.
        if op == "conv2d_backward_input":
            return lambda grad, w: _C_ops.conv2d_grad(grad.new_zeros(image), w, grad, *attrs)[0]
        return lambda grad, x: _C_ops.conv2d_grad(x, grad.new_zeros(weight), grad, *attrs)[1]


def start() -> Framework:
    return Paddle()
