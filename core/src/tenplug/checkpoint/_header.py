"""The header of a safetensors file: its length in 8 bytes, then JSON that lists the tensors."""

from __future__ import annotations

import json
import math
import os
from typing import Any, BinaryIO, NamedTuple

from tenplug.plugin import DTYPES, MAX_RANK, DType
from tenplug.plugin._spec import Shape

METADATA_NAME = "__metadata__"

_LONGEST = 100_000_000  # The format's own limit, in bytes.

_PREFIXES = {"signed": "I", "unsigned": "U", "float": "F", "complex": "C"}
_IRREGULAR = {"bool": "BOOL", "bfloat16": "BF16"}
_DTYPE_OF_CODE = {
    _IRREGULAR.get(name) or f"{_PREFIXES[each.kind]}{8 * each.itemsize}": each
    for name, each in DTYPES.items()
}

_OTHER_FORMATS = {
    b"version https://git-lfs": "it is a Git LFS pointer; run `git lfs pull` to get the real file",
    b"PK\x03\x04": "it is a zip archive, as torch.save writes; pickles are never loaded",
    b"GGUF": "it is a GGUF file, which tenplug does not read",
    b"\x89TPLUG": "it is an exported model; tp.runtime.load reads those",
    **{
        bytes([0x80, protocol]): "it is a pickle; those are never loaded"
        for protocol in range(2, 6)
    },
}


class Entry(NamedTuple):
    """One tensor, in row-major order between two positions in the file."""

    start: int
    end: int
    dtype: DType
    shape: Shape


class Header(NamedTuple):
    entries: dict[str, Entry]  # In the order of their data.
    metadata: dict[str, str]


def read_header(file: BinaryIO) -> Header:
    """Return the header, or raise ValueError with the reason why the file is not whole and valid.

    The entries cover the rest of the file exactly, so reading them takes no more than its size.
    """
    size, first = os.fstat(file.fileno()).st_size, file.read(32)
    length = int.from_bytes(first[:8], "little")
    if size < 8 + length or length > _LONGEST:
        raise ValueError(_diagnosis(first, size, length))
    file.seek(8)
    listed = json_object(file.read(length), "its header")
    metadata = listed.pop(METADATA_NAME, None)
    metadata = {} if metadata is None else metadata
    if not isinstance(metadata, dict) or not all(isinstance(x, str) for x in metadata.values()):
        raise ValueError("its metadata is not a table of strings")
    position = 8 + length
    entries = [(name, _entry(name, fields, position)) for name, fields in listed.items()]
    entries.sort(key=lambda named: (named[1].start, named[1].end))
    for name, entry in entries:
        if entry.start != position:
            raise ValueError(f"its header is damaged: {name} overlaps other data or leaves a gap")
        position = entry.end
    if position != size:
        raise ValueError(
            f"it has {size} bytes where its header lists {position}, so it is cut short or damaged"
        )
    return Header(dict(entries), metadata)


def json_object(text: bytes | str, what: str) -> dict[str, Any]:
    """Return the JSON object in `text`, or raise ValueError saying that `what` is none."""
    try:
        value = json.loads(text if isinstance(text, str) else text.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not a JSON object")
    return value


def _diagnosis(first: bytes, size: int, length: int) -> str:
    """Return what a file is whose first bytes cannot be the length of a header."""
    if first[8:9] != b"{":
        for magic, cause in _OTHER_FORMATS.items():
            if first.startswith(magic):
                return cause
    if size < 8 + length:
        return f"it has {size} bytes, too few for its header, so it is cut short or not safetensors"
    return f"its header would take {length} bytes, so it is damaged or not safetensors"


def _entry(name: str, fields: Any, data_start: int) -> Entry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [start, end]} if all(
            type(number) is int and number >= 0 for number in (start, end, *shape)
        ):
            pass
        case _:
            raise ValueError(f"its header is damaged: {name} needs a dtype, a shape and offsets")
    if code not in _DTYPE_OF_CODE:
        raise ValueError(f"{name} has the dtype {code}, which tenplug does not have")
    if len(shape) > MAX_RANK:
        raise ValueError(f"{name} has {len(shape)} axes, and a tensor can have {MAX_RANK}")
    dtype = _DTYPE_OF_CODE[code]
    # A size of 0 would hide absurd ones beside it.
    if math.prod(shape) * dtype.itemsize != end - start or math.prod(filter(None, shape)) >= 2**56:
        raise ValueError(
            f"its header is damaged: {name} cannot be {dtype} of shape {tuple(shape)} in"
            f" {end - start} bytes"
        )
    return Entry(data_start + start, data_start + end, dtype, tuple(shape))
