"""Comparing within a tolerance, and replacing the values that no tolerance covers."""

from __future__ import annotations

import math

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._dtypes import float32, float64
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.rules import promote
from tenplug.tensor.tensor import Operand, Tensor


def _close(op: str, x1: Operand, x2: Operand, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    rtol, atol = arguments.number(op, "rtol", rtol, 0), arguments.number(op, "atol", atol, 0)
    with no_grad():
        # Integers wrap when subtracted, and the tolerances vanish in half precision.
        exact = [x for x in (x1, x2) if isinstance(x, Tensor)]
        if exact and not any(x.dtype.floating or x.dtype.complex for x in exact):
            x1, x2 = (x.to(float64) if isinstance(x, Tensor) else x for x in (x1, x2))
        a, b = (x.to(promote(x.dtype, float32)) for x in ops.dtypes.promoted(op, x1, x2))
        same = arguments.speaking_as(op, ops.comparisons.equal, a, b)
        near = (abs(a - b) <= atol + rtol * abs(b)) & ops.comparisons.isfinite(b)
        return same | near | ((a != a) & (b != b)) if equal_nan else same | near


def isclose(
    x1: Operand, x2: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Return whether `abs(x1 - x2) <= atol + rtol * abs(x2)`, for each pair of elements.

    An infinity is close only to itself, and NaN only to NaN and only with `equal_nan`.
    """
    return _close("isclose", x1, x2, rtol, atol, equal_nan)


def allclose(
    x1: Operand, x2: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Return whether `isclose` holds everywhere, as a Python bool."""
    return bool(ops.reductions.all(_close("allclose", x1, x2, rtol, atol, equal_nan)))


def nan_to_num(
    x: Tensor, /, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Return `x` with NaN and the infinities replaced, by default with 0 and the dtype's limits.

    The parts of a complex number are replaced separately. Only finite elements get a gradient.
    """
    for name, value in (("nan", nan), ("posinf", posinf), ("neginf", neginf)):
        if value is not None and value == value:
            arguments.number("nan_to_num", name, value)
    if arguments.tensor("nan_to_num", x).dtype.complex:
        parts = ops.complex_numbers.real(x), ops.complex_numbers.imag(x)
        return ops.complex_numbers.complex(*[nan_to_num(p, nan, posinf, neginf) for p in parts])
    if not x.dtype.floating:
        return x.clone()
    where, limits = ops.comparisons.where, ops.dtypes.finfo(x)
    out = where(x != x, 0 if nan is None else nan, x)
    out = where(x == math.inf, limits.max if posinf is None else posinf, out)
    return where(x == -math.inf, limits.min if neginf is None else neginf, out)
