"""TensorFlow, through its raw ops: they cost a third of what `tf.math` does, and guess nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import tensorflow as tf
from numpy.typing import NDArray

from tenplug.plugin import DeviceInfo, DType
from tenplug_frameworks._framework import Convolution, Framework, Native, Reduction, Shape
from tenplug_frameworks._layout import permuted
from tenplug_frameworks._memory import host_bytes

raw = tf.raw_ops

_UNARY = {
    "isnan": "IsNan",
    "round": "Rint",
    **{name: name.title() for name in ("abs", "floor", "ceil", "sqrt", "sin", "cos", "tanh")},
    **{name: name.capitalize() for name in ("exp", "expm1", "log", "log1p")},
}
_BINARY = {
    "add": "AddV2",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "RealDiv",
    "quotient": "FloorDiv",
    "modulus": "TruncateMod",
    "pow": "Pow",
    "maximum": "Maximum",
    "minimum": "Minimum",
    "equal": "Equal",
    "not_equal": "NotEqual",
    "less": "Less",
    "less_equal": "LessEqual",
    "logical_and": "LogicalAnd",
    "logical_or": "LogicalOr",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "left_shift": "LeftShift",
    "right_shift": "RightShift",
}


def _unary(op: Callable[..., Native]) -> Callable[..., Native]:
    return lambda x: op(x=x)


def _binary(op: Callable[..., Native]) -> Callable[..., Native]:
    return lambda a, b: op(x=a, y=b)


def _erf(x: Native) -> Native:
    """In float64 it is NaN for huge `x`. It has reached 1 well before 8."""
    return raw.Erf(x=raw.Maximum(x=raw.Minimum(x=x, y=8), y=-8))


@functools.lru_cache(4096)
def _integers(values: Shape | int, dtype: str = "int64") -> Native:
    """Return sizes or axes as a tensor. Converting them takes longer than most ops do."""
    return tf.constant(values, dtype)


class TensorFlow(Framework):
    subnormals = False  # It has the processor flush them during each op, and no switch for that.
    image_order = (0, 2, 3, 1)
    weight_order = (2, 3, 1, 0)

    def __init__(self) -> None:
        self.functions = {
            **{name: _unary(getattr(raw, op)) for name, op in _UNARY.items()},
            **{name: _binary(getattr(raw, op)) for name, op in _BINARY.items()},
            "erf": _erf,
            "atan2": lambda a, b: raw.Atan2(y=a, x=b),
            "where": lambda condition, a, b: raw.SelectV2(condition=condition, t=a, e=b),
        }
        self.on_host = not tf.config.get_visible_devices("GPU")
        if self.on_host:
            self.device = DeviceInfo(f"TensorFlow {tf.__version__} on CPU", host_bytes())
        else:
            tf.config.experimental.enable_tensor_float_32_execution(False)
            self.device = DeviceInfo(f"TensorFlow {tf.__version__} on GPU")

    def from_host(self, array: NDArray[Any]) -> Native:
        return tf.constant(array)

    def to_host(self, x: Native) -> NDArray[Any]:
        return x.numpy()  # type: ignore[no-any-return]

    def arange(self, count: int) -> Native:
        return raw.Range(start=_integers(0), limit=_integers(count), delta=_integers(1))

    def cast(self, x: Native, dtype: DType) -> Native:
        return raw.Cast(x=x, DstT=tf.as_dtype(dtype.name))

    def bitcast(self, x: Native, dtype: DType) -> Native:
        # The parts of a wider element are an axis of their own.
        if dtype.itemsize > x.dtype.size:
            x = self.reshape(x, (-1, dtype.itemsize // x.dtype.size))
        out = raw.Bitcast(input=x, type=tf.as_dtype(dtype.name))
        return self.reshape(out, (-1,)) if dtype.itemsize < x.dtype.size else out

    def reshape(self, x: Native, shape: Shape) -> Native:
        return raw.Reshape(tensor=x, shape=_integers(shape))

    def transpose(self, x: Native, order: Shape) -> Native:
        return raw.Transpose(x=x, perm=_integers(order))

    def broadcast(self, x: Native, shape: Shape) -> Native:
        return raw.BroadcastTo(input=x, shape=_integers(shape))

    def rows(self, x: Native, start: int, stop: int) -> Native:
        begin, end, step = _integers((start,)), _integers((stop,)), _integers((1,))
        return raw.StridedSlice(input=x, begin=begin, end=end, strides=step)

    def concat(self, parts: Sequence[Native], axis: int) -> Native:
        return raw.ConcatV2(values=parts, axis=_integers(axis, "int32"))

    def take(self, x: Native, index: Native, axis: int) -> Native:
        return raw.GatherV2(params=x, indices=index, axis=_integers(axis))

    def put(self, x: Native, index: Native, values: Native) -> Native:
        column = self.reshape(index, (-1, 1))
        return raw.TensorScatterUpdate(tensor=x, indices=column, updates=values)

    def add_at(self, x: Native, index: Native, values: Native) -> Native:
        return raw.TensorScatterAdd(tensor=x, indices=self.reshape(index, (-1, 1)), updates=values)

    def reduce(self, kind: Reduction, x: Native) -> Native:
        return getattr(raw, kind.capitalize())(input=x, axis=_integers(1, "int32"), keep_dims=True)

    def scan(self, kind: Literal["sum", "prod"], x: Native) -> Native:
        return getattr(raw, f"Cum{kind}")(x=x, axis=_integers(1, "int32"))

    def argsort(self, keys: Native) -> Native:
        # Unlike `tf.argsort`, this promises that the earlier of two equal elements comes first.
        order = raw.TopKV2(input=raw.Invert(x=keys), k=_integers(keys.shape[1], "int32")).indices
        return raw.Cast(x=order, DstT=tf.int64)

    def matmul(self, a: Native, b: Native, transpose_a: bool, transpose_b: bool) -> Native:
        return raw.BatchMatMulV2(x=a, y=b, adj_x=transpose_a, adj_y=transpose_b)

    def convolution(self, op: str, geometry: Convolution) -> Callable[..., Native] | None:
        if geometry.groups > 1 or (op != "conv2d" and geometry.dilation != (1, 1)):
            return None  # Whether the CPU kernels take these depends on the build.
        height, width = geometry.padding
        attrs = {
            "strides": [1, *geometry.stride, 1],
            "dilations": [1, *geometry.dilation, 1],
            "padding": "EXPLICIT",
            "explicit_paddings": [0, 0, height, height, width, width, 0, 0],
        }
        if op == "conv2d":
            return lambda x, weight: raw.Conv2D(input=x, filter=weight, **attrs)
        if op == "conv2d_backward_input":
            sizes = _integers(permuted(geometry.image, self.image_order), "int32")
            return lambda grad, weight: raw.Conv2DBackpropInput(
                input_sizes=sizes, filter=weight, out_backprop=grad, **attrs
            )
        sizes = _integers(permuted(geometry.weight, self.weight_order), "int32")
        return lambda grad, x: raw.Conv2DBackpropFilter(
            input=x, filter_sizes=sizes, out_backprop=grad, **attrs
        )

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError)


def start() -> Framework:
    return TensorFlow()
