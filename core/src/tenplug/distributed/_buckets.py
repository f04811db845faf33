"""Getting the elements of tensors to MPI and back, with nothing but the HAL.

MPI works on a contiguous tensor in host memory where it is. Device memory is downloaded and
uploaded. Small tensors share a bucket, since a message has a cost whatever its size.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tenplug.distributed._channel import Channel
from tenplug.ops import Tensor
from tenplug.plugin import DType
from tenplug.tensor import host
from tenplug.tensor.host import Array
from tenplug.tensor.memory import storage_of

ALONE = 8
"""A tensor that would fill more than this share of a bucket is not copied into one."""


def buckets(tensors: Sequence[Tensor], capacity: float) -> list[list[Tensor]]:
    """Return the tensors in groups of one dtype. Shapes and dtypes alone decide, so ranks agree."""
    found: list[list[Tensor]] = []
    filling: dict[DType, list[Tensor]] = {}
    room = defaultdict[DType, float](float)
    for x in tensors:
        if x.nbytes * ALONE > capacity:
            found.append([x])
        elif x.nbytes:
            if x.nbytes > room[x.dtype]:
                filling[x.dtype], room[x.dtype] = [], capacity
                found.append(filling[x.dtype])
            filling[x.dtype].append(x)
            room[x.dtype] -= x.nbytes
    return found


def _store(x: Tensor, array: Array) -> None:
    """Make a change to `array`, which was read from `x`, count for `x`."""
    storage_of(x).version += 1
    if not x.device._hal.host_memory:
        host.write(x, array)


def _parts(flat: Array, arrays: Sequence[Array]) -> Iterator[Array]:
    start = 0
    for array in arrays:
        yield flat[start : (start := start + array.size)].reshape(array.shape)


@contextlib.contextmanager
def opened(bucket: Sequence[Tensor], *, as_numbers: bool = False) -> Iterator[Array]:
    """Return a scope that gives the elements as one flat array, and keeps what is written to it.

    It is raw, unless `as_numbers`. Half precision is then widened, so that it is rounded only once.
    """
    arrays = list(map(host.to_numpy if as_numbers else host.read, bucket))
    widened = as_numbers and bucket[0].dtype.floating and bucket[0].dtype.itemsize == 2
    if len(arrays) == 1 and arrays[0].flags.c_contiguous and not widened:
        yield arrays[0].reshape(-1)
    else:
        yield (flat := np.concatenate(arrays, None, dtype=np.float32 if widened else None))
        for array, part in zip(arrays, _parts(flat, arrays), strict=True):
            array[...] = part
    for x, array in zip(bucket, arrays, strict=True):
        _store(x, array)


def reduce(channel: Channel, tensors: Sequence[Tensor], op: str, capacity: float = 0) -> None:
    """Replace each tensor by its reduction over the ranks."""
    with np.errstate(all="ignore"):  # An overflow gives an infinity, as in any op.
        for bucket in buckets(tensors, capacity):
            with opened(bucket, as_numbers=True) as flat:
                channel.all_reduce(flat, op)


def align(channel: Channel, tensors: Sequence[Tensor], capacity: float) -> None:
    """Give each tensor the values that it has on rank 0.

    One that has them is not written to, since a graph may have saved it for another backward pass.
    """
    for bucket in buckets(tensors, capacity):
        arrays = list(map(host.read, bucket))
        channel.broadcast(flat := np.concatenate(arrays, None), 0)
        for x, array, part in zip(bucket, arrays, _parts(flat, arrays), strict=True):
            if channel.rank and not np.array_equal(array, part):
                array[...] = part
                _store(x, array)
