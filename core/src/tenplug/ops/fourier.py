"""The ops behind every discrete Fourier transform."""

from __future__ import annotations

from tenplug.ops import matrices
from tenplug.plugin._dtypes import complex64
from tenplug.plugin._errors import DTypeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, floating, promote


def _resized(shape: Shape, axes: Shape, sizes: Shape) -> Shape:
    changed = dict(zip(axes, sizes, strict=True))
    return tuple([changed.get(axis, size) for axis, size in enumerate(shape)])


def _complex_rule(x: Type, axes: Shape, sizes: Shape, norm: str) -> Typing:
    dtype = promote(x.dtype, complex64)
    return Typing([Type(x.shape, dtype)], [Type(_resized(x.shape, axes, sizes), dtype)])


def _from_real_rule(x: Type, axes: Shape, sizes: Shape, norm: str) -> Typing:
    if x.dtype.complex:
        raise DTypeError(f"x must be real, not {x.dtype}.")
    shape = _resized(x.shape, axes, (*sizes[:-1], sizes[-1] // 2 + 1))
    return Typing([Type(x.shape, floating(x.dtype))], [Type(shape, promote(x.dtype, complex64))])


def _to_real_rule(x: Type, axes: Shape, sizes: Shape, norm: str) -> Typing:
    dtype = promote(x.dtype, complex64)
    out = Type(_resized(x.shape, axes, sizes), matrices.real_dtype(dtype))
    return Typing([Type(x.shape, dtype)], [out])


FFT = Op("fft", _complex_rule)
IFFT = Op("ifft", _complex_rule)
RFFT = Op("rfft", _from_real_rule)
IRFFT = Op("irfft", _to_real_rule)
