"""Discrete Fourier transforms: the `fft` extension of the Array API standard.

`n`, or `s` for several axes, is the length of the signal: the input is cut or padded with zeros to
fit it. `norm` says which direction divides by the number of samples: "backward" for the inverse
transforms, "forward" for the others, or "ortho" for both to divide by its square root. `dim` is
another name for `axis` and `axes`.

float64 and complex128 keep their precision, and all other dtypes give single precision. Transforms
run in NumPy on the host unless the backend has kernels for them, and have no gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tenplug import ops
from tenplug.hal import _device
from tenplug.hal._device import DeviceLike
from tenplug.ops import arguments
from tenplug.ops.fourier import FFT, IFFT, IRFFT, RFFT
from tenplug.plugin import DType
from tenplug.plugin._dtypes import float32
from tenplug.plugin._errors import AxisError, DTypeError, ShapeError
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Axes, axes_of, integer, integers, statistics_dtype
from tenplug.tensor.spelling import either_axis
from tenplug.tensor.tensor import Tensor

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Norm = Literal["backward", "ortho", "forward"]

_OPPOSITE: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _checked_norm(name: str, norm: Norm | None) -> Norm:
    if norm not in (None, *_OPPOSITE):
        raise ValueError(f"{name}: norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    return norm or "backward"


def _transform(
    name: str, op: Op, x: Tensor, s: Sequence[int] | None, axes: Axes, norm: Norm
) -> Tensor:
    shape = arguments.tensor(name, x).shape
    asked = None if s is None else integers(name, "a size", s)
    if axes is None and asked is not None:
        axes = range(-len(asked), 0)
    chosen = axes_of(name, axes, len(shape))
    if not chosen:
        raise AxisError(f"{name}: there is no axis of shape {shape} to transform.")
    sizes = [shape[axis] for axis in chosen]
    if op is IRFFT:
        sizes[-1] = max(2 * (sizes[-1] - 1), 0)
    if asked is not None:
        if len(asked) != len(chosen) or any(size < 1 and size != -1 for size in asked):
            raise ShapeError(
                f"{name}: s must hold a size above 0, or -1, per axis of {chosen}, not {asked}."
            )
        sizes = [whole if size == -1 else size for size, whole in zip(asked, sizes, strict=True)]
    return arguments.speaking_as(name, op, x, chosen, tuple(sizes), _checked_norm(name, norm))


def _length(name: str, n: int) -> int:
    n = integer(name, "n", n)
    if n < 1:
        raise ShapeError(f"{name}: n must be at least 1, not {n}.")
    return n


def _along(
    name: str, op: Op, x: Tensor, n: int | None, axis: int, dim: int | None, norm: Norm
) -> Tensor:
    axis = integer(name, "the axis", either_axis(name, axis, dim, default=-1))
    return _transform(name, op, x, None if n is None else [_length(name, n)], axis, norm)


def fft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = "backward",
    *,
    dim: int | None = None,
) -> Tensor:
    """Return the discrete Fourier transform along one axis."""
    return _along("fft", FFT, x, n, axis, dim, norm)


def ifft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = "backward",
    *,
    dim: int | None = None,
) -> Tensor:
    """Return the inverse of `fft`."""
    return _along("ifft", IFFT, x, n, axis, dim, norm)


def rfft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = "backward",
    *,
    dim: int | None = None,
) -> Tensor:
    """Return the first `n // 2 + 1` terms of the `fft` of a real signal, which fix the rest."""
    return _along("rfft", RFFT, x, n, axis, dim, norm)


def irfft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = "backward",
    *,
    dim: int | None = None,
) -> Tensor:
    """Return the real signal whose `rfft` is `x`. From m terms, `n` is `2 * (m - 1)` by default."""
    return _along("irfft", IRFFT, x, n, axis, dim, norm)


def hfft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = "backward",
    *,
    dim: int | None = None,
) -> Tensor:
    """Return the real `fft` of the Hermitian signal whose first half is `x`; `n` as in `irfft`."""
    signal = ops.complex_numbers.conj(arguments.tensor("hfft", x))
    return _along("hfft", IRFFT, signal, n, axis, dim, _OPPOSITE[_checked_norm("hfft", norm)])


def ihfft(
    x: Tensor,
    /,
    n: int | None = None,
    axis: int = -1,
    norm: Norm = "backward",
    *,
    dim: int | None = None,
) -> Tensor:
    """Return the inverse of `hfft`: the first `n // 2 + 1` terms of the `ifft` of a real `x`."""
    norm = _OPPOSITE[_checked_norm("ihfft", norm)]
    return ops.complex_numbers.conj(_along("ihfft", RFFT, x, n, axis, dim, norm))


def fftn(
    x: Tensor,
    /,
    s: Sequence[int] | None = None,
    axes: Axes = None,
    norm: Norm = "backward",
    *,
    dim: Axes = None,
) -> Tensor:
    """Return the discrete Fourier transform over `axes`: by default all, or the last `len(s)`.

    A size of -1 in `s` takes the whole axis.
    """
    return _transform("fftn", FFT, x, s, either_axis("fftn", axes, dim), norm)


def ifftn(
    x: Tensor,
    /,
    s: Sequence[int] | None = None,
    axes: Axes = None,
    norm: Norm = "backward",
    *,
    dim: Axes = None,
) -> Tensor:
    """Return the inverse of `fftn`."""
    return _transform("ifftn", IFFT, x, s, either_axis("ifftn", axes, dim), norm)


def rfftn(
    x: Tensor,
    /,
    s: Sequence[int] | None = None,
    axes: Axes = None,
    norm: Norm = "backward",
    *,
    dim: Axes = None,
) -> Tensor:
    """Return the `fftn` of a real signal, halved as by `rfft` along the last of `axes`."""
    return _transform("rfftn", RFFT, x, s, either_axis("rfftn", axes, dim), norm)


def irfftn(
    x: Tensor,
    /,
    s: Sequence[int] | None = None,
    axes: Axes = None,
    norm: Norm = "backward",
    *,
    dim: Axes = None,
) -> Tensor:
    """Return the real signal whose `rfftn` is `x`, sized as by `irfft` along the last of `axes`."""
    return _transform("irfftn", IRFFT, x, s, either_axis("irfftn", axes, dim), norm)


def _frequencies(name: str, cycles: Tensor, n: int, d: float, dtype: DType | None) -> Tensor:
    dtype = arguments.dtype(name, dtype, float32)
    if not dtype.floating:
        raise DTypeError(f"{name}: dtype must be a real floating one, not {dtype}.")
    if not arguments.number(name, "d", d):
        raise ValueError(f"{name}: the spacing d must not be zero.")
    return (cycles.to(statistics_dtype(dtype)) / (n * float(d))).to(dtype)


def fftfreq(
    n: int, /, d: float = 1.0, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """Return the frequency of each term of the `fft` of `n` samples that lie `d` apart."""
    n = _length("fftfreq", n)
    cycles = (ops.creation.iota(n, _device.device(device)) + n // 2) % n - n // 2
    return _frequencies("fftfreq", cycles, n, d, dtype)


def rfftfreq(
    n: int, /, d: float = 1.0, *, dtype: DType | None = None, device: DeviceLike = None
) -> Tensor:
    """Return the frequency of each term of the `rfft` of `n` samples that lie `d` apart."""
    n = _length("rfftfreq", n)
    return _frequencies(
        "rfftfreq", ops.creation.iota(n // 2 + 1, _device.device(device)), n, d, dtype
    )


def _shifted(name: str, x: Tensor, axes: Axes, direction: int) -> Tensor:
    chosen = axes_of(name, axes, arguments.tensor(name, x).ndim)
    shifts = tuple([direction * (x.shape[axis] // 2) for axis in chosen])
    return ops.manipulation.roll(x, shifts, axis=chosen) if chosen else x.clone()


def fftshift(x: Tensor, /, axes: Axes = None, *, dim: Axes = None) -> Tensor:
    """Return a spectrum with its zero frequency moved to the middle of all axes, or those given."""
    return _shifted("fftshift", x, either_axis("fftshift", axes, dim), 1)


def ifftshift(x: Tensor, /, axes: Axes = None, *, dim: Axes = None) -> Tensor:
    """Return the inverse of `fftshift`, which differs from it for odd lengths."""
    return _shifted("ifftshift", x, either_axis("ifftshift", axes, dim), -1)
