"""Catching stray writes: guard bytes round what the core allocates, and snapshots of inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

import tenplug as tp
from tenplug.plugin import Buffer, Hal, NativeStream
from tenplug.tensor.memory import storage_of
from tenplug.testing._case import Array
from tenplug.testing._tolerance import Wrong

GUARD = 256
"""Bytes on either side of an allocation. So many keep the alignment that an allocator gives."""

POISON = 0xFF
"""NaN in every float type, so that reading a guard or leaving an output unwritten shows too."""


class _Padded(NamedTuple):
    whole: Buffer
    inside: Buffer
    nbytes: int
    stream: NativeStream


class Guards:
    """Stands in for a HAL towards the core, and hands it the inside of larger, poisoned buffers.

    The backend gets its own handles, which are views like any other. None is freed before the end.
    """

    def __init__(self, hal: Hal) -> None:
        self.active = True
        self._hal = hal
        self._upload, self._download = hal.upload, hal.download  # Before they are counted.
        self._padded: dict[int, _Padded] = {}
        self._unchecked: list[_Padded] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._hal, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type[Hal]:  # type: ignore[override]
        """What `isinstance` asks, when the core looks for the HAL's mixins."""
        return type(self._hal)

    def allocate(self, stream: NativeStream, nbytes: int) -> Buffer:
        if not (self.active and nbytes):
            return self._hal.allocate(stream, nbytes)
        whole = self._hal.allocate(stream, nbytes + 2 * GUARD)
        self._upload(stream, np.full(nbytes + 2 * GUARD, POISON, np.uint8).data, whole)
        padded = _Padded(whole, self._hal.view(whole, GUARD), nbytes, stream)
        self._padded[id(padded.inside)] = padded
        self._unchecked.append(padded)
        return padded.inside

    def view(self, buffer: Buffer, offset: int) -> Buffer:
        if (padded := self._padded.get(id(buffer))) is None:
            return self._hal.view(buffer, offset)
        return self._hal.view(padded.whole, GUARD + offset)

    def check(self, also: Iterable[tp.Tensor] = ()) -> None:
        """Raise `Wrong` if a guard has changed, of a buffer that is new or that is in `also`."""
        older = [self._padded.get(id(storage_of(x).handle)) for x in also]
        pending, self._unchecked = [*self._unchecked, *filter(None, older)], []
        for whole, _, nbytes, stream in pending:
            found = np.empty(nbytes + 2 * GUARD, np.uint8)
            self._download(stream, whole, found.data)
            for side, guard in (("before", found[:GUARD]), ("past", found[-GUARD:])):
                if count := np.count_nonzero(guard != POISON):
                    raise Wrong(f"{count} bytes were written {side} a buffer of {nbytes:,} bytes.")

    def retire(self) -> None:
        """Free the buffers. Dispatch plans may keep `allocate`, which now adds nothing."""
        self.active, self._padded, self._unchecked = False, {}, []


@contextlib.contextmanager
def guarded(device: tp.Device) -> Iterator[Guards]:
    """Return a scope in which new tensors have guards. None of them may be used after it."""
    backend = device._backend
    hal, guards = backend.hal, Guards(backend.hal)
    backend.hal = guards  # type: ignore[assignment]
    try:
        yield guards
    finally:
        backend.hal = hal
        guards.retire()


class Snapshot:
    """The whole allocation that a tensor lies in, as it is now."""

    def __init__(self, x: tp.Tensor) -> None:
        self.tensor = x
        self._storage = storage_of(x)
        self._version = self._storage.version
        self._before = self._read()

    @property
    def updated(self) -> bool:
        """Whether the core has since run an in-place op on it."""
        return self._storage.version != self._version

    def _read(self) -> Array:
        device, found = self.tensor.device, np.empty(self._storage.nbytes, np.uint8)
        if found.size:
            device._hal.download(device._stream(), self._storage.handle, found.data)
        return found

    def check(self, what: str, written: Iterable[tp.Tensor] = ()) -> None:
        """Raise `Wrong` if any byte has changed, but for the elements of `written`."""
        changed, excused = self._read() != self._before, False
        for x in written:
            if storage_of(x) is self._storage and x.size:
                width, excused = x.dtype.itemsize, True
                strides = [*(stride * width for stride in x.stride()), 1]
                np.ndarray((*x.shape, width), bool, changed, x._offset, strides)[...] = False
        if count := np.count_nonzero(changed):
            where = "beside the elements of" if excused else "of"
            raise Wrong(f"{count:,} bytes {where} {what} were overwritten.")
