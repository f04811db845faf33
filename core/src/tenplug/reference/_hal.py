"""Memory of the reference backend: a buffer is a position in a NumPy array of bytes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tenplug.plugin import DeviceInfo, Hal, Spec


class Position(NamedTuple):
    memory: NDArray[np.uint8]
    offset: int

    def array(self, spec: Spec) -> NDArray[Any]:
        """Return the tensor that starts here, without copying it."""
        strides = [stride * spec.dtype.itemsize for stride in spec.strides]
        return np.ndarray(spec.shape, spec.dtype.numpy, self.memory, self.offset, strides)


class NumPyHal(Hal):
    host_memory = True
    complex_numbers = True

    def devices(self) -> list[DeviceInfo]:
        return [DeviceInfo(f"NumPy {np.__version__}")]

    def allocate(self, stream: int, nbytes: int) -> Position:
        return Position(np.empty(nbytes, np.uint8), 0)

    def view(self, buffer: Position, offset: int) -> Position:
        return Position(buffer.memory, offset)

    def borrow(self, stream: int, memory: memoryview) -> Position:
        return Position(np.frombuffer(memory, np.uint8), 0)

    def upload(self, stream: int, source: memoryview, buffer: Position) -> None:
        self.host_view(stream, buffer)[: len(source)] = source

    def download(self, stream: int, buffer: Position, destination: memoryview) -> None:
        destination[:] = self.host_view(stream, buffer)[: len(destination)]

    def host_view(self, stream: int, buffer: Position) -> memoryview:
        return buffer.memory.data[buffer.offset :]
