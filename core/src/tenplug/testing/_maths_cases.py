"""The cases of the elementwise ops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import tenplug as tp
from tenplug.plugin import DType
from tenplug.runtime._nodes import OPS
from tenplug.testing._case import (
    BITS,
    COMPLEX,
    EVERY,
    FLOATS,
    INTEGERS,
    NUMBERS,
    ORDERED,
    SHAPES,
    Accuracy,
    Arg,
    Array,
    OpCase,
    both,
    namespace,
)
from tenplug.testing._expect import require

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
) -> OpCase:
    inputs = [[Arg(shape, low)] for shape in SHAPES]
    return OpCase(
        name, function, expected, inputs, dtypes, accuracy=Accuracy.POINTWISE, special=special
    )


def _as_numpy(name: str, dtypes: Sequence[DType] = FLOATS, low: float | None = None) -> OpCase:
    return unary(name, getattr(tp, name), getattr(np, name), dtypes, low)


def _binary(
    name: str, dtypes: Sequence[DType], low: float | None = None, high: float = 3, **options: Any
) -> OpCase:
    inputs = [[Arg(a), Arg(b, low, high)] for a, b in _PAIRS]
    options = {"accuracy": Accuracy.POINTWISE, "special": True, **options}
    return OpCase(name, getattr(tp, name), getattr(np, name), inputs, dtypes, **options)


def _within(name: str, low: float, high: float) -> OpCase:
    inputs = [[Arg(shape, low, high)] for shape in SHAPES]
    return replace(_as_numpy(name, _INEXACT), inputs=inputs)


def _steps(a: Any, b: Any) -> Any:
    """Errors are measured against the value, which would hide a step that was not taken."""
    return namespace(a).nextafter(a, b) - a


def _expected_steps(a: Array, b: Array) -> Array:
    return np.asarray(_steps(a.astype(np.float32), b.astype(np.float32)) * 2**24, float)


def _tiny(
    name: str, what: str, expected: Callable[..., Any], *ranges: tuple[float, float]
) -> OpCase:
    """Elsewhere errors are measured against at least 1, which hides a cut-off or an epsilon."""
    inputs = [[Arg((3, 67), low, high) for low, high in ranges]]
    return OpCase(
        f"{name} with tiny {what}",
        getattr(tp, name),
        expected,
        inputs,
        [tp.float32, tp.float64],
        accuracy=Accuracy.RELATIVE,
        gradient=False,
    )


def _exactly(case: OpCase) -> OpCase:
    """IEEE 754 leaves these no choice, not even of the sign of a zero."""
    return replace(case, accuracy=Accuracy.EXACT)


def _far_out(name: str, expected: Callable[..., Any], *ranges: tuple[float, float]) -> OpCase:
    """Fast approximations and naive formulas hold only for inputs of ordinary size."""
    inputs = [[Arg((3, 67), low, high) for low, high in ranges]]
    options: dict[str, Any] = {"accuracy": Accuracy.POINTWISE, "gradient": False}
    return OpCase(
        f"{name} far from 0", getattr(tp, name), expected, inputs, [tp.float32], **options
    )


def _whole(name: str) -> OpCase:
    """Adding a half rounds wrongly where floats lose their fraction, and integers overflow."""
    inputs = [[Arg((3, 67), 2.0**22, 2.0**24, then=lambda x: x * [[1], [-1], [2.0**70]])]]
    return _exactly(replace(_far_out(name, getattr(np, name)), inputs=inputs))


def _with_a_number(name: str, number: float, dtypes: Sequence[DType], low: float | None) -> OpCase:
    """A launch gets a number, not a buffer, in either place."""

    def function(x: Any) -> tuple[Any, Any]:
        op = getattr(namespace(x), name)
        return op(x, number), op(number, x)

    label, args = f"{name} with {number}", [Arg((3, 7), low)]
    return both(label, function, args, dtypes=dtypes, accuracy=Accuracy.POINTWISE, gradient=False)


def _of_subnormals(name: str) -> OpCase:
    """Sums of subnormal numbers are exact, so flushing one to zero shows however small it is."""

    def function(a: Any, b: Any) -> Any:
        require(not isinstance(a, tp.Tensor) or a.device._hal.subnormals, "it has no subnormals")
        return getattr(namespace(a), name)(a, b)

    label, args = f"{name} of subnormals", [Arg((3, 67), -1e-39, 1e-39)] * 2
    return both(label, function, args, dtypes=[tp.float32], accuracy=Accuracy.EXACT, gradient=False)


def _in_place(name: str, expected: Callable[..., Any], count: int) -> OpCase:
    """Compiled code has any elementwise kernel write over its input, whatever its strides."""

    def function(x: tp.Tensor, *rest: tp.Tensor) -> tp.Tensor:
        x = x.clone() if 0 in x.stride() else x
        OPS[name].into((x,), x, *rest)
        return x

    inputs = [[Arg((3, 67), 0.1, 0.9)] * count]
    options: dict[str, Any] = {"accuracy": Accuracy.POINTWISE, "gradient": False}
    return OpCase(f"{name} in place", function, expected, inputs, [tp.float32], **options)


def _truncated_powers(a: Array, b: Array) -> Array:
    return np.where((a == 0) & (b < 0), 0, np.trunc(a.astype(float) ** b)).astype(a.dtype)


_FAR_OUT = {
    (-80, 80): "exp expm1 sinh cosh tanh",
    (-1e4, 1e4): "sin cos atan",
    (1e20, 1e30): "log log1p log2 log10 sqrt asinh acosh",
}
_TINY = 1e-18, 1e-17  # Their products are still normal numbers.
_OF_TWO_NUMBERS = "add subtract multiply maximum minimum equal not_equal less less_equal"
_OF_TWO_FLOATS = "divide floor_divide remainder pow atan2 copysign hypot logaddexp"
_OF_TWO_INTEGERS = "add floor_divide remainder equal bitwise_and bitwise_or bitwise_xor"

_NEAR_ZERO: dict[str, Callable[..., Any]] = {
    "expm1": np.expm1,
    "log1p": np.log1p,
    "sin": np.sin,
    "tanh": np.tanh,
    "erf": erf,
    **{name: getattr(np, name) for name in ("tan", "asin", "atan", "sinh", "asinh", "atanh")},
}

CASES = [
    *(_tiny(name, "results", expected, (-1e-6, 1e-6)) for name, expected in _NEAR_ZERO.items()),
    _tiny("exp", "results", np.exp, (-80, -30)),
    _tiny("log", "results", np.log, (0.999, 1.001)),
    *(_tiny(name, "inputs", getattr(np, name), _TINY) for name in ("sqrt", "log", "log2", "log10")),
    _tiny("rsqrt", "inputs", lambda x: 1 / np.sqrt(x), _TINY),
    *(
        _tiny(name, "inputs", getattr(np, name), _TINY, _TINY)
        for name in ("add", "subtract", "multiply", "divide", "atan2")
    ),
    *(_whole(name) for name in ("floor", "ceil", "trunc", "round")),
    _far_out("remainder", np.remainder, (-1e7, 1e7), (1, 3)),
    *(
        _far_out(name, getattr(np, name), limits)
        for limits, names in _FAR_OUT.items()
        for name in names.split()
    ),
    *(_in_place(name, getattr(np, name), 1) for name in ("negative", "sqrt", "exp", "tanh")),
    *(_in_place(name, getattr(np, name), 2) for name in ("multiply", "divide", "pow", "maximum")),
    _in_place("clip", np.clip, 3),
    *map(_of_subnormals, ("add", "maximum", "less")),
    _far_out("erf", erf, (-30, 30)),
    _far_out("hypot", np.hypot, (-1e30, 1e30), (-1e30, 1e30)),
    _far_out("logaddexp", np.logaddexp, (995, 1005), (995, 1005)),
    *(
        _with_a_number(name, 1.25, [tp.float32], low=0.5)
        for name in (*_OF_TWO_NUMBERS.split(), *_OF_TWO_FLOATS.split())
    ),
    *(_with_a_number(name, 2**60 + 1, [tp.int64], None) for name in _OF_TWO_INTEGERS.split()),
    *(_exactly(_as_numpy(name)) for name in ("floor", "ceil", "trunc")),
    _as_numpy("signbit"),
    both(
        "round takes ties to even",
        lambda x: namespace(x).round(x),
        [Arg((67,), -9, 9, then=lambda x: np.round(x * 2) / 2)],
        accuracy=Accuracy.EXACT,
        gradient=False,
    ),
    *(_as_numpy(name, _INEXACT) for name in ("round", "isnan", "isinf", "isfinite")),
    *(_as_numpy(name, _INEXACT) for name in ("exp", "expm1", "sin", "cos", "atan")),
    *(_as_numpy(name, _INEXACT) for name in ("sinh", "cosh", "tanh", "asinh")),
    *(_as_numpy(name, _INEXACT, low=0.1) for name in ("log", "log1p", "log2", "log10")),
    *(_as_numpy(name, _INEXACT, low=0.1) for name in ("sqrt", "reciprocal")),
    *(_within(name, -0.95, 0.95) for name in ("asin", "acos", "atanh")),
    _within("tan", -1.4, 1.4),
    _within("acosh", 1.05, 9),
    _exactly(_as_numpy("negative", _ALGEBRAIC)),
    *(_as_numpy(name, _ALGEBRAIC) for name in ("abs", "sign", "square")),
    _as_numpy("bitwise_invert", BITS),
    _as_numpy("logical_not", EVERY),
    unary("rsqrt", tp.rsqrt, lambda x: 1 / np.sqrt(x), _INEXACT, low=0.1),
    unary("erf", tp.erf, erf),
    unary("clip", lambda x: tp.clip(x, -1.5, 0.5), lambda x: np.clip(x, -1.5, 0.5)),
    both(
        "numbers",
        lambda x: 7 - x * 2,
        *([s] for s in SHAPES),
        dtypes=NUMBERS,
        special=True,
        about="subtract multiply",
    ),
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
        accuracy=Accuracy.POINTWISE,
        special=True,
    ),
    both("pow of integers", operator.pow, [(3, 67), Arg((67,), 0, 9)], dtypes=INTEGERS),
    OpCase(
        "pow of integers, with negative exponents",
        operator.pow,
        _truncated_powers,
        [[Arg((3, 67), -3, 4), Arg((3, 67), -3, 4)]],
        [tp.int64, tp.int32],
    ),
    both(
        "pow of negative floats",
        operator.pow,
        [Arg((3, 67), -3, -0.5), Arg((3, 67), then=np.round)],
        accuracy=Accuracy.POINTWISE,
        gradient=False,
    ),
    both("pow of numbers", lambda x: x**3 + 2.0**x, [(3, 67)]),
    OpCase(
        "where",
        tp.where,
        np.where,
        [[Arg(a, dtype=tp.bool), a, b] for a, b in _PAIRS],
        EVERY,
        Accuracy.EXACT,
        special=True,
    ),
    both(
        "where with numbers",
        lambda c, x: (namespace(x).where(c, x, 2), namespace(x).where(c, -2, x)),
        [Arg((3, 7), dtype=tp.bool), (3, 7)],
        dtypes=[tp.float32, tp.int64],
        accuracy=Accuracy.EXACT,
    ),
    OpCase("clip to tensors", tp.clip, np.clip, [[(5, 9), (9,), (5, 1)]], NUMBERS, special=True),
    *(_binary(name, FLOATS) for name in ("atan2", "hypot", "logaddexp")),
    _exactly(_binary("copysign", FLOATS)),
    OpCase(
        "nextafter",
        lambda a, b: _steps(a, b) * 2**24,
        _expected_steps,
        [[a, b] for a, b in _PAIRS],
        [tp.float32],
        accuracy=Accuracy.POINTWISE,
        special=True,
        gradient=False,
    ),
    *(_as_numpy(name, COMPLEX) for name in ("real", "imag", "conj")),
    OpCase("complex", tp.complex, lambda a, b: a + 1j * b, [[a, b] for a, b in _PAIRS], FLOATS[2:]),
]
