"""From a native kernel to the launch that the core calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tenplug.plugin import (
    ARRAY_OPS,
    DTYPES,
    NN_OPS,
    Call,
    DType,
    Launch,
    Prepare,
    Prepared,
    Spec,
    dense_strides,
)
from tenplug_cpu import _native

Shape = tuple[int, ...]

_SCHEMAS = ARRAY_OPS | NN_OPS


class Layout(NamedTuple):
    """Stands in for a `Spec` where a kernel sees a tensor differently from the call."""

    dtype: DType
    shape: Shape
    strides: Shape


def dense(spec: Spec, order: Sequence[int] | None = None) -> Layout:
    """Return `spec` laid out without gaps, with its axes in `order`."""
    return Layout(spec.dtype, spec.shape, dense_strides(spec.shape, order))


def is_half(dtype: DType) -> bool:
    return dtype.floating and dtype.itemsize == 2


def without_half(prepare: Prepare) -> Prepare:
    """Decline half precision, which the core then widens to float32."""
    return lambda call: None if any(is_half(spec.dtype) for spec in call.specs) else prepare(call)


def number_dtype(dtype: DType) -> DType:
    """Return the dtype in which a kernel reads a Python number that stands for one of `dtype`."""
    return DTYPES["float32"] if is_half(dtype) else dtype


def number_slot(dtype: DType) -> str:
    """Return how a launch stores a Python number of `dtype`: see `Slot` in arguments.h."""
    if dtype.complex:
        return "D" if dtype.itemsize == 16 else "F"
    if not dtype.floating:
        return "i"
    return "d" if dtype.itemsize == 8 else "f"


def signature(call: Call) -> str:
    """Return the slot of each input, scalar and output."""
    inputs = ["-" if x is None else number_slot(x.dtype) if x.number else "r" for x in call.inputs]
    scalars = "d" * len(_SCHEMAS[call.op].scalars)
    outputs = ["-" if out is None else "w" for out in call.outputs]
    return "".join([*inputs, scalars, *outputs])


def launch(call: Call, kernel: _native.Kernel) -> Launch:
    """Return a launch of `kernel` that takes the arguments of `call`, and any scratch."""
    return kernel.launch(signature(call) + ("w" if kernel.scratch else ""))


def strides_of(specs: Sequence[Spec | None], order: Sequence[int] = ()) -> list[Shape | None]:
    """Return dense strides for each spec: in `order` if it has that many axes, else row-major."""
    return [
        None if x is None else dense_strides(x.shape, order if len(x.shape) == len(order) else None)
        for x in specs
    ]


def on_dense(call: Call, kernel: _native.Kernel, order: Sequence[int] = ()) -> Prepared:
    """Have the core lay every operand out densely."""
    return Prepared(
        launch(call, kernel),
        input_strides=strides_of(call.inputs, order),
        output_strides=strides_of(call.outputs, order),
    )


def floats_only(prepare: Prepare) -> Prepare:
    return lambda call: prepare(call) if call.specs[0].dtype.floating else None


def with_backward(prepare: Prepare, *ops: str) -> dict[str, Prepare]:
    return {op + suffix: prepare for op in ops for suffix in ("", "_backward")}
