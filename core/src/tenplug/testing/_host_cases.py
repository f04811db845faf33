"""The cases of linear algebra and Fourier transforms.

Each is one function of an array namespace, which is tenplug or NumPy. Random matrices are first
made well conditioned, and results are freed of what a backend may choose, such as signs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import tenplug as tp
from tenplug.testing._case import OpCase, Shape

_SQUARE = [(2, 3, 3), (1, 1)]
_ANY = [(2, 4, 3), (2, 5)]
_SIGNALS = [(3, 6), (2, 3, 5)]


def _spread(xp: Any, x: Any) -> Any:
    """Return matrices near diag(1, 2, 3, ...), whose eigenvalues and singular values are apart."""
    steps = np.eye(*x.shape[-2:]) * np.arange(1, x.shape[-1] + 1)
    return x / 32 + xp.asarray(steps, dtype=x.dtype)


def _joined(xp: Any, *parts: Any) -> Any:
    return xp.concat([xp.reshape(part, (-1,)) for part in parts])


def _case(
    name: str,
    function: Callable[..., Any],
    inputs: Sequence[Sequence[Shape]],
    gradient: bool = True,
    about: str = "",
) -> OpCase:
    both = partial(function, tp), partial(function, np)
    return OpCase(name, *both, inputs, (tp.float32, tp.float64), gradient=gradient, about=about)


def _of_matrices(
    name: str,
    shapes: Sequence[Shape],
    parts: Callable[[Any, Any], Sequence[Any]] = lambda xp, result: [result],
    *,
    symmetric: bool = False,
    gradient: bool = True,
    about: str = "",
) -> OpCase:
    def function(xp: Any, x: Any) -> Any:
        x = _spread(xp, x)
        return _joined(xp, *parts(xp, getattr(xp.linalg, name)((x + x.mT) / 2 if symmetric else x)))

    return _case(name, function, [[shape] for shape in shapes], gradient, about)


def _squares(xp: Any, factors: Sequence[Any]) -> list[Any]:
    return [factor * factor for factor in factors]


def _svd_parts(xp: Any, factors: Sequence[Any]) -> list[Any]:
    u, s, vh = factors
    u, vh = u[..., : s.shape[-1]], vh[..., : s.shape[-1], :]
    return [u * u, s, u @ vh]


def _eig_parts(xp: Any, factors: Sequence[Any]) -> list[Any]:
    values, vectors = factors
    return [xp.real(xp.sum(vectors * xp.conj(vectors) * values[..., None, :], axis=-1))]


def _of_signals(name: str, **keywords: Any) -> OpCase:
    def function(xp: Any, x: Any, y: Any) -> Any:
        out = getattr(xp.fft, name)(x * y if name.startswith("r") else x + y * 1j, **keywords)
        return xp.stack([xp.real(out), xp.imag(out)])

    inputs = [[shape, shape] for shape in _SIGNALS]
    return _case(name, function, inputs, gradient=False, about=name.removesuffix("n"))


CASES: list[OpCase] = [
    _of_matrices("inv", _SQUARE),
    _of_matrices("det", _SQUARE, about="det cofactors"),
    *[_of_matrices(name, _ANY) for name in ("pinv", "svdvals")],
    *[_of_matrices(name, _SQUARE, symmetric=True) for name in ("cholesky", "eigvalsh")],
    _of_matrices("slogdet", _SQUARE, lambda xp, result: result),
    _of_matrices("qr", _ANY, _squares),
    _of_matrices("svd", _ANY, _svd_parts),
    _of_matrices("eigh", _SQUARE, _squares, symmetric=True),
    _of_matrices("eig", _SQUARE, _eig_parts, gradient=False),
    _of_matrices("eigvals", _SQUARE, lambda xp, values: [xp.sort(xp.real(values))], gradient=False),
    _case(
        "solve",
        lambda xp, a, b: xp.linalg.solve(_spread(xp, a), b),
        [[(2, 1, 3, 3), (4, 3, 2)], [(2, 3, 3), (3,)]],
    ),
    _of_signals("fftn", s=(4, 3), axes=(0, -1)),
    _of_signals("ifft", axis=0, norm="ortho"),
    _of_signals("rfft", n=7),
    _of_signals("irfftn", axes=(-1, 0), norm="forward"),
]
