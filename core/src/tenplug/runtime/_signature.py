"""What an exported model takes and gives."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from tenplug.plugin import DType, Spec, Value
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.runtime._contents import Contents


class TensorType(NamedTuple):
    """The dtype and shape of an input or an output.

    A size that can vary is a string: its name, or for an output a formula such as `"2 * batch"`.
    """

    dtype: DType
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Signature(NamedTuple):
    """The inputs and outputs of an exported model, by name and in order.

    Attributes:
        updated: The inputs that a call overwrites, such as a KV cache.
        conditions: What must hold of the named sizes.
        returns: How a call hands back its outputs: "tensor", "tuple" or "dict".
    """

    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    updated: tuple[str, ...]
    conditions: tuple[str, ...]
    returns: str


def signature_of(contents: Contents) -> Signature:
    """Return the signature of a file."""
    graph = contents.graph
    outputs = dict(zip(contents.outputs, map(_type, graph.outputs), strict=True))
    return Signature(
        MappingProxyType({name: _type(value) for name, value in contents.inputs.items()}),
        MappingProxyType(outputs),
        tuple([name for name, value in contents.inputs.items() if value in graph.updates]),
        tuple([str(formula) for formula, _ in contents.conditions]),
        contents.returns,
    )


def _type(value: Value) -> TensorType:
    return TensorType(value.dtype, tuple([n if type(n) is int else str(n) for n in value.shape]))


def named_sizes(caller: str, signature: Signature, specs: tuple[Spec, ...]) -> dict[str, int]:
    """Return what each named size is in a call, or raise with why the inputs do not fit."""
    found: dict[str, tuple[int, str]] = {}
    for (name, wanted), spec in zip(signature.inputs.items(), specs, strict=True):
        misfit = f"{caller}: {name} must be {wanted}, not {TensorType(spec.dtype, spec.shape)}"
        if len(spec.shape) != len(wanted.shape):
            raise ShapeError(f"{misfit}: it needs {len(wanted.shape)} axes.")
        if spec.dtype is not wanted.dtype:
            raise DTypeError(f"{misfit}. Cast it to {wanted.dtype}.")
        for axis, (size, given) in enumerate(zip(wanted.shape, spec.shape, strict=True)):
            if isinstance(size, str):
                first, source = found.setdefault(size, (given, f"axis {axis} of {name}"))
                if first != given:
                    raise ShapeError(
                        f"{caller}: {size} is {first} in {source}, but {given} in axis {axis} of"
                        f" {name}."
                    )
            elif size != given:
                raise ShapeError(f"{misfit}: axis {axis} was fixed at {size} by the export.")
        if name in signature.updated and spec.repeats:
            raise ShapeError(
                f"{caller}: it writes to {name}, which is a broadcast view whose elements share"
                " memory. Clone it first."
            )
    return {size: number for size, (number, _) in found.items()}
