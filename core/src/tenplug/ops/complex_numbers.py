"""Making complex numbers and taking them apart. Gradients do not flow through them."""

from __future__ import annotations

from tenplug import ops
from tenplug.ops import arguments, elementwise
from tenplug.ops.elementwise import algebraic, giving, measure
from tenplug.plugin._dtypes import complex64, float32
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, promote
from tenplug.tensor.tensor import Operand, Tensor

_REAL = Op("real", measure)
_IMAG = Op("imag", measure)
_CONJ = Op("conj", algebraic)


def real(x: Tensor, /) -> Tensor:
    """Return a copy of the real parts of a complex tensor; any other is returned as it is."""
    return _REAL(x) if arguments.tensor("real", x).dtype.complex else x


def imag(x: Tensor, /) -> Tensor:
    """Return a copy of the imaginary parts, which are zeros unless `x` is complex."""
    return _IMAG(x) if arguments.tensor("imag", x).dtype.complex else ops.creation.zeros_like(x)


def conj(x: Tensor, /) -> Tensor:
    """Return the conjugate of a complex tensor; any other is returned as it is."""
    return _CONJ(x) if arguments.tensor("conj", x).dtype.complex else x


def _parts(a: Type, b: Type) -> Typing:
    """There are no complex numbers of half precision."""
    return elementwise.real(
        *[each if each.weak else Type(each.shape, promote(each.dtype, float32)) for each in (a, b)]
    )


_COMPLEX = Op("complex", giving(lambda dtype: promote(dtype, complex64), _parts))


def complex(real: Operand, imag: Operand) -> Tensor:
    """Return `real + imag * 1j`, keeping infinite parts and the signs of zeros."""
    return _COMPLEX(real, imag)
