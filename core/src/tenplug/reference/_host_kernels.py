"""The host ops in NumPy. One with several outputs returns a sequence."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _complex(a: Array, b: Array) -> Array:
    # `a + b * 1j` would turn an infinite part into NaN.
    out = np.empty(np.broadcast_shapes(a.shape, b.shape), np.complex128)
    out.real, out.imag = a, b
    return out


def _explaining(op: str, function: Callable[..., Any], cause: str) -> Callable[..., Any]:
    def kernel(*args: Any, **attrs: Any) -> Any:
        try:
            return function(*args, **attrs)
        except np.linalg.LinAlgError:
            raise np.linalg.LinAlgError(f"{op}: {_matrix_of(args[0])} {cause}.") from None

    return kernel


def _iterative(op: str, function: Callable[..., Any], lower: bool = False) -> Callable[..., Any]:
    """On values that are not finite, LAPACK's iterations may print, or never end."""
    converging = _explaining(op, function, "did not converge")

    def kernel(x: Array, *args: Any, **attrs: Any) -> Any:
        if not np.isfinite(np.tril(x) if lower else x).all():
            raise np.linalg.LinAlgError(f"{op}: {_matrix_of(x)} holds NaN or infinity.")
        return converging(x, *args, **attrs)

    return kernel


def _matrix_of(x: Array) -> str:
    return f"{'the matrix' if x.ndim == 2 else 'a matrix in the stack'} of shape {x.shape}"


def _cofactors(x: Array) -> Array:
    det = np.asarray(np.linalg.det(x))
    # The determinant may be zero, or out of range, where the cofactors are not.
    hard = ((abs(det) < np.finfo(x.dtype).tiny) | np.isinf(det)) & np.isfinite(x).all((-2, -1))
    easy = np.isfinite(det) & ~hard
    out = np.full(x.shape, np.nan)
    out[easy] = det[easy][:, None, None] * np.linalg.inv(x[easy]).mT
    u, s, vh = np.linalg.svd(x[hard])
    others = np.where(np.eye(x.shape[-1]), 1, s[:, None]).prod(-1)
    out[hard] = np.linalg.det(u @ vh)[:, None, None] * (u * others[:, None]) @ vh
    return out


def _transform(name: str) -> Callable[..., Array]:
    # Looked up late, since NumPy imports its `fft` package on first use.
    return lambda x, axes, sizes, norm: getattr(np.fft, name)(x, sizes, axes, norm)


HOST_KERNELS: dict[str, Callable[..., Any]] = {
    "complex": _complex,
    "real": np.real,
    "imag": np.imag,
    "conj": np.conj,
    "inv": _explaining("inv", np.linalg.inv, "is singular"),
    "solve": _explaining("solve", np.linalg.solve, "is singular"),
    "pinv": _iterative("pinv", np.linalg.pinv),
    "det": np.linalg.det,
    "slogdet": lambda x: np.linalg.slogdet(x)[::-1],
    "cofactors": _cofactors,
    "cholesky": _explaining("cholesky", np.linalg.cholesky, "is not positive definite"),
    "qr": lambda x, complete: np.linalg.qr(x, "complete" if complete else "reduced"),
    "svd": _iterative("svd", lambda x, complete: np.linalg.svd(x, complete)),
    "svdvals": _iterative("svdvals", np.linalg.svdvals),
    "eigh": _iterative("eigh", np.linalg.eigh, lower=True),
    "eigvalsh": _iterative("eigvalsh", np.linalg.eigvalsh, lower=True),
    "eig": _iterative("eig", np.linalg.eig),
    "eigvals": _iterative("eigvals", np.linalg.eigvals),
    "fft": _transform("fftn"),
    "ifft": _transform("ifftn"),
    "rfft": _transform("rfftn"),
    "irfft": _transform("irfftn"),
}
