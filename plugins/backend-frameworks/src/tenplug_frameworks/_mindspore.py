"""MindSpore, through its operator primitives in PyNative mode."""

from __future__ import annotations

import contextlib
import functools
import io
import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

import mindspore as ms
from mindspore import ops
from mindspore.ops.operations._grad_ops import Conv2DBackpropFilter
from numpy.typing import NDArray

from tenplug.plugin import DeviceInfo, DType
from tenplug_frameworks._framework import FLOAT32, Convolution, Framework, Native, Reduction, Shape
from tenplug_frameworks._memory import host_bytes

_PRIMITIVES = {
    "isnan": "IsNan",
    "round": "Rint",
    "subtract": "Sub",
    "multiply": "Mul",
    "quotient": "RealDiv",  # The divisions that are meant for integers go through float64.
    "modulus": "TruncateMod",  # The other remainders are not exact.
    "where": "Select",
    **{
        name: name.title().replace("_", "")
        for name in (
            *("abs", "floor", "ceil", "sqrt", "add", "atan2"),
            *("equal", "not_equal", "less", "less_equal", "logical_and", "logical_or"),
            *("bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"),
        )
    },
}

_OUT_OF_MEMORY = re.compile("Allocate memory failed|memory isn.t enough|Memory not enough")

_primitive = functools.cache(lambda name, *attrs: getattr(ops, name)(*attrs))


@functools.cache
def _constant(value: int, dtype: Any) -> Native:
    return ms.Tensor([value], dtype)


def _in_float64(function: Callable[..., Native]) -> Callable[..., Native]:
    """For a function whose float32 kernel is a rough approximation: tanh has five digits."""

    def wide(*operands: Native) -> Native:
        return ops.cast(function(*[ops.cast(x, ms.float64) for x in operands]), operands[0].dtype)

    return wide


def _divide(a: Native, b: Native) -> Native:
    """Its division by zero ignores the sign of the zero, and turns NaN into -inf."""
    by_zero = ops.equal(b, _constant(0, b.dtype))
    return ops.select(by_zero, ops.mul(a, ops.reciprocal(b)), _primitive("RealDiv")(a, b))


class MindSpore(Framework):
    subnormals = False  # Some of its threads and kernels flush them.

    def __init__(self) -> None:
        self.functions = {
            **{name: _primitive(own) for name, own in _PRIMITIVES.items()},
            **{name: _in_float64(getattr(ops, name)) for name in ("exp", "log", "tanh")},
            **{name: getattr(ops, name) for name in ("sin", "cos", "erf", "pow")},
            "divide": _divide,
        }
        target = ms.get_current_device().device_target
        self.on_host = target == "CPU"
        memory = host_bytes() if self.on_host else 0
        self.device = DeviceInfo(f"MindSpore {ms.__version__} on {target}", memory)

    def open(self) -> None:
        if self.on_host:
            # Its queue only costs time there, and would raise an op's error from some later op.
            ms.runtime.launch_blocking()
        elif ms.get_current_device().device_target == "GPU":
            ms.device_context.gpu.op_precision.conv_allow_tf32(False)
        else:
            ms.device_context.ascend.op_precision.conv_allow_hf32(False)
        _pass_numpy_check()
        # The first op sets signal handlers, which are put back only if that happens here.
        self.to_host(self.arange(1) + 1)

    def from_host(self, array: NDArray[Any]) -> Native:
        return ms.Tensor(array)

    def to_host(self, x: Native) -> NDArray[Any]:
        return x.asnumpy()  # type: ignore[no-any-return]

    def arange(self, count: int) -> Native:
        return ops.range(0, count, 1, count)

    def cast(self, x: Native, dtype: DType) -> Native:
        # A cast takes ten times as long to start as other ops, and most are from or to bool.
        if dtype.kind == "bool":
            return ops.not_equal(x, _constant(0, x.dtype))
        target = getattr(ms, dtype.name)
        if x.dtype == ms.bool:
            return ops.select(x, _constant(1, target), _constant(0, target))
        return ops.cast(x, target)

    def bitcast(self, x: Native, dtype: DType) -> Native:
        if x.storage_offset() * x.itemsize % dtype.itemsize:  # A slice, which needs a fresh start.
            x = self.take(x, self.arange(x.shape[0]), 0)
        return x.view(getattr(ms, dtype.name))

    def reshape(self, x: Native, shape: Shape) -> Native:
        return ops.reshape(x, shape)

    def transpose(self, x: Native, order: Shape) -> Native:
        return ops.transpose(x, order).contiguous()

    def broadcast(self, x: Native, shape: Shape) -> Native:
        return ops.broadcast_to(x, shape).contiguous()

    def rows(self, x: Native, start: int, stop: int) -> Native:
        return ops.strided_slice(x, (start,), (stop,), (1,))

    def concat(self, parts: Sequence[Native], axis: int) -> Native:
        return ops.cat(parts, axis)

    def take(self, x: Native, index: Native, axis: int) -> Native:
        return ops.gather(x, index, axis)

    def put(self, x: Native, index: Native, values: Native) -> Native:
        return ops.tensor_scatter_update(x, ops.reshape(index, (-1, 1)), values)

    def add_at(self, x: Native, index: Native, values: Native) -> Native:
        return ops.tensor_scatter_add(x, ops.reshape(index, (-1, 1)), values)

    def reduce(self, kind: Reduction, x: Native) -> Native:
        if kind == "sum" and x.dtype == ms.int64:  # ReduceSum would add them in float64.
            return ops.narrow(self.scan("sum", x), 1, x.shape[1] - 1, 1).contiguous()
        return _primitive(f"Reduce{kind.title()}", True)(x, (1,))

    def scan(self, kind: Literal["sum", "prod"], x: Native) -> Native:
        return _primitive(f"Cum{kind.title()}")(x, 1)

    def argsort(self, keys: Native) -> Native:
        return ops.cast(_primitive("Sort")(keys)[1], ms.int64)

    def matmul(self, a: Native, b: Native, transpose_a: bool, transpose_b: bool) -> Native:
        return _primitive("BatchMatMul", transpose_a, transpose_b)(a, b)

    def convolution(self, op: str, geometry: Convolution) -> Callable[..., Native] | None:
        if geometry.dtype is not FLOAT32:
            return None
        height, width = geometry.padding
        pad = (height, height, width, width)
        attrs = {
            "out_channel": geometry.weight[0],
            "kernel_size": geometry.weight[2:],
            "pad_mode": "pad",
            "pad": pad,
            "stride": (1, 1, *geometry.stride),
            "dilation": (1, 1, *geometry.dilation),
            "group": geometry.groups,
        }
        if op == "conv2d":
            return ops.Conv2D(**attrs)  # type: ignore[no-any-return]
        if op == "conv2d_backward_input":
            by_input = ops.Conv2DBackpropInput(**attrs, pad_list=pad)
            return lambda grad, weight: by_input(grad, weight, geometry.image)
        by_weight = Conv2DBackpropFilter(**attrs, pad_list=pad)
        return lambda grad, x: by_weight(grad, x, geometry.weight)

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def _pass_numpy_check() -> None:
    """The first op to be given a tuple looks for NumPy 1, prints a traceback, and may fail."""
    with contextlib.redirect_stderr(io.StringIO()), contextlib.suppress(Exception):
        ops.transpose(ms.Tensor([[1.0]]), (1, 0))


def start() -> Framework:
    return MindSpore()
