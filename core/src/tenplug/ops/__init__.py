"""The ops, one file per family: function, shape rule, gradient and decomposition side by side.

Private: users reach them through `tenplug`, `Tensor` and `tenplug.nn.functional`. The families
call each other as `ops.family.function`, so the order in which they load does not matter.
"""

from tenplug.ops import (
    activations,
    arithmetic,
    attention,
    autograd,
    bitwise,
    comparisons,
    conversion,
    convolution,
    copies,
    creation,
    gathering,
    indexing,
    joining,
    maths,
    matmul,
    norms,
    optimizers,
    pooling,
    random,
    reductions,
    softmax,
    sorting,
    views,
    windows,
)
from tenplug.tensor.tensor import Tensor

__all__ = [
    "Tensor",
    "activations",
    "arithmetic",
    "attention",
    "autograd",
    "bitwise",
    "comparisons",
    "conversion",
    "convolution",
    "copies",
    "creation",
    "gathering",
    "indexing",
    "joining",
    "maths",
    "matmul",
    "norms",
    "optimizers",
    "pooling",
    "random",
    "reductions",
    "softmax",
    "sorting",
    "views",
    "windows",
]
