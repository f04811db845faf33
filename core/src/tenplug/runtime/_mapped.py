"""Weights that stay in their file, and take memory only while they are in use."""

from __future__ import annotations

import contextlib
import mmap

from tenplug.tensor.memory import Storage


class MappedStorage(Storage):
    """A range of a file's private mapping, which nothing writes to."""

    __slots__ = ("_mapping", "_start")

    def __init__(self, borrowed: Storage, mapping: mmap.mmap, start: int) -> None:
        super().__init__(borrowed.handle, borrowed.nbytes, borrowed.skew)
        self._mapping, self._start = mapping, start

    def evict(self) -> None:
        evict(self._mapping, self._start, self.nbytes)


def evict(mapping: mmap.mmap, start: int, nbytes: int) -> None:
    """Give up the pages of a range. If they are read again, they come back from the file."""
    if nbytes and hasattr(mmap, "MADV_DONTNEED"):
        before = start % mmap.PAGESIZE
        with contextlib.suppress(OSError):  # A process may have locked all its pages.
            mapping.madvise(mmap.MADV_DONTNEED, start - before, before + nbytes)
