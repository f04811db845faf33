"""`save` and `load`."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from tenplug.checkpoint import _shards, _structure
from tenplug.checkpoint._reader import blaming, opened
from tenplug.hal import _device
from tenplug.hal._device import Device, DeviceLike
from tenplug.loader._atomic import replacing
from tenplug.ops import Tensor, arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import complex128
from tenplug.plugin._errors import CheckpointError, DTypeError
from tenplug.tensor import host


def save(obj: Any, path: str | os.PathLike[str], /) -> None:
    """Write tensors, numbers and strings, in any dicts and lists, to a safetensors file.

    The file is replaced in one step, so a crash or a full disk leaves the old one whole. Other
    readers see each tensor under its dotted path.
    """
    import safetensors

    name = _checked_path("save", path)
    tensors, structure = _structure.flatten(obj)
    # The writer takes addresses, so these arrays must outlive it.
    arrays = {key: np.ascontiguousarray(host.read(x)) for key, x in tensors.items()}
    specs = {
        key: safetensors.TensorSpec(
            dtype="float64" if x.dtype is complex128 else x.dtype.name,
            shape=(*x.shape, 2) if x.dtype is complex128 else x.shape,
            data_ptr=arrays[key].ctypes.data,
            data_len=x._spec.nbytes,
        )
        for key, x in tensors.items()
    }
    # "pt" tells other libraries that weights are laid out as PyTorch's are.
    metadata = {"format": "pt", _structure.METADATA_KEY: structure}
    target = Path(name)
    if target.exists() and not target.is_file():  # A pipe or a device must not be replaced.
        target.write_bytes(safetensors.serialize(specs, metadata))
        return
    with replacing(name) as temporary:
        try:
            safetensors.serialize_file(specs, temporary, metadata)
        except safetensors.SafetensorError as error:
            code = re.search(r"os error (\d+)", str(error))
            if code is None:
                raise CheckpointError(f"save: cannot write {name}: {error}.") from None
            raise OSError(int(code[1]), os.strerror(int(code[1])), name) from None


def load(
    path: str | os.PathLike[str], /, *, device: DeviceLike = None, dtype: DType | None = None
) -> Any:
    """Return what `save` wrote, or the tensors of any safetensors checkpoint as a dict.

    `path` is a file, the `.index.json` of several shards, or a folder that holds either. The
    tensors are copies on `device`, by default the current one, so the files may change afterwards.
    With `dtype`, the floating ones are cast to it as they are read.

    Reading takes little memory besides the result. For a model to take no more, build it under
    `nn.init.skip_init()` and hand it the result with `load_state_dict(..., assign=True)`.
    """
    source, where = Path(_checked_path("load", path)), _device.device(device)
    floats = None if dtype is None else arguments.dtype("load", dtype, dtype)
    if floats and not floats.floating:
        raise DTypeError(f"load: the dtype must be floating point, not {floats}.")
    if source.is_dir():
        with blaming(source):
            source = _shards.checkpoint_in(source)
    if _shards.is_index(source):
        return _load_shards(source, where, floats)
    with opened(source) as file:
        if (structure := file.metadata.get(_structure.METADATA_KEY)) is None:
            return {name: file.read(entry, where, floats) for name, entry in file.entries.items()}
        return _structure.rebuild(
            structure, file.entries, lambda entry: file.read(entry, where, floats)
        )


def _load_shards(index: Path, device: Device, floats: DType | None) -> dict[str, Tensor]:
    with contextlib.ExitStack() as stack:
        # Every header is checked first, so that a bad last shard is a quick error too.
        with blaming(index):
            shard_of = _shards.read_index(index)
            files = {
                path: stack.enter_context(opened(path)) for path in sorted({*shard_of.values()})
            }
            for name, path in shard_of.items():
                if name not in files[path].entries:
                    raise ValueError(f"it lists {name} in {path.name}, which does not have it")
        tensors = {}
        for path, file in files.items():
            with blaming(path):
                for name, entry in file.entries.items():
                    if shard_of.setdefault(name, path) == path:
                        tensors[name] = file.read(entry, device, floats)
        return tensors


def _checked_path(function: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{function}: the path must be a str or a Path, not {type(path).__name__}.")
    if not (name := os.fsdecode(path)):  # `Path` would take it for the current folder.
        raise FileNotFoundError(f"{function}: the path is empty.")
    return name
