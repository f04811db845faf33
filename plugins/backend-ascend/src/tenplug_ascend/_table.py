"""Every op that the backend offers. The core builds the others from these, on the device."""

from __future__ import annotations

from tenplug.plugin import ARRAY_OPS, NN_OPS
from tenplug_ascend import (
    _copies,
    _division,
    _indexing,
    _norms,
    _products,
    _random,
    _reductions,
    _windows,
)
from tenplug_ascend import _elementwise as each
from tenplug_ascend._elementwise import direct, mapping
from tenplug_ascend._recipe import Kernel, preparing

_SAME_NAME = (
    "floor ceil trunc sqrt rsqrt exp expm1 log log1p log2 log10 sin cos asin acos atan sinh cosh"
    " tanh asinh acosh atanh erf atan2 relu sigmoid silu"
)

_KERNELS: dict[str, Kernel] = {
    "fill": _copies.fill,
    "iota": _copies.iota,
    "random_bits": _random.bits,
    "random_uniform": _random.uniform,
    "copy": _copies.copy_kernel,
    "cast": each.cast_kernel,
    "concat": _copies.concat,
    **{name: mapping(direct(name.capitalize())) for name in _SAME_NAME.split()},
    "negative": mapping(each.negative),
    "abs": mapping(each.absolute),
    "round": mapping(each.rounded),
    "add": each.commutative("Add", "Adds", "BitwiseOrTensor", 1),
    "subtract": mapping(direct("Sub", 1)),
    "multiply": each.commutative("Mul", "Muls", "BitwiseAndTensor"),
    "divide": mapping(direct("Div")),
    "floor_divide": mapping(_division.floor_divide),
    "remainder": mapping(_division.remainder),
    "pow": mapping(_division.power),
    "copysign": mapping(each.copysign, rounds_numbers=True),
    "nextafter": mapping(each.nextafter),
    "maximum": mapping(each.extreme("Maximum"), rounds_numbers=True),
    "minimum": mapping(each.extreme("Minimum"), rounds_numbers=True),
    "equal": mapping(each.equality("EqTensor"), rounds_numbers=True),
    "not_equal": mapping(each.equality("NeTensor"), rounds_numbers=True),
    "less": mapping(each.comparison("LtTensor"), rounds_numbers=True),
    "less_equal": mapping(each.comparison("LeTensor"), rounds_numbers=True),
    "bitwise_and": mapping(direct("BitwiseAndTensor")),
    "bitwise_or": mapping(direct("BitwiseOrTensor")),
    "bitwise_xor": mapping(direct("BitwiseXorTensor")),
    "bitwise_left_shift": mapping(_division.left_shift),
    "bitwise_right_shift": mapping(_division.right_shift),
    "where": mapping(direct("SWhere"), rounds_numbers=True),
    "sum": _reductions.total,
    "prod": _reductions.product,
    "max": _reductions.extreme("Amax"),
    "min": _reductions.extreme("Amin"),
    "argmax": _reductions.position("ArgMax"),
    "argmin": _reductions.position("ArgMin"),
    "cumulative_sum": _reductions.cumulative_sum,
    "cumulative_prod": _reductions.cumulative_prod,
    "argsort": _reductions.argsort,
    "gather": _indexing.gather,
    "scatter": _indexing.scatter,
    "scatter_add": _indexing.scatter_add,
    "matmul": _products.matmul,
    "relu_backward": mapping(each.relu_backward, broadcasts=False),
    "silu_backward": mapping(direct("SiluBackward"), broadcasts=False),
    "gelu": mapping(direct("GeluV2", 0)),
    "gelu_backward": mapping(direct("GeluBackwardV2", "none"), broadcasts=False),
    "gelu_tanh": mapping(direct("GeluV2", 1)),
    "gelu_tanh_backward": mapping(direct("GeluBackwardV2", "tanh"), broadcasts=False),
    "softmax": _norms.along_rows("Softmax"),
    "softmax_backward": _norms.along_rows("SoftmaxBackward"),
    "log_softmax": _norms.along_rows("LogSoftmax"),
    "log_softmax_backward": _norms.along_rows("LogSoftmaxBackward"),
    "layer_norm": _norms.layer_norm,
    "layer_norm_backward": _norms.layer_norm_backward,
    "rms_norm": _norms.rms_norm,
    "rms_norm_backward": _norms.rms_norm_backward,
    "batch_norm": _norms.batch_norm,
    "batch_norm_backward": _norms.batch_norm_backward,
    "linear": _products.linear,
    "embedding": _indexing.embedding,
    "embedding_backward": _indexing.embedding_backward,
    "attention": _products.attention,
    "attention_backward": _products.attention_backward,
    "conv2d": _windows.conv2d,
    "conv2d_backward_input": _windows.conv2d_backward_input,
    "conv2d_backward_weight": _windows.conv2d_backward_weight,
    "max_pool2d": _windows.max_pool2d,
    "max_pool2d_backward": _windows.max_pool2d_backward,
    "sum_pool2d": _windows.sum_pool2d,
    "sum_pool2d_backward": _windows.sum_pool2d_backward,
}

ARRAY_KERNELS = {name: preparing(_KERNELS[name]) for name in _KERNELS if name in ARRAY_OPS}
NN_KERNELS = {name: preparing(_KERNELS[name]) for name in _KERNELS if name in NN_OPS}
