"""Putting a launch together from steps: our own kernels, and calls into NVIDIA's libraries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tenplug.plugin import ARRAY_OPS, DTYPES, NN_OPS, Call, DType, Prepared, Spec, dense_strides
from tenplug_cuda import _native
from tenplug_cuda._devices import properties
from tenplug_cuda._functions import function

Shape = tuple[int, ...]

THREADS = 256
"""Of every block, as in kernels/launch.cuh."""

MOST_ARGUMENTS = 16
"""Of one launch, as in arguments.h."""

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
        self.scalars = [Operand(position) for position in range(first_scalar, first_output)]
        self.outputs = _views(call.outputs, first_output)
        self.slots = [
            *("-" if x is None else number_slot(x.dtype) if x.number else "r" for x in call.inputs),
            *"d" * len(self.scalars),
            *("-" if out is None else "w" for out in call.outputs),
        ]
        self.steps: list[_native.Step] = []
        self._scratch = 0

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
        for views in (self.inputs, self.outputs):
            views[:] = [dense if other and other.at == view.at else other for other in views]
        return dense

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
        compiled = function(self.call.device.index, body)
        self.steps.append(_native.kernel_step(compiled, blocks, _flattened(fields)))

    def each(self, body: str, count: int, *fields: Field) -> None:
        """Add a kernel with a thread for each of `count` items."""
        self.kernel(body, ceil_div(count, THREADS), *fields)

    def finish(self) -> Prepared:
        launch = _native.launch("".join(self.slots) + "w" * bool(self._scratch), self.steps)
        return Prepared(
            launch,
            self._scratch,
            _changed_strides(self.inputs, self.call.inputs),
            _changed_strides(self.outputs, self.call.outputs),
        )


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
