"""Making tensors from data, constants and ranges."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from tenplug import ops
from tenplug.hal import _device
from tenplug.hal._device import Device, DeviceLike
from tenplug.ops import arguments
from tenplug.plugin import DTYPES, DType
from tenplug.plugin._dtypes import bfloat16, complex64, complex128, float32, float64, int64
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor import host, memory
from tenplug.tensor.numbers import Number, Symbolic, converter, number_dtype
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, check_castable, common_dtype, integer
from tenplug.tensor.spelling import Sizes
from tenplug.tensor.tensor import Tensor

_PYTHON_DEFAULTS = {float64: float32, complex128: complex64}


def _source(shape: Shape, dtype: DType, device: Device) -> Typing:
    return Typing([], [Type(shape, dtype)])


FILL = Op("fill", _source, extra="shape dtype device")
_IOTA = Op("iota", _source, extra="shape dtype device")


def iota(count: int, device: Device) -> Tensor:
    """Return 0 to `count - 1` as int64."""
    return _IOTA((count,), int64, device)


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    copy: bool | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor with the values of a number, nested sequences, a NumPy array or a tensor.

    Python numbers become int64, float32 or complex64; arrays keep their dtype. Data from outside
    is copied, unless `copy=False` demands that its memory be shared. A tensor is returned as it
    is, unless something must change or `copy` is set; with `requires_grad`, it gives a new leaf.
    Another library's array on an accelerator stays on that device, as a tensor does.
    """
    dtype = None if dtype is None else arguments.dtype("asarray", dtype, float32)
    if isinstance(obj, Symbolic):
        return _filled("asarray", (), obj, dtype, device, requires_grad)  # type: ignore[arg-type]
    first = _first_array(obj)
    if first is None and (imported := _through_dlpack(obj, device, copy)) is not None:
        obj = first = imported
        copy = None if copy else copy
    if copy is False:
        out = _shared(obj, dtype, device)
    elif not isinstance(first, Tensor):
        out = _upload(obj, dtype, _device.device(device), typed=first is not None)
    else:
        out = ops.copies.convert(_stacked(obj, first), *ops.copies.destination((), device, dtype))
    if out is obj and (copy or requires_grad):
        out = out.clone()
    return out.detach().requires_grad_() if requires_grad else out


def _through_dlpack(obj: Any, device: DeviceLike, copy: bool | None) -> Tensor | None:
    try:
        return ops.interchange.beyond_numpy(obj, device, copy)
    except BufferError as error:
        if copy is False:  # The standard has `asarray` raise this kind.
            raise ValueError(str(error)) from None
        raise


def _shared(obj: Any, dtype: DType | None, device: DeviceLike) -> Tensor:
    out = None
    if isinstance(obj, Tensor):
        out = obj if device is None or _device.device(device) is obj.device else None
    elif not isinstance(obj, list | tuple | range) and number_dtype(obj) is None:
        array = np.asarray(obj)
        if (found := DTYPES.get(array.dtype.name)) and array.dtype.isnative:
            where = _device.device(device)
            out = (
                host.borrow(array, found, where)
                if array.size
                else _upload(array, None, where, True)
            )
    if out is None or dtype not in (None, out.dtype):
        raise ValueError("asarray: copy=False, but this data cannot be used without a copy.")
    return out


def _first_array(obj: Any) -> Any:
    """Return the first tensor in nested sequences, or else the first NumPy value, or else None."""
    if not isinstance(obj, list | tuple):
        return obj if isinstance(obj, Tensor | np.ndarray | np.generic) else None
    if set(map(type, obj)) <= {bool, int, float, complex}:
        return None
    found = [each for each in map(_first_array, obj) if each is not None]
    return min(found, key=lambda each: not isinstance(each, Tensor), default=None)


def _stacked(obj: Any, first: Tensor) -> Tensor:
    if isinstance(obj, list | tuple):
        return ops.joining.stack([_stacked(each, first) for each in obj])
    return obj if isinstance(obj, Tensor) else asarray(obj, device=first.device)


def _upload(obj: Any, dtype: DType | None, device: Device, typed: bool) -> Tensor:
    try:
        array = np.asarray(memoryview(obj) if isinstance(obj, bytes) else obj)
    except ValueError as error:
        raise ShapeError(f"asarray: the data is not rectangular: {error}") from None
    python = not typed and isinstance(obj, list | tuple | range | int | float | complex)
    if python and dtype is not None and array.dtype.kind in "iufO" and dtype is not bfloat16:
        try:  # Straight from the numbers, so that big integers stay exact or are refused.
            with np.errstate(over="ignore"):
                array = np.asarray(obj, dtype.numpy) if _all_numbers(array) else array
        except (OverflowError, ValueError) as error:
            raise OverflowError(f"asarray: a value does not fit {dtype}: {error}.") from None
    found = DTYPES.get(array.dtype.name)
    if found is None:
        what = f"{type(obj).__name__} data of NumPy dtype {array.dtype}"
        raise DTypeError(f"asarray: cannot hold {what}. The dtypes are {', '.join(DTYPES)}.")
    arguments.check_limits("asarray", array.shape)
    check_castable("asarray", found, dtype or found)
    dtype = dtype or (_PYTHON_DEFAULTS.get(found, found) if python else found)
    with np.errstate(all="ignore"):
        return host.upload_values(array.astype(dtype.numpy, copy=False), dtype, device)


def _all_numbers(array: host.Array) -> bool:
    """NumPy would turn None into NaN and parse strings."""
    return array.dtype.kind != "O" or all(number_dtype(value) for value in array.flat)


def _filled(
    op: str, shape: Any, value: Number, dtype: DType | None, device: DeviceLike, grad: bool
) -> Tensor:
    natural = number_dtype(value)
    if natural is None:
        raise DTypeError(f"{op}: the value must be a number, not {type(value).__name__}.")
    dtype = arguments.dtype(op, dtype, natural)
    out = FILL(
        converter(op, dtype)(value), arguments.shape(op, shape), dtype, _device.device(device)
    )
    return out.requires_grad_() if grad else out


def _like(
    op: str, x: Tensor, value: Number, dtype: DType | None, device: DeviceLike, grad: bool
) -> Tensor:
    x = arguments.tensor(op, x)
    return _filled(op, x.shape, value, dtype or x.dtype, device or x.device, grad)


def beside(op: str, value: Tensor | Number, x: Tensor) -> Tensor:
    """Return a number as the 0-d tensor that it counts as beside `x`, and a tensor as it is."""
    natural = number_dtype(value)
    if isinstance(value, Tensor) or natural is None:
        return arguments.tensor(op, value, "each argument")
    dtype = common_dtype(Type((), x.dtype), Type((), natural, weak=True))
    return _filled(op, (), value, dtype, x.device, False)


def full(
    shape: Sizes,
    fill_value: Number,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor with `fill_value` everywhere."""
    return _filled("full", shape, fill_value, dtype, device, requires_grad)


def zeros(
    shape: Sizes,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor of zeros."""
    return _filled("zeros", shape, 0.0, dtype, device, requires_grad)


def ones(
    shape: Sizes,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor of ones."""
    return _filled("ones", shape, 1.0, dtype, device, requires_grad)


def empty(
    shape: Sizes,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a tensor whose elements are whatever its memory held."""
    where = _device.device(device)
    spec = memory.dense_spec(
        arguments.shape("empty", shape), arguments.dtype("empty", dtype, float32), where
    )
    return memory.empty(spec, where._stream()).requires_grad_(requires_grad)


def full_like(
    x: Tensor,
    /,
    fill_value: Number,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `full` with the shape, dtype and device of `x`."""
    return _like("full_like", x, fill_value, dtype, device, requires_grad)


def zeros_like(
    x: Tensor,
    /,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `zeros` with the shape, dtype and device of `x`."""
    return _like("zeros_like", x, 0, dtype, device, requires_grad)


def ones_like(
    x: Tensor,
    /,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `ones` with the shape, dtype and device of `x`."""
    return _like("ones_like", x, 1, dtype, device, requires_grad)


def empty_like(
    x: Tensor,
    /,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `empty` with the shape, dtype and device of `x`."""
    x = arguments.tensor("empty_like", x)
    return empty(
        x.shape, dtype=dtype or x.dtype, device=device or x.device, requires_grad=requires_grad
    )


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return the values from `start` up to, but without, `stop`; from 0 if only one is given."""
    if stop is None:
        start, stop = 0, start
    bounds = {"start": start, "stop": stop, "step": step}
    if not all(_finite("arange", *each) for each in bounds.items()) or not step:
        raise ValueError(f"arange: cannot count from {start} to {stop} in steps of {step}.")
    whole = all(number_dtype(value) is not float32 for value in bounds.values())
    dtype = arguments.dtype("arange", dtype, int64 if whole else float32)
    start, stop, step = [
        x if isinstance(x, Symbolic) else int(x) if whole else float(x) for x in bounds.values()
    ]
    count = -((start - stop) // step) if whole else math.ceil((stop - start) / step)
    (count,) = arguments.shape("arange", max(count, 0))
    if count and dtype.integral:
        for end in (start, start + (count - 1) * step):
            converter("arange", dtype)(end)
    if not whole or any(abs(each) >= 2**62 for each in (start, stop, step)):
        # In float32 the error of the step would add up, and not every device has float64.
        values = np.arange(count, dtype=object if whole else float) * step + start
        return asarray(
            values.tolist() if whole else values,
            dtype=dtype,
            device=device,
            requires_grad=requires_grad,
        )
    out = iota(count, _device.device(device))
    out = out if (start, step) == (0, 1) else out * step + start
    return out.to(dtype).requires_grad_(requires_grad)


def _finite(op: str, name: str, value: Any) -> bool:
    return isinstance(value, Symbolic) or math.isfinite(arguments.number(op, name, value))


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    endpoint: bool = True,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return `num` evenly spaced values from `start` to `stop`."""
    (num,) = arguments.shape("linspace", num)
    if None in (kinds := (number_dtype(start), number_dtype(stop))):
        raise TypeError(f"linspace: start and stop must be numbers, not {start!r} and {stop!r}.")
    natural, exact = (complex64, complex) if complex64 in kinds else (float32, float)
    ends = np.array([start, stop], exact)
    with np.errstate(all="ignore"):
        values = np.linspace(ends[0], ends[1], num, endpoint=endpoint)
    return asarray(values, dtype=dtype or natural, device=device, requires_grad=requires_grad)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a matrix with ones on the `k`-th diagonal."""
    shape = arguments.shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    out = diagonals(shape, _device.device(device)) == integer("eye", "k", k)
    return out.to(arguments.dtype("eye", dtype, float32)).requires_grad_(requires_grad)


def diagonals(shape: Shape, device: Device) -> Tensor:
    """Return, for a matrix of the last two sizes of `shape`, the diagonal of each element."""
    return iota(shape[-1], device) - iota(shape[-2], device)[:, None]


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Return `x` with zeros above the `k`-th diagonal of its last two axes."""
    return ops.comparisons.where(_diagonals_of("tril", x) <= integer("tril", "k", k), x, False)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Return `x` with zeros below the `k`-th diagonal of its last two axes."""
    return ops.comparisons.where(_diagonals_of("triu", x) >= integer("triu", "k", k), x, False)


def _diagonals_of(op: str, x: Tensor) -> Tensor:
    if arguments.tensor(op, x).ndim < 2:
        raise ShapeError(f"{op}: expected at least 2 axes, not shape {x.shape}.")
    return diagonals(x.shape, x.device)


def meshgrid(*arrays: Tensor, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """Return each vector repeated over the grid that all of them span.

    Vector i runs along axis i, except that "xy" swaps the first two axes.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}.")
    for x in arrays:
        if arguments.tensor("meshgrid", x, "each argument").ndim > 1:
            raise ShapeError(f"meshgrid: expected vectors, not shape {x.shape}.")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = arguments.shape("meshgrid", [arrays[axis].size for axis in axes])
    return tuple(
        ops.copies.row_major_copy(ops.gathering.spread(x, shape, axis))
        for x, axis in zip(arrays, axes, strict=True)
    )
