"""How an op's signature is written down."""

from __future__ import annotations

from typing import NamedTuple


class Schema(NamedTuple):
    """The signature and meaning of an op that a backend may implement.

    Attributes:
        inputs: Tensors. A name ending in `?` may be absent; one starting with `*` stands for
            any number of them.
        scalars: Python numbers whose values reach the launch but not `prepare`.
        attrs: Values that `prepare` finds in `Call.attrs`. Axes are never negative.
        outputs: Tensors. One ending in `?` is absent when nobody needs it.
        primitive: Whether the core has no way to build the op from others.
        elementwise: Whether inputs and outputs all have one shape, with broadcast inputs given
            zero strides. Any input may then be a number (see `Spec.number`) of the kind of its
            dtype, to be rounded to that dtype, or to float32 for half precision.
        in_place: Whether an output may have any strides that repeat no element, and may be the
            very same elements as an input. Otherwise it is contiguous and overlaps nothing.
        host: Whether the op is neither a primitive nor built from them, so that it runs on the
            host unless the backend has a kernel for it.
    """

    name: str
    meaning: str
    inputs: tuple[str, ...]
    scalars: tuple[str, ...] = ()
    attrs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ("out",)
    primitive: bool = False
    elementwise: bool = False
    in_place: bool = False
    host: bool = False


def schema(
    name: str,
    inputs: str,
    meaning: str,
    *,
    scalars: str = "",
    attrs: str = "",
    outputs: str = "out",
    primitive: bool = False,
    elementwise: bool = False,
    in_place: bool = False,
    host: bool = False,
) -> Schema:
    """Return a `Schema` whose lists of names are given as space-separated strings."""
    names = (tuple(text.split()) for text in (inputs, scalars, attrs, outputs))
    ins, numbers, attributes, outs = names
    return Schema(
        name,
        meaning,
        ins,
        numbers,
        attributes,
        outs,
        primitive,
        elementwise,
        in_place or elementwise,
        host,
    )
