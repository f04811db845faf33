"""Reading the tensors of one safetensors file, with next to no memory besides their own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

import numpy as np

from tenplug.checkpoint._header import Entry, read_header
from tenplug.hal._device import Device
from tenplug.ops import Tensor
from tenplug.plugin import DType
from tenplug.plugin._errors import CheckpointError
from tenplug.tensor import host
from tenplug.tensor.memory import dense_spec, empty

# What cannot be read straight into its tensor goes there in pieces: one embedding table can be
# half of a model, so a whole second copy would show in the peak. They are few, since a backend
# with immutable arrays copies the tensor for each.
_MOST_PIECES = 32
_SMALLEST_PIECE = 1 << 18  # In elements.


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn a ValueError that gives a cause into a `CheckpointError` that names the file too."""
    try:
        yield
    except CheckpointError:
        raise
    except ValueError as error:
        raise CheckpointError(f"load: cannot read {path}: {error}.") from None


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Reader]:
    """Yield a reader of `path`, which stays on the same file even if that is replaced meanwhile."""
    with blaming(path):
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            yield Reader(file)


class Reader:
    """An open file whose header has been checked."""

    def __init__(self, file: BufferedReader) -> None:
        self._file = file
        self.entries, self.metadata = read_header(file)

    def read(self, entry: Entry, device: Device, floats: DType | None) -> Tensor:
        """Return a new tensor on `device`, cast to `floats` if that is given and it is floating."""
        dtype = floats if floats and entry.dtype.floating else entry.dtype
        out = empty(dense_spec(entry.shape, dtype, device), device._stream())
        flat, width = out.detach().reshape(-1), entry.dtype.itemsize
        self._file.seek(entry.start)
        if device._hal.host_memory and dtype is entry.dtype and dtype.kind != "bool":
            self._fill(host.read(flat))
            return out
        step = max(_SMALLEST_PIECE, out.size // _MOST_PIECES + 1)
        for start in range(0, out.size, step):
            piece = flat[start : start + step]
            raw = self._fill(np.empty(piece.size, f"V{width}"))
            if dtype is not entry.dtype:
                piece.copy_(host.upload(raw, entry.dtype, device))
            else:  # Another writer's bools may be other bytes than 0 and 1.
                host.write(piece, raw.view(np.uint8) != 0 if dtype.kind == "bool" else raw)
        return out

    def _fill(self, array: host.Array) -> host.Array:
        if self._file.readinto(array.view(np.uint8).data) != array.nbytes:
            raise ValueError("it was cut short while it was being read")
        return array
