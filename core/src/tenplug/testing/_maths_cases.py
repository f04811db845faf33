"""The cases of the elementwise ops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tenplug as tp
from tenplug.plugin import DType
from tenplug.testing._case import (
    BITS,
    COMPLEX,
    EVERY,
    FLOATS,
    INTEGERS,
    NUMBERS,
    ORDERED,
    SHAPES,
    Arg,
    Array,
    Case,
    both,
)

erf = np.vectorize(math.erf, otypes=[float])

_PAIRS = [(shape, shape) for shape in SHAPES] + [((4, 1, 5), (3, 1)), ((), (33,)), ((6, 19), (19,))]
_INEXACT = (*COMPLEX, *FLOATS)
_ALGEBRAIC = (*COMPLEX, *NUMBERS)


def unary(
    name: str,
    function: Callable[..., Any],
    expected: Callable[..., Any],
    dtypes: Sequence[DType] = FLOATS,
    low: float | None = None,
    special: bool = True,
) -> Case:
    inputs = [[Arg(shape, low)] for shape in SHAPES]
    return Case(name, function, expected, inputs, dtypes, pointwise=True, special=special)


def _as_numpy(name: str, dtypes: Sequence[DType] = FLOATS, low: float | None = None) -> Case:
    return unary(name, getattr(tp, name), getattr(np, name), dtypes, low)


def _binary(
    name: str, dtypes: Sequence[DType], low: float | None = None, high: float = 3, **options: Any
) -> Case:
    inputs = [[Arg(a), Arg(b, low, high)] for a, b in _PAIRS]
    options = {"pointwise": True, "special": True, **options}
    return Case(name, getattr(tp, name), getattr(np, name), inputs, dtypes, **options)


def _within(name: str, low: float, high: float) -> Case:
    inputs = [[Arg(shape, low, high)] for shape in SHAPES]
    return _as_numpy(name, _INEXACT)._replace(inputs=inputs)


def _steps(a: Any, b: Any) -> Any:
    """Errors are measured against the value, which would hide a step that was not taken."""
    return (tp if isinstance(a, tp.Tensor) else np).nextafter(a, b) - a


def _expected_steps(a: Array, b: Array) -> Array:
    return np.asarray(_steps(a.astype(np.float32), b.astype(np.float32)) * 2**24, float)


def _magnified(
    name: str, expected: Callable[..., Any], low: float, high: float, gain: float
) -> Case:
    """Errors are measured against at least 1, so a tiny result must be scaled up to be checked."""
    function, inputs = getattr(tp, name), [[Arg((3, 67), low, high)]]
    return Case(
        f"{name} with tiny results",
        lambda x: function(x) * gain,
        lambda x: expected(x) * gain,
        inputs,
        [tp.float32, tp.float64],
        pointwise=True,
        gradient=False,
    )


_NEAR_ZERO: dict[str, Callable[..., Any]] = {
    "expm1": np.expm1,
    "log1p": np.log1p,
    "sin": np.sin,
    "tanh": np.tanh,
    "erf": erf,
    **{name: getattr(np, name) for name in ("tan", "asin", "atan", "sinh", "asinh", "atanh")},
}

CASES = [
    *(_magnified(name, expected, -1e-6, 1e-6, 2.0**30) for name, expected in _NEAR_ZERO.items()),
    _magnified("exp", np.exp, -80, -30, 2.0**120),
    _magnified("log", np.log, 0.999, 1.001, 2.0**20),
    *(_as_numpy(name) for name in ("floor", "ceil", "trunc", "signbit")),
    *(_as_numpy(name, _INEXACT) for name in ("round", "isnan", "isinf", "isfinite")),
    *(_as_numpy(name, _INEXACT) for name in ("exp", "expm1", "sin", "cos", "atan")),
    *(_as_numpy(name, _INEXACT) for name in ("sinh", "cosh", "tanh", "asinh")),
    *(_as_numpy(name, _INEXACT, low=0.1) for name in ("log", "log1p", "log2", "log10")),
    *(_as_numpy(name, _INEXACT, low=0.1) for name in ("sqrt", "reciprocal")),
    *(_within(name, -0.95, 0.95) for name in ("asin", "acos", "atanh")),
    _within("tan", -1.4, 1.4),
    _within("acosh", 1.05, 9),
    *(_as_numpy(name, _ALGEBRAIC) for name in ("negative", "abs", "sign", "square")),
    _as_numpy("bitwise_invert", BITS),
    _as_numpy("logical_not", EVERY),
    unary("rsqrt", tp.rsqrt, lambda x: 1 / np.sqrt(x), _INEXACT, low=0.1),
    unary("erf", tp.erf, erf),
    unary("clip", lambda x: tp.clip(x, -1.5, 0.5), lambda x: np.clip(x, -1.5, 0.5)),
    unary("numbers", lambda x: 7 - x * 2, lambda x: 7 - x * 2, NUMBERS)._replace(pointwise=False),
    *(_binary(name, EVERY) for name in ("add", "multiply", "equal", "not_equal")),
    *(_binary(name, ORDERED) for name in ("maximum", "minimum", "less", "less_equal", "greater")),
    *(_binary(name, BITS) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")),
    *(_binary(name, INTEGERS, -2, 70) for name in ("bitwise_left_shift", "bitwise_right_shift")),
    *(_binary(name, NUMBERS, gradient=False) for name in ("floor_divide", "remainder")),
    _binary("subtract", _ALGEBRAIC),
    _binary("divide", _INEXACT, low=0.5),
    _binary("logical_xor", EVERY),
    both("remainder gradient", operator.mod, [(3, 9), Arg((9,), 0.5)], dtypes=[tp.float64]),
    both(
        "pow",
        operator.pow,
        *([Arg(a, 0.7), Arg(b, -2, 2)] for a, b in _PAIRS),
        dtypes=_INEXACT,
        pointwise=True,
        special=True,
    ),
    both("pow of integers", operator.pow, [(3, 67), Arg((67,), 0, 9)], dtypes=INTEGERS),
    both("pow of numbers", lambda x: x**3 + 2.0**x, [(3, 67)]),
    Case(
        "where",
        tp.where,
        np.where,
        [[Arg(a, dtype=tp.bool), a, b] for a, b in _PAIRS],
        EVERY,
        special=True,
    ),
    Case("clip to tensors", tp.clip, np.clip, [[(5, 9), (9,), (5, 1)]], NUMBERS, special=True),
    *(_binary(name, FLOATS) for name in ("atan2", "hypot", "logaddexp", "copysign")),
    Case(
        "nextafter",
        lambda a, b: _steps(a, b) * 2**24,
        _expected_steps,
        [[a, b] for a, b in _PAIRS],
        [tp.float32],
        pointwise=True,
        special=True,
        gradient=False,
    ),
    *(_as_numpy(name, COMPLEX) for name in ("real", "imag", "conj")),
    Case("complex", tp.complex, lambda a, b: a + 1j * b, [[a, b] for a, b in _PAIRS], FLOATS[2:]),
]
