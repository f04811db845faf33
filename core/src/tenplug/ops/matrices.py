"""Stacks of matrices: the checks that linear algebra shares, and its functions without an op."""

from __future__ import annotations

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import bool_
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.tensor.rules import component, floating, integer
from tenplug.tensor.tensor import Tensor


def checked(op: str, x: object, name: str = "x") -> Tensor:
    """Return `x` if it is a matrix, or a stack of them."""
    x = arguments.tensor(op, x, name)
    if x.ndim < 2:
        raise ShapeError(f"{op}: {name} must have at least 2 axes, not shape {x.shape}.")
    return x


def square(op: str, x: object, name: str = "x") -> Tensor:
    """Return `x` if it is a square matrix, or a stack of them."""
    x = checked(op, x, name)
    if x.shape[-2] != x.shape[-1]:
        raise ShapeError(f"{op}: {name} must be square in its last two axes, not {x.shape}.")
    return x


def real_dtype(dtype: DType) -> DType:
    """Return the dtype of magnitudes, such as norms and singular values."""
    return component(floating(dtype))


def identity(like: Tensor, size: int) -> Tensor:
    """Return one identity matrix, with the dtype and device of `like`."""
    return (ops.creation.diagonals((size, size), like.device) == 0).to(like.dtype)


def identities(like: Tensor) -> Tensor:
    """Return an identity matrix in place of each of a stack."""
    return ops.copies.row_major_copy(identity(like, like.shape[-1]).expand(like.shape))


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """Return the diagonal of each matrix; one above it for a positive `offset`, or below."""
    return ops.manipulation.diagonal(checked("diagonal", x), offset, -2, -1)


def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """Return the sum of the `diagonal` of each matrix, in the dtype that `tp.sum` gives."""
    elements = diagonal(checked("trace", x), offset=integer("trace", "offset", offset))
    return ops.reductions.sum(elements, axis=-1, dtype=dtype)


def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """Return each square matrix to the power `n`. A negative power is one of the inverse."""
    x, n = square("matrix_power", x), integer("matrix_power", "n", n)
    if x.dtype is bool_:
        raise DTypeError("matrix_power: cannot multiply matrices of bool; cast them first.")
    if n in (0, 1):
        return x.clone() if n else identities(x)
    out = base = ops.solving.inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        out = out @ out @ base if bit == "1" else out @ out
    return out
