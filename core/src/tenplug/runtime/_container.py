"""The frame of an exported file: a prefix, the graph as JSON, the weights. See docs/format.md."""

from __future__ import annotations

import hashlib
import os
import struct
import zlib
from collections.abc import Iterable
from io import BufferedReader
from typing import BinaryIO, NamedTuple

from tenplug.checkpoint._header import _OTHER_FORMATS

MAGIC = b"\x89TPLUG\r\n"
"""A transfer in text mode changes the first byte or the last two."""

VERSION = 1
ALIGNMENT = 64
MAX_GRAPH_BYTES = 64 << 20

# The magic, the version, the CRC-32 of the weights, and the lengths of the graph and the weights.
# The SHA-256 of these and the graph follows them.
_FIELDS = struct.Struct("<8sIIQQ")
_PREFIX_BYTES = _FIELDS.size + hashlib.sha256().digest_size
_PIECE = 1 << 18  # It stays in the second-level cache between the read and the checksum.


class Frame(NamedTuple):
    """The graph, and where the weights lie in the file."""

    graph: bytes
    weights_start: int
    weights_length: int
    weights_crc: int


def padding(length: int) -> int:
    """Return how many bytes follow a part of this length, so that the next is aligned."""
    return -length % ALIGNMENT


def write_frame(file: BinaryIO, graph: bytes, weights: Iterable[memoryview]) -> None:
    """Write a whole file. Only one of the weights need be on the host at a time."""
    graph += b" " * padding(len(graph))
    _check_length(len(graph))
    file.write(bytes(_PREFIX_BYTES) + graph)
    crc = length = 0
    for weight in weights:
        for part in (weight, bytes(padding(len(weight)))):
            file.write(part)
            crc, length = zlib.crc32(part, crc), length + len(part)
    fields = _FIELDS.pack(MAGIC, VERSION, crc, len(graph), length)
    file.seek(0)
    file.write(fields + hashlib.sha256(fields + graph).digest())


def read_frame(file: BinaryIO) -> Frame:
    """Return the frame, or raise ValueError with the reason why the file is not whole and valid."""
    size, prefix = os.fstat(file.fileno()).st_size, file.read(_PREFIX_BYTES)
    if not MAGIC.startswith(prefix[: len(MAGIC)]):
        raise ValueError(_diagnosis(prefix))
    if len(prefix) < _PREFIX_BYTES:
        raise ValueError(f"it has only {size} bytes, so it is cut short")
    fields, digest = prefix[: _FIELDS.size], prefix[_FIELDS.size :]
    _, version, crc, graph_length, weights_length = _FIELDS.unpack(fields)
    if version > VERSION:
        raise ValueError(
            f"it has format version {version}, and this tenplug reads up to version {VERSION}."
            " Upgrade tenplug"
        )
    start = _PREFIX_BYTES + graph_length
    if size != start + weights_length:
        raise ValueError(
            f"it has {size} bytes where its prefix lists {start + weights_length}, so it is cut"
            " short or damaged"
        )
    _check_length(graph_length)
    graph = file.read(graph_length)
    if hashlib.sha256(fields + graph).digest() != digest:
        raise ValueError("its graph does not match its checksum, so it is damaged or was edited")
    if version < 1 or padding(graph_length):
        raise ValueError("its prefix is damaged")
    return Frame(graph, start, weights_length, crc)


def verify_weights(file: BufferedReader, frame: Frame) -> None:
    """Raise ValueError unless the weights match their checksum. They do not become resident."""
    file.seek(frame.weights_start)
    crc, piece = 0, memoryview(bytearray(_PIECE))
    while count := file.readinto(piece):
        crc = zlib.crc32(piece[:count], crc)
    if crc != frame.weights_crc:
        raise ValueError("its weights do not match their checksum, so it is damaged or was edited")


def _check_length(length: int) -> None:
    if length > MAX_GRAPH_BYTES:
        raise ValueError(f"its graph takes {length} bytes, and the limit is {MAX_GRAPH_BYTES}")


def _diagnosis(first: bytes) -> str:
    if first[8:10] == b'{"':
        return "it is a safetensors checkpoint, with no graph; tp.load reads those"
    for magic, cause in _OTHER_FORMATS.items():
        if first.startswith(magic) and not MAGIC.startswith(magic):
            return cause
    return "it does not start as the files of tp.export do, so it is another kind or damaged"
