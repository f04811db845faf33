"""The array ops that no backend needs: without a kernel, each runs in NumPy on the host."""

from __future__ import annotations

from functools import partial

from tenplug.plugin._schema import Schema, schema

_host = partial(schema, host=True)

_COMPLEX = [
    _host("complex", "a b", "a + b * 1j, from two float32 or float64.", elementwise=True),
    _host("real", "x", "The real part of a complex tensor.", elementwise=True),
    _host("imag", "x", "The imaginary part of a complex tensor.", elementwise=True),
    _host("conj", "x", "The conjugate of a complex tensor.", elementwise=True),
]

# Inputs are stacks of real or complex matrices, in the last two axes. A matrix that an op cannot
# take raises `numpy.linalg.LinAlgError` with the op's name, by the next synchronisation at the
# latest. Eigenvalues of Hermitian matrices, singular values and logarithms are always real.
_LINEAR_ALGEBRA = [
    _host("inv", "x", "The inverse."),
    _host("solve", "a b", "The (..., M, K) for which a @ out = b, with equal leading axes."),
    _host(
        "pinv",
        "x rtol",
        "The pseudo-inverse. `rtol` holds a real number for each matrix, and singular values up to"
        " that share of the largest count as zero.",
    ),
    _host("det", "x", "The determinant."),
    _host(
        "slogdet",
        "x",
        "log(abs(det)) and det / abs(det); -inf and 0 for a singular matrix.",
        outputs="logabsdet sign",
    ),
    _host("cofactors", "x", "The derivative of `det` by each element, singular or not. Real only."),
    _host("cholesky", "x", "The lower triangular L with L @ L^H = x, from the lower triangle."),
    _host(
        "qr",
        "x",
        "Orthonormal columns and an upper triangle with q @ r = x. With `complete`, q is square.",
        attrs="complete",
        outputs="q r",
    ),
    _host(
        "svd",
        "x",
        "u @ diag(s) @ vh = x, with s descending. With `complete`, u and vh are square.",
        attrs="complete",
        outputs="u s vh",
    ),
    _host("svdvals", "x", "The s of `svd`."),
    _host(
        "eigh",
        "x",
        "Ascending eigenvalues, and orthonormal eigenvectors as columns, of the Hermitian matrix"
        " that has the lower triangle of `x`.",
        outputs="values vectors",
    ),
    _host("eigvalsh", "x", "The values of `eigh`."),
    _host(
        "eig",
        "x",
        "Complex eigenvalues in any order, and unit eigenvectors as columns.",
        outputs="values vectors",
    ),
    _host("eigvals", "x", "The values of `eig`."),
]

# `sizes` holds the signal's length along each of `axes`, and the input is cut or padded with zeros
# to fit. `norm` is "backward", "forward" or "ortho": which direction divides by the number of
# samples, or that both divide by its square root.
_transform = partial(_host, attrs="axes sizes norm")
_FOURIER = [
    _transform("fft", "x", "The discrete Fourier transform of a complex tensor."),
    _transform("ifft", "x", "The inverse of `fft`."),
    _transform(
        "rfft", "x", "`fft` of a real tensor: size // 2 + 1 terms along the last of `axes`."
    ),
    _transform("irfft", "x", "The inverse of `rfft`."),
]

HOST_OPS: list[Schema] = [*_COMPLEX, *_LINEAR_ALGEBRA, *_FOURIER]
