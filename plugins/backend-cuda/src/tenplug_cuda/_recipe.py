"""Putting a launch together from steps: our own kernels, and calls into NVIDIA's libraries."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tenplug.plugin import (
    ARRAY_OPS,
    DTYPES,
    NN_OPS,
    Call,
    DType,
    Node,
    Prepare,
    Prepared,
    Spec,
    Value,
    dense_strides,
)
from tenplug_cuda import _native
from tenplug_cuda._devices import properties
from tenplug_cuda._functions import function

Shape = tuple[int, ...]

THREADS = 256
"""Of every block, as in kernels/launch.cuh."""

MOST_ARGUMENTS = 16
"""Of one launch, as in arguments.h."""

ALIGNMENT = 16
"""The most that is known of any address, in bytes: a tensor may lie anywhere in an arena."""

_SCRATCH_ALIGNMENT = 256
_BLOCKS_PER_PROCESSOR = 8  # 2,048 threads, the most that any processor holds.
_MOST_WAVES = 32
_SCHEMAS = ARRAY_OPS | NN_OPS


class Operand(NamedTuple):
    """A value that is known only at the launch: which argument, and how many bytes into it."""

    position: int
    offset: int = 0


FAULT = Operand(_native.FAULT)
"""The record in which a kernel reports a bad index to its stream."""

Field = int | Operand | None | Sequence["Field"]
"""One 64-bit word of a kernel's struct, or several. None is a null pointer."""


class View(NamedTuple):
    """A tensor as a step sees it, which may differ from how the call does.

    Where `number` is set, `at` is the value itself, and None stands for zero.
    """

    at: Operand | None
    dtype: DType
    shape: Shape
    strides: Shape
    number: bool = False

    def over(self, shape: Sequence[int], strides: Sequence[int]) -> View:
        """Return the same memory in another shape."""
        return self._replace(shape=tuple(shape), strides=tuple(strides))

    def dense(self, order: Sequence[int] | None = None) -> View:
        """Return this laid out without gaps, with its axes in `order` from the slowest."""
        return self._replace(strides=dense_strides(self.shape, order))

    def stretched(self, shape: Shape) -> View:
        """Return this broadcast to `shape`."""
        steps = [0 if n == 1 else step for n, step in zip(self.shape, self.strides, strict=True)]
        return self.over(shape, [0] * (len(shape) - len(steps)) + steps)

    def transposed(self) -> View:
        """Return a matrix with its rows as columns."""
        return self.over(self.shape[::-1], self.strides[::-1])

    def shifted(self, elements: int) -> View:
        """Return the view that starts this many elements further on."""
        assert self.at is not None
        offset = self.at.offset + elements * self.dtype.itemsize
        return self._replace(at=Operand(self.at.position, offset))


def is_half(dtype: DType) -> bool:
    return dtype.floating and dtype.itemsize == 2


def widened(dtype: DType) -> DType:
    """Return the dtype that kernels compute in: `Wide` in kernels/types.cuh."""
    return DTYPES["float32"] if is_half(dtype) else dtype


def double(number: float) -> int:
    """Return the field that holds a float64."""
    return int.from_bytes(struct.pack("<d", number), "little")


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


class Recipe:
    """The steps of one call's launch.

    Attributes:
        inputs: The call's, None where one is absent. `outputs` is the same.
        views: All of those that are present.
        scalars: Each is a double.
    """

    def __init__(self, call: Call) -> None:
        self.call = call
        first_scalar = len(call.inputs)
        first_output = first_scalar + len(_SCHEMAS[call.op].scalars)
        self.inputs = _views(call.inputs, 0)
        self.scalars: Sequence[int | Operand] = [*map(Operand, range(first_scalar, first_output))]
        self.outputs = _views(call.outputs, first_output)
        self.slots = [
            *("-" if x is None else number_slot(x.dtype) if x.number else "r" for x in call.inputs),
            *"d" * len(self.scalars),
            *("-" if out is None else "w" for out in call.outputs),
        ]
        self.steps: list[_native.Step] = []
        self._scratch = 0
        self._specs = (*call.inputs, *call.outputs)
        self._given = [*self.inputs, *self.outputs]  # How the core is to supply each of those.

    def focus(self, node: Node, views: Mapping[Value, View]) -> None:
        """Make the inputs, outputs, scalars and attributes those of one node of a fused launch."""
        self.call = self.call._replace(op=node.op, attrs=node.attrs)
        self.inputs = [x and views[x] for x in node.inputs]
        self.outputs = [views[x] if x else None for x in node.outputs]
        self.scalars = list(map(double, node.scalars))

    @property
    def views(self) -> list[View]:
        return [view for view in (*self.inputs, *self.outputs) if view is not None]

    @property
    def resident_blocks(self) -> int:
        """How many blocks it takes to fill the device."""
        return properties(self.call.device.index).multi_processor_count * _BLOCKS_PER_PROCESSOR

    def lay_out(self, view: View, order: Sequence[int] | None = None) -> View:
        """Return `view.dense(order)`, and have the core supply that input or output so."""
        dense = view.dense(order)
        for views in (self.inputs, self.outputs, self._given):
            views[:] = [dense if other and other.at == view.at else other for other in views]
        return dense

    def alignment(self, view: View) -> int:
        """Return the bytes, up to 16, that the address of a view's start is a multiple of."""
        assert view.at is not None
        unaligned = [
            given.at.position
            for spec, given in zip(self._specs, self._given, strict=True)
            # Where the strides were changed, the launch gets a fresh tensor.
            if spec and given and given.at and not spec.aligned and spec.has_strides(given.strides)
        ]
        start = view.dtype.itemsize if view.at.position in unaligned else ALIGNMENT
        return math.gcd(start, view.at.offset)

    def is_aligned(self, view: View) -> bool:
        return not view.number and self.alignment(view) == ALIGNMENT

    def scratch(self, nbytes: int) -> Operand:
        """Reserve working memory, at a multiple of 256 bytes from the start of the launch's."""
        operand = Operand(len(self.slots), self._scratch)
        self._scratch += ceil_div(max(nbytes, 1), _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return operand

    def temporary(self, dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
        """Return a dense tensor in working memory."""
        strides = dense_strides(shape, order)
        nbytes = Spec(shape, strides, dtype, self.call.device).nbytes
        return View(self.scratch(nbytes), dtype, shape, strides)

    def kernel(self, body: str, blocks: int, *fields: Field) -> None:
        """Add a kernel: its type in kernels/, and the fields of that struct in their order.

        Every kernel loops over its work, so it may get fewer blocks than are asked for.
        """
        blocks = min(blocks, self.resident_blocks * _MOST_WAVES)
        words = list(_flattened(fields))
        kernel = function(self.call.device.index, body, len(words))
        self.steps.append(_native.kernel_step(kernel, blocks, words))

    def each(self, body: str, count: int, *fields: Field) -> None:
        """Add a kernel with a thread for each of `count` items."""
        self.kernel(body, ceil_div(count, THREADS), *fields)

    def finish(self) -> Prepared:
        launch = _native.launch("".join(self.slots) + "w" * bool(self._scratch), self.steps)
        count = len(self.call.inputs)
        inputs = _changed_strides(self._given[:count], self._specs[:count])
        outputs = _changed_strides(self._given[count:], self._specs[count:])
        return Prepared(launch, self._scratch, inputs, outputs)


def following(add_steps: Callable[[Recipe], None]) -> Prepare:
    """Return the `prepare` of an op whose steps can also be part of a fused launch."""

    def prepare(call: Call) -> Prepared:
        add_steps(recipe := Recipe(call))
        return recipe.finish()

    return prepare


def number_slot(dtype: DType) -> str:
    """Return how a launch stores a Python number of `dtype`: see `Slot` in arguments.h."""
    return "i" if not dtype.floating else "d" if dtype.itemsize == 8 else "f"


def _views(specs: Sequence[Spec | None], first: int) -> list[View | None]:
    return [
        View(Operand(position), x.dtype, x.shape, x.strides, x.number) if x else None
        for position, x in enumerate(specs, first)
    ]


def _changed_strides(
    views: Sequence[View | None], specs: Sequence[Spec | None]
) -> Sequence[Shape | None]:
    strides = [
        view.strides if view and spec and not spec.has_strides(view.strides) else None
        for view, spec in zip(views, specs, strict=True)
    ]
    return strides if any(changed is not None for changed in strides) else ()


def _flattened(field: Field) -> Iterator[int | Operand]:
    if field is None or isinstance(field, int | Operand):
        yield field or 0
    else:
        for part in field:
            yield from _flattened(part)
