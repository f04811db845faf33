"""Writable bytes, as the contract has them, made of a framework's immutable, typed tensors."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tenplug.plugin import DeviceInfo, DType, Hal
from tenplug_frameworks._array import Array, concat, constant, from_bytes
from tenplug_frameworks._framework import INT8, Framework
from tenplug_frameworks._importing import contained

_turn = threading.RLock()
"""One thread computes at a time. MindSpore crashes otherwise, and of two writes to different parts
of a cell, each of which replaces the whole, one would be lost.
"""


class Cell:
    """An allocation. It holds one tensor from its first write on, and each write replaces that.

    The tensor has the dtype and the shape in which it was last used, so that in the common case,
    where one op reads the whole of what another wrote, the framework has nothing to do.
    """

    __slots__ = ("_array", "_framework", "nbytes")

    def __init__(self, framework: Framework, nbytes: int) -> None:
        self.nbytes = nbytes
        self._framework = framework
        self._array: Array | None = None

    @property
    def dtype(self) -> DType:
        """The dtype that can be read without reinterpreting."""
        return INT8 if self._array is None else self._array.dtype

    def read(self, offset: int, count: int, dtype: DType) -> Array:
        """Return the `count` elements that start `offset` bytes in, in any shape."""
        nbytes = count * dtype.itemsize
        if nbytes == self.nbytes:
            return self._whole(dtype)
        unit = self._unit(offset, dtype)
        start, stop = offset // unit.itemsize, (offset + nbytes) // unit.itemsize
        return self._whole(unit).reshape(-1).rows(start, stop).bitcast(dtype)

    def write(self, offset: int, array: Array) -> None:
        """Put the elements of `array`, in row-major order, `offset` bytes in."""
        nbytes = array.size * array.dtype.itemsize
        if nbytes == self.nbytes:
            self._array = array
            return
        unit = self._unit(offset, array.dtype)
        start, stop = offset // unit.itemsize, (offset + nbytes) // unit.itemsize
        old = self._whole(unit).reshape(-1)
        before = [old.rows(0, start)] if start else []
        after = [old.rows(stop, old.size)] if stop < old.size else []
        self._array = concat([*before, array.bitcast(unit).reshape(-1), *after])

    def _unit(self, offset: int, dtype: DType) -> DType:
        """Return `dtype` if the cell can be cut into such elements at `offset`, or else bytes."""
        return INT8 if offset % dtype.itemsize or self.nbytes % dtype.itemsize else dtype

    def _whole(self, dtype: DType) -> Array:
        if self._array is None:
            count = self.nbytes // dtype.itemsize
            self._array = constant(self._framework, 0, dtype).broadcast(count)
        self._array = self._array.bitcast(dtype)
        return self._array


class Handle(NamedTuple):
    cell: Cell
    offset: int


@contextmanager
def using(framework: Framework, task: str) -> Iterator[None]:
    """Have the framework and its cells to oneself, and get `MemoryError` for a lack of memory."""
    try:
        with _turn:
            yield
    except Exception as error:
        if not framework.is_out_of_memory(error):
            raise
        raise MemoryError(f"{task}: {framework.device.name} is out of memory.") from error


def host_bytes() -> int:
    """Return the size of the machine's memory."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class FrameworkHal(Hal):
    """The one device of a framework. It keeps its own work in order, so there are no streams."""

    fork_safe = False  # A forked child has none of the threads that the frameworks compute on.

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        self.subnormals = framework.subnormals

    def devices(self) -> list[DeviceInfo]:
        return [self._framework.device]

    def open(self, index: int) -> int:
        with contained({}):
            self._framework.open()
        return index

    def allocate(self, stream: int, nbytes: int) -> Handle:
        device = self._framework.device
        if 0 < device.total_memory < nbytes:
            raise MemoryError(f"{device.name} has {device.total_memory:,} bytes in all.")
        return Handle(Cell(self._framework, nbytes), 0)

    def view(self, buffer: Handle, offset: int) -> Handle:
        return Handle(buffer.cell, buffer.offset + offset)

    def upload(self, stream: int, source: memoryview, buffer: Handle) -> None:
        if source.nbytes:
            with using(self._framework, "upload"):
                buffer.cell.write(buffer.offset, from_bytes(self._framework, source, INT8))

    def download(self, stream: int, buffer: Handle, destination: memoryview) -> None:
        if not destination.nbytes:
            return
        cell, offset = buffer
        dtype = cell.dtype
        if offset % dtype.itemsize or destination.nbytes % dtype.itemsize:
            dtype = INT8
        with using(self._framework, "download"):
            array = cell.read(offset, destination.nbytes // dtype.itemsize, dtype)
            destination[:] = self._framework.to_host(array.native).ravel().view("u1").data
