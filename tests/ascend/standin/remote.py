"""Calls aclnn ops on PyTorch's tensors, in a child, so that PyTorch can judge the results."""

import atexit
import functools
import pickle
from typing import Any, NamedTuple

import torch

from . import child

DTYPES = {
    torch.float32: 0,
    torch.float16: 1,
    torch.int8: 2,
    torch.int32: 3,
    torch.uint8: 4,
    torch.int16: 6,
    torch.uint16: 7,
    torch.uint32: 8,
    torch.int64: 9,
    torch.uint64: 10,
    torch.float64: 11,
    torch.bool: 12,
    torch.bfloat16: 27,
}
_ND, _CHANNELS_FIRST = 2, {2: 35, 3: 47, 4: 0, 5: 30}


class RefusedError(Exception):
    """An op was refused, or faulted. The text is the status and then CANN's message."""


class Scalar(NamedTuple):
    value: float
    dtype: torch.dtype = torch.float32


class Image(NamedTuple):
    """A tensor in the format that puts channels first: NC, NCL, NCHW or NCDHW."""

    tensor: torch.Tensor


@functools.cache
def _server(**options: Any) -> Any:
    server = child.start("import server; server.serve()", text=False, **options)
    atexit.register(server.communicate)
    return server


def aclnn(op: str, *arguments: Any, **options: Any) -> None:
    """Run `op` as if on these tensors' own memory. The options are the stand-in's."""
    storages: dict[int, torch.Tensor] = {}

    def encode(argument: Any, layout: int = _ND) -> Any:
        match argument:
            case Image(tensor):
                return encode(tensor, _CHANNELS_FIRST[tensor.ndim])
            case Scalar(value, dtype):
                return "scalar", _bytes(_storage(torch.tensor(value, dtype=dtype))), DTYPES[dtype]
            case torch.Tensor():
                storage = _storage(argument)
                storages.setdefault(storage.data_ptr(), storage)
                details = {
                    "offset": argument.storage_offset(),
                    "stored": len(storage) // argument.itemsize,
                    "dtype": DTYPES[argument.dtype],
                    "layout": layout,
                }
                number = list(storages).index(storage.data_ptr())
                return "tensor", number, list(argument.shape), argument.stride(), details
            case torch.dtype():
                return DTYPES[argument]
            case [torch.Tensor(), *_]:
                return "aclCreateTensorList", [*map(encode, argument)]
            case [bool(), *_]:
                return "aclCreateBoolArray", argument
            case [*lengths]:
                return "aclCreateIntArray", lengths
        return argument

    encoded, server = [*map(encode, arguments)], _server(**options)
    pickle.dump((op, [*map(_bytes, storages.values())], encoded), server.stdin)
    server.stdin.flush()
    status, answer = pickle.load(server.stdout)
    if status != 0:
        raise RefusedError(f"{status} {answer}")
    for storage, data in zip(storages.values(), answer, strict=True):
        memoryview(storage.numpy())[:] = data


def _storage(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _bytes(storage: torch.Tensor) -> bytes:
    return storage.numpy().tobytes()
