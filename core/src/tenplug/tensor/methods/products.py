"""Matrix products as methods."""

# mypy: disable-error-code="misc"

from __future__ import annotations

from typing import TYPE_CHECKING

from tenplug import ops
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.numbers import Number
from tenplug.tensor.rules import stretches

if TYPE_CHECKING:
    from tenplug.tensor.tensor import Tensor


class Products:
    """`matmul`, and its forms for fixed numbers of axes."""

    __slots__ = ()

    def matmul(self: Tensor, other: Tensor) -> Tensor:
        """Return `self @ other`."""
        return ops.matmul.matmul(self, other)

    def dot(self: Tensor, tensor: Tensor) -> Tensor:
        """Return the inner product of two vectors."""
        return _product("dot", self, tensor, (1, 1))

    def mv(self: Tensor, vec: Tensor) -> Tensor:
        """Return this matrix times a vector."""
        return _product("mv", self, vec, (2, 1))

    def mm(self: Tensor, mat2: Tensor) -> Tensor:
        """Return this matrix times another."""
        return _product("mm", self, mat2, (2, 2))

    def bmm(self: Tensor, mat2: Tensor) -> Tensor:
        """Return `tp.bmm(self, mat2)`."""
        return ops.contraction.bmm(self, mat2)

    def outer(self: Tensor, vec2: Tensor) -> Tensor:
        """Return `tp.outer(self, vec2)`."""
        return ops.contraction.outer(self, vec2)

    def addmm(
        self: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
    ) -> Tensor:
        """Return `beta * self + alpha * mat1.mm(mat2)`."""
        return _added("addmm", self, _product("addmm", mat1, mat2, (2, 2)), beta, alpha)

    def baddbmm(
        self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
    ) -> Tensor:
        """Return `beta * self + alpha * batch1.bmm(batch2)`."""
        return _added("baddbmm", self, ops.contraction.bmm(batch1, batch2), beta, alpha)


def _product(op: str, a: Tensor, b: Tensor, ranks: tuple[int, int]) -> Tensor:
    if tuple([ops.arguments.tensor(op, x, "each factor").ndim for x in (a, b)]) != ranks:
        raise ShapeError(
            f"{op}: expected {ranks[0]} and {ranks[1]} axes, not shapes {a.shape} and {b.shape}."
        )
    return ops.arguments.speaking_as(op, ops.matmul.matmul, a, b)


def _added(op: str, x: Tensor, product: Tensor, beta: Number, alpha: Number) -> Tensor:
    if not stretches(x.shape, product.shape):
        raise ShapeError(f"{op}: cannot add shape {x.shape} to a product of {product.shape}.")
    scaled = product if alpha == 1 else product * alpha
    # With a beta of 0, callers pass uninitialised memory, whose NaNs must not spread.
    return scaled.add(x, alpha=beta) if beta else scaled
