"""Writing and reading safetensors files."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from tenplug.checkpoint import _structure
from tenplug.hal import _device
from tenplug.hal._device import DeviceLike
from tenplug.loader._atomic import replacing
from tenplug.ops import Tensor
from tenplug.plugin import DTYPES
from tenplug.plugin._errors import CheckpointError
from tenplug.tensor import host

_PREFIXES = {"signed": "I", "unsigned": "U", "float": "F", "complex": "C"}
_IRREGULAR = {"bool": "BOOL", "bfloat16": "BF16"}
_DTYPE_OF_CODE = {
    _IRREGULAR.get(name) or f"{_PREFIXES[each.kind]}{8 * each.itemsize}": each
    for name, each in DTYPES.items()
}

_OTHER_FORMATS = {
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` to get the real file",
    b"PK\x03\x04": "it is a zip archive, as torch.save writes; pickles are never loaded",
    **{
        bytes([0x80, protocol]): "it is a pickle; those are never loaded"
        for protocol in range(2, 6)
    },
}


def save(obj: Any, path: str | os.PathLike[str], /) -> None:
    """Write tensors, numbers and strings, in any dicts and lists, to a safetensors file.

    The file is replaced in one step, so a crash or a full disk leaves the old one whole. Other
    readers see each tensor under its dotted path.
    """
    name = _checked_path("save", path)
    tensors, structure = _structure.flatten(obj)
    # The writer takes addresses, so these arrays must outlive it.
    arrays = {key: np.ascontiguousarray(host.read(x)) for key, x in tensors.items()}
    specs = {
        key: safetensors.TensorSpec(
            dtype=x.dtype.name,
            shape=x.shape,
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


def load(path: str | os.PathLike[str], /, *, device: DeviceLike = None) -> Any:
    """Return what `save` wrote, or the tensors of any safetensors file as a dict.

    The tensors are copies on `device`, by default the current one: the file may change afterwards.
    """
    name, where = _checked_path("load", path), _device.device(device)
    with Path(name).open("rb") as file:
        start = file.read(32)
    try:
        with safetensors.safe_open(name, "numpy", backend="pread") as reader:

            def read(key: str) -> Tensor:
                code = reader.get_slice(key).get_dtype()
                if code not in _DTYPE_OF_CODE:
                    raise ValueError(f"{key} has the dtype {code}, which tenplug does not have")
                dtype = _DTYPE_OF_CODE[code]
                _ = dtype.numpy  # This teaches NumPy bfloat16, which the reader needs.
                return host.upload_values(reader.get_tensor(key), dtype, where)

            keys, structure = (
                reader.offset_keys(),
                (reader.metadata() or {}).get(_structure.METADATA_KEY),
            )
            if structure is None:
                return {key: read(key) for key in keys}
            return _structure.rebuild(structure, set(keys), read)
    except (safetensors.SafetensorError, ValueError, TypeError, RecursionError) as error:
        cause = _diagnose(start, Path(name).stat().st_size, str(error))
        raise CheckpointError(f"load: cannot read {name}: {cause}.") from None


def _diagnose(start: bytes, size: int, complaint: str) -> str:
    """Return what is wrong with a file, from its first bytes, its size and the reader's words."""
    header = int.from_bytes(start[:8], "little")
    if start[8:9] != b"{":
        for magic, cause in _OTHER_FORMATS.items():
            if start.startswith(magic):
                return cause
    if size < 8 + header:
        return f"it has {size} bytes, too few for its header, so it is cut short or not safetensors"
    if "not fully covered" in complaint:
        return f"its {size} bytes are not what its header lists, so it is cut short or damaged"
    return complaint.rstrip(".")


def _checked_path(function: str, path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{function}: the path must be a str or a Path, not {type(path).__name__}.")
    return os.fsdecode(path)
