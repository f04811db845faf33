"""Cholesky, QR, singular value and eigenvalue decompositions."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tenplug import ops
from tenplug.ops import matrices
from tenplug.ops.solving import same_shape_rule, solve
from tenplug.plugin._dtypes import complex64
from tenplug.plugin._spec import Shape
from tenplug.tensor.op import Op
from tenplug.tensor.outputs import Factorization
from tenplug.tensor.rules import Type, Typing, floating, promote
from tenplug.tensor.tensor import Tensor


class QRResult(NamedTuple):
    """A matrix as `Q @ R`."""

    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    """A matrix as `U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class EigResult(NamedTuple):
    """Eigenvalues, and their eigenvectors as the columns of a matrix."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def _factors(x: Type, *shapes: Shape) -> Typing:
    """Type the factors of each matrix. Those that are vectors hold real values."""
    dtype, real = floating(x.dtype), matrices.real_dtype(x.dtype)
    outputs = [Type(x.shape[:-2] + shape, dtype if shape[1:] else real) for shape in shapes]
    return Typing([Type(x.shape, dtype)], outputs)


def _ratio(a: Tensor, b: Tensor) -> Tensor:
    """Return a / b, with 0 / 0 as 0: a tie that the result does not depend on does no harm."""
    return a / ops.comparisons.where((a == 0) & (b == 0), 1, b)


def _rotation(grad: Tensor, vectors: Tensor, values: Tensor) -> Tensor:
    """Return how `grad` turns each pair of orthonormal columns, over the gap of their values."""
    turn = vectors.mT @ grad
    return _ratio(turn - turn.mT, values[..., None, :] - values[..., None])


def _reduced(grad: Tensor, basis: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the gradient by the first `count` orthonormal columns alone, and those columns.

    Further columns are determined only as a subspace, which moves to stay orthogonal.
    """
    if basis.shape[-1] == count:
        return grad, basis
    first, further = basis[..., :count], basis[..., count:]
    return grad[..., :count] - further @ (grad[..., count:].mT @ first), first


def _cholesky_gradient(grad: Tensor, out: Tensor) -> Tensor:
    inner = _mirrored(out.mT @ grad) / 2
    return solve(out.mT, solve(out.mT, inner).mT)


def _mirrored(x: Tensor) -> Tensor:
    """Return the symmetric matrices that have the lower triangles of `x`."""
    return ops.comparisons.where(ops.creation.diagonals(x.shape, x.device) <= 0, x, x.mT)


_CHOLESKY = Op("cholesky", same_shape_rule, _cholesky_gradient)


def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """Return the lower triangular `L` with `L @ conj(L).mT == x`, or with `upper` its `conj(L).mT`.

    Each matrix must be positive definite, or `LinAlgError` is raised. It is taken to be Hermitian:
    only the triangle that is asked for is read, and the gradient is symmetric.
    """
    x = matrices.square("cholesky", x)
    return _CHOLESKY(x.mT).mT if upper else _CHOLESKY(x)


def _qr_rule(x: Type, complete: bool) -> Typing:
    rows, columns = x.shape[-2:]
    inner = rows if complete else min(rows, columns)
    return _factors(x, (rows, inner), (inner, columns))


def _qr_by_q(grad: Tensor, q: Tensor, r: Tensor) -> Tensor:
    count = min(r.shape[-2:])
    grad, q = _reduced(grad, q, count)
    out = solve(r[..., :count, :count], (grad - q @ _mirrored(grad.mT @ q)).mT).mT
    if count == r.shape[-1]:
        return out
    # Q does not depend on the columns past the square part.
    rest = ops.creation.zeros_like(r[..., count:])
    return ops.joining.concat([out, rest], axis=-1)


def _qr_by_r(grad: Tensor, q: Tensor, r: Tensor) -> Tensor:
    # R is Q.mT @ x, so x counts once by itself and once through Q.
    count = min(r.shape[-2:])
    grad, q, r = ops.creation.triu(grad[..., :count, :]), q[..., :count], r[..., :count, :]
    return q @ grad + _qr_by_q(q @ (r @ grad.mT), q, r)


_QR = Factorization(Op("qr", _qr_rule), q=_qr_by_q, r=_qr_by_r)


def qr(x: Tensor, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Return each (M, N) matrix as `Q @ R`: orthonormal columns, and an upper triangle.

    `Q` has `min(M, N)` columns, or M in "complete" mode. The gradient needs the first `min(M, N)`
    columns of `x` to be independent.
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}.")
    q, r = _QR(matrices.checked("qr", x), mode == "complete")
    return QRResult(_basis(q, x), r)


def _basis(factor: Tensor, x: Tensor) -> Tensor:
    """No kernel sees an empty matrix, but its complete factors are still orthonormal."""
    return matrices.identities(factor) if factor.size and not x.size else factor


def _svd_rule(x: Type, complete: bool) -> Typing:
    rows, columns = x.shape[-2:]
    count = min(rows, columns)
    left, right = (rows, columns) if complete else (count, count)
    return _factors(x, (rows, left), (count,), (right, columns))


def _svd_by_s(grad: Tensor, u: Tensor, vh: Tensor) -> Tensor:
    count = grad.shape[-1]
    return (u[..., :count] * grad[..., None, :]) @ vh[..., :count, :]


def _svd_by_u(grad: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    count, row = s.shape[-1], s[..., None, :]
    grad, u = _reduced(grad, u, count)
    out = u @ (_rotation(grad, u, s) * _ratio(row, row + s[..., None]))
    if u.shape[-2] > count:
        out = out + _ratio(grad - u @ (u.mT @ grad), row)
    return out @ vh[..., :count, :]


_SVD = Factorization(
    Op("svd", _svd_rule),
    u=_svd_by_u,
    s=_svd_by_s,
    vh=lambda grad, u, s, vh: _svd_by_u(grad.mT, vh.mT, s, u.mT).mT,
)


def svd(x: Tensor, /, *, full_matrices: bool = True) -> SVDResult:
    """Return each (M, N) matrix as `U @ diag(S) @ Vh`, with the singular values `S` descending.

    `U` and `Vh` are square; without `full_matrices` they have only the `min(M, N)` columns and rows
    that belong to `S`. The gradient through a singular vector needs its value to be distinct.
    """
    u, s, vh = _SVD(matrices.checked("svd", x), bool(full_matrices))
    return SVDResult(_basis(u, x), s, _basis(vh, x))


def _svdvals_gradient(grad: Tensor, x: Tensor) -> Tensor:
    u, _, vh = _SVD(x, False)
    return _svd_by_s(grad, u, vh)


_SVDVALS = Op("svdvals", lambda x: _factors(x, (min(x.shape[-2:]),)), _svdvals_gradient)


def svdvals(x: Tensor, /) -> Tensor:
    """Return the singular values of each matrix, descending."""
    return _SVDVALS(matrices.checked("svdvals", x))


def _eigh_by_values(grad: Tensor, vectors: Tensor) -> Tensor:
    return _svd_by_s(grad, vectors, vectors.mT)


def _eigh_by_vectors(grad: Tensor, values: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ (_rotation(grad, vectors, values) / 2) @ vectors.mT


_EIGH = Factorization(
    Op("eigh", lambda x: _factors(x, x.shape[-1:], x.shape[-2:])),
    values=_eigh_by_values,
    vectors=_eigh_by_vectors,
)
_EIGVALSH = Op(
    "eigvalsh",
    lambda x: _factors(x, x.shape[-1:]),
    lambda grad, x: _eigh_by_values(grad, _EIGH(x)[1]),
)


def eigh(x: Tensor, /) -> EigResult:
    """Return the ascending eigenvalues and orthonormal eigenvectors of each Hermitian matrix.

    Only the lower triangle is read, and the gradient is symmetric. The gradient through an
    eigenvector needs its value to be distinct.
    """
    return EigResult(*_EIGH(matrices.square("eigh", x)))


def eigvalsh(x: Tensor, /) -> Tensor:
    """Return only the eigenvalues of `eigh`."""
    return _EIGVALSH(matrices.square("eigvalsh", x))


def _complex_factors(x: Type, *shapes: Shape) -> Typing:
    dtype = promote(x.dtype, complex64)
    return Typing([Type(x.shape, floating(x.dtype))], [Type(shape, dtype) for shape in shapes])


_EIG = Op("eig", lambda x: _complex_factors(x, x.shape[:-1], x.shape))
_EIGVALS = Op("eigvals", lambda x: _complex_factors(x, x.shape[:-1]))


def eig(x: Tensor, /) -> EigResult:
    """Return the eigenvalues, in no set order, and the unit eigenvectors of each square matrix.

    Both are always complex, and so have no gradient.
    """
    return EigResult(*_EIG.apply(matrices.square("eig", x)))


def eigvals(x: Tensor, /) -> Tensor:
    """Return only the eigenvalues of `eig`."""
    return _EIGVALS(matrices.square("eigvals", x))
