"""A backend like a framework with immutable arrays.

Memory is `bytes`, made on first write and replaced by each later one. It has only the primitives,
only for contiguous tensors, and none for float64. The arithmetic is the reference backend's.
"""

from typing import NamedTuple

import numpy as np

from tenplug.plugin import PRIMITIVES, BackendInfo, DeviceInfo, Hal, hookimpl
from tenplug.reference import _kernels
from tenplug.reference._hal import Position


class Cell:
    def __init__(self, nbytes):
        self.nbytes = nbytes
        self.contents = None


class Handle(NamedTuple):
    cell: Cell
    offset: int

    def read(self, nbytes):
        return (self.cell.contents or b"\xff" * self.cell.nbytes)[
            self.offset : self.offset + nbytes
        ]

    def replace(self, data):
        old = Handle(self.cell, 0).read(self.cell.nbytes)
        assert self.offset + len(data) <= len(old)
        self.cell.contents = old[: self.offset] + bytes(data) + old[self.offset + len(data) :]


class FrozenHal(Hal):
    def devices(self):
        return [DeviceInfo("Frozen")]

    def allocate(self, stream, nbytes):
        return Handle(Cell(nbytes), 0)

    def view(self, buffer, offset):
        return Handle(buffer.cell, offset)

    def upload(self, stream, source, buffer):
        buffer.replace(source)

    def download(self, stream, buffer, destination):
        destination[:] = buffer.read(len(destination))


def prepare(call):
    if not call.contiguous or any(spec.dtype.name == "float64" for spec in call.specs):
        return None
    compute = _kernels.prepare(call)

    def launch(stream, *arguments):
        *arguments, out = arguments
        for i, spec in enumerate(call.inputs):
            arguments[i] = Position(np.frombuffer(arguments[i].read(spec.nbytes), np.uint8), 0)
        result = np.empty(call.outputs[0].nbytes, np.uint8)
        compute(stream, *arguments, Position(result, 0))
        out.replace(result.data)

    return launch


@hookimpl
def tenplug_backend():
    return BackendInfo("frozen", "1.0")


@hookimpl
def tenplug_hal():
    return FrozenHal()


@hookimpl
def tenplug_ops():
    return dict.fromkeys(PRIMITIVES, prepare)
