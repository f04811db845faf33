"""Matrix products."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, broadcast, cast_to, common_dtype, common_floating
from tenplug.tensor.tensor import Tensor


def _matmul_rule(a: Type, b: Type) -> Typing:
    dtype = common_dtype(a, b)
    if dtype is bool_:
        raise DTypeError("cannot multiply matrices of bool; cast them first.")
    try:
        batch = broadcast(a.shape[:-2], b.shape[:-2])
    except ShapeError:
        raise ShapeError(
            f"cannot multiply {a.shape} by {b.shape}: the leading axes do not broadcast."
        ) from None
    inputs = [Type((*batch, *each.shape[-2:]), dtype) for each in (a, b)]
    return Typing(inputs, [Type((*batch, a.shape[-2], b.shape[-1]), dtype)])


def _product(a: Tensor, b: Tensor, transposed: bool) -> Tensor:
    """Return `a @ b`, laid out as the input whose gradient it is, which saves `weight.T` a copy."""
    return _MATMUL(b.mT, a.mT).mT if transposed else _MATMUL(a, b)


_MATMUL: Op = Op(
    "matmul",
    _matmul_rule,
    (
        lambda grad, b, transposed: _product(grad, b.mT, transposed[0]),
        lambda grad, a, transposed: _product(a.mT, grad, transposed[1]),
    ),
)


def _rows(x: Tensor) -> Tensor:
    shape = x._spec.shape
    return ops.views.reshape(x, (math.prod(shape[:-1]), shape[-1]))


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """Return `x1 @ x2`. Leading axes broadcast, and a vector stands for one row or column."""
    a, b = arguments.tensor("matmul", x1, "x1").shape, arguments.tensor("matmul", x2, "x2").shape
    if not a or not b:
        raise ShapeError(f"matmul: cannot multiply {a} by {b}: use * for a 0-d tensor.")
    inner = b[-min(len(b), 2)]
    if a[-1] != inner:
        raise ShapeError(
            f"matmul: cannot multiply {a} by {b}: the inner sizes {a[-1]} and {inner} differ."
        )
    if len(b) == 1:
        return _MATMUL(_rows(x1), x2[:, None]).reshape(a[:-1])
    if len(b) == 2 and len(a) != 2:  # One tall product, and a gradient for x2 with no batch to sum.
        return _MATMUL(_rows(x1), x2).reshape(*a[:-1], b[1])
    return _MATMUL(x1[None], x2).squeeze(-2) if len(a) == 1 else _MATMUL(x1, x2)


def _linear_rule(x: Type, weight: Type, bias: Type | None) -> Typing:
    if bias and bias.shape != weight.shape[:1]:
        raise ShapeError(
            f"a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}."
        )
    dtype = common_floating(input=x, weight=weight, bias=bias)
    return Typing(cast_to(dtype, x, weight, bias), [Type((x.shape[0], weight.shape[0]), dtype)])


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return x @ weight.T if bias is None else x @ weight.T + bias


_LINEAR = Op(
    "linear",
    _linear_rule,
    (
        lambda grad, weight: _MATMUL(grad, weight),
        lambda grad, x, transposed: _product(grad.T, x, transposed[1]),
        lambda grad: grad,
    ),
    _linear,
)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`, for (..., in), (out, in) and (out,)."""
    shape = arguments.tensor("linear", input, "the input")._spec.shape
    features = arguments.tensor("linear", weight, "the weight")._spec.shape
    if len(features) != 2 or shape[-1:] != features[1:]:
        raise ShapeError(
            f"linear: an input of shape {shape} does not fit a weight of shape {weight.shape},"
            " which is (out_features, in_features)."
        )
    op = _LINEAR if shape[-1] else _linear  # With no features, the result is the bias.
    if len(shape) == 2:
        return op(input, weight, bias)
    return ops.views.reshape(op(_rows(input), weight, bias), (*shape[:-1], features[0]))
