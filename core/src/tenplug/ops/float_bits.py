"""The functions that see how a float is stored: its sign bit and its neighbours."""

from __future__ import annotations

from tenplug import ops
from tenplug.ops import arguments
from tenplug.ops.arithmetic import flat, sign
from tenplug.ops.elementwise import real
from tenplug.plugin._dtypes import bfloat16, float16
from tenplug.tensor.op import Op
from tenplug.tensor.tensor import Operand, Tensor

_COPYSIGN = Op("copysign", real, (lambda grad, a, out: grad * sign(a) * sign(out), flat))


def copysign(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the magnitude of `x1` with the sign bit of `x2`."""
    return _COPYSIGN(x1, x2)


def signbit(x: Tensor, /) -> Tensor:
    """Return whether the sign bit of each element is set, as it is in -0.0."""
    return arguments.speaking_as("signbit", copysign, 1, arguments.tensor("signbit", x)) < 0


_NEXTAFTER = Op("nextafter", real, (lambda grad: grad, flat))


def _next_half(a: Tensor, b: Tensor) -> Tensor:
    """Step in float32 by 0.625 to 1.25 times the gap to the neighbour, and round to that."""
    where, limits = ops.comparisons.where, ops.dtypes.finfo(a)
    a, b = a.float(), b.float()
    step = (abs(a.detach()) * (0.625 * limits.eps)).clamp(min=limits.smallest_subnormal)
    direction = sign(b - a)
    moved = where(ops.comparisons.isinf(a), -direction * limits.max, a + direction * step)
    moved = where(moved == 0, copysign(0, a), moved)
    return where(a == b, b, moved).to(limits.dtype)


def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """Return the next value of the dtype after `x1`, towards `x2`; `x2` where the two are equal."""
    a, b = ops.dtypes.promoted("nextafter", x1, x2)
    half = a.dtype in (float16, bfloat16)
    return arguments.speaking_as("nextafter", _next_half if half else _NEXTAFTER, a, b)
