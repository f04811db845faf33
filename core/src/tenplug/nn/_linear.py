"""Linear and bilinear maps."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn import init
from tenplug.nn._module import Module, shown
from tenplug.nn._parameter import Parameter
from tenplug.ops import Tensor, arguments
from tenplug.ops.matmul import linear
from tenplug.plugin import DType
from tenplug.plugin._errors import ShapeError


def blank(shape: Sequence[int], device: DeviceLike, dtype: DType | None) -> Parameter:
    """Return a parameter with no values yet. Only `init` fills it, so that this can be skipped."""
    return Parameter(ops.creation.empty(shape, dtype=dtype, device=device))


class Affine(Module):
    """A layer with a weight and perhaps a bias. The outputs default to the weight's first axis."""

    def __init__(
        self,
        shape: Sequence[int],
        bias: bool,
        device: DeviceLike,
        dtype: DType | None,
        outputs: int | None = None,
    ) -> None:
        shape = arguments.shape(type(self).__name__, shape)
        self.weight = blank(shape, device, dtype)
        length = shape[0] if outputs is None else outputs
        self.bias = blank((length,), device, dtype) if bias else None
        self.reset_parameters()

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draw the parameters evenly within 1 / sqrt(inputs per output) of zero."""
        fan_in = self._fan_in()
        bound = fan_in and 1 / math.sqrt(fan_in)
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)


class Linear(Affine):
    """`input @ weight.T + bias`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.in_features, self.out_features = in_features, out_features
        super().__init__((out_features, in_features), bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{shown(self, 'in_features', 'out_features')}, bias={self.bias is not None}"


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input1 @ weight[k] @ input2 + bias[k]` for each output k, along the last axis."""
    named = {"input1": input1, "input2": input2, "the weight": weight}
    a, b, w = (arguments.floating("bilinear", x, name).shape for name, x in named.items())
    if len(w) != 3 or a[:-1] != b[:-1] or (*a[-1:], *b[-1:]) != w[1:]:
        raise ShapeError(
            f"bilinear: inputs of shapes {a} and {b} do not fit a weight of shape {w}."
        )
    if bias is not None and arguments.floating("bilinear", bias, "the bias").shape != w[:1]:
        raise ShapeError(f"bilinear: a bias of shape {bias.shape} does not fit a weight of {w}.")
    rows = linear(input2, weight.flatten(0, 1)).reshape(*a[:-1], *w[:2])
    out = (rows * input1[..., None, :]).sum(-1)
    return out if bias is None else out + bias


class Bilinear(Affine):
    """See `functional.bilinear`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        super().__init__((out_features, in1_features, in2_features), bias, device, dtype)

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = shown(self, "in1_features", "in2_features", "out_features")
        return f"{sizes}, bias={self.bias is not None}"
