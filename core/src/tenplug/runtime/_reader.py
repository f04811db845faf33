"""Reading an exported file. All of its graph is checked before a weight reaches the device."""

from __future__ import annotations

import contextlib
import math
import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tenplug.hal._device import Device
from tenplug.loader._wording import sentences
from tenplug.ops import Tensor
from tenplug.plugin import Streams, Value
from tenplug.plugin._errors import ModelFileError
from tenplug.runtime._container import read_frame, verify_weights
from tenplug.runtime._contents import Contents
from tenplug.runtime._decoding import Decoded, decode
from tenplug.runtime._mapped import MappedStorage, evict
from tenplug.runtime._specializing import specialize
from tenplug.tensor import host
from tenplug.tensor.memory import storage_of


@contextlib.contextmanager
def blaming(attempt: str) -> Iterator[None]:
    """Turn a ValueError that gives a cause into a `ModelFileError` that says what was tried."""
    try:
        yield
    except ValueError as error:
        cause = str(error) if "\n" in str(error) else sentences(str(error))
        raise ModelFileError(f"{attempt}: {cause}") from None


def checked_graph(text: bytes) -> Decoded:
    """Return the graph part of a file, which is known to be right for the example's sizes."""
    decoded = decode(text)
    specialize(decoded.contents, decoded.contents.example)
    return decoded


def read(path: Path, device: Device, *, verify: bool = True) -> Contents:
    """Return the contents of a file, with the weights on `device`."""
    with blaming(f"load: cannot read {path}"):
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            frame = read_frame(file)
            contents, stored, length = checked_graph(frame.graph)
            if length != frame.weights_length:
                raise ValueError(
                    f"its graph lists {length} bytes of weights, and it has {frame.weights_length}"
                )
            if verify:
                verify_weights(file, frame)
            # A backend borrows only writable memory. Private pages are shared until written to.
            mapping = mmap.mmap(
                file.fileno(), frame.weights_start + length, access=mmap.ACCESS_COPY
            )
        data = np.frombuffer(mapping, np.uint8)[frame.weights_start :]
        weights = {}
        for value, (name, start, end) in stored.items():
            if value.dtype.kind == "bool" and data[start:end].max(initial=0) > 1:
                raise ValueError(f"the bool weight {name} holds other bytes than 0 and 1")
            weights[value] = name, _weight(mapping, frame.weights_start + start, value, device)
    if isinstance(device._hal, Streams):
        device._hal.synchronize(device._stream())  # Calls may come on any stream.
    return contents._replace(weights=weights)


def _weight(mapping: mmap.mmap, start: int, value: Value, device: Device) -> Tensor:
    raw = host._RAW[value.dtype.itemsize]
    array = np.frombuffer(mapping, raw, math.prod(value.shape), start).reshape(value.shape)
    if (x := host.borrow(array, value.dtype, device, sole=True)) is not None:
        x._storage = MappedStorage(storage_of(x), mapping, start)
    else:
        x = host.upload(array, value.dtype, device)
        evict(mapping, start, array.nbytes)
    return x
