import hashlib
import json
import struct
import zlib

import pytest

import tenplug as tp


class File:
    """An exported file, taken apart and put together as docs/format.md says."""

    def __init__(self, path):
        self.path, data = path, path.read_bytes()
        (length,) = struct.unpack_from("<Q", data, 16)
        self.graph, self.weights = json.loads(data[64 : 64 + length]), data[64 + length :]

    def save(self, text=None, version=1):
        """Write it with the right checksums."""
        text = (text or json.dumps(self.graph)).encode()
        text += b" " * (-len(text) % 64)
        numbers = version, zlib.crc32(self.weights), len(text), len(self.weights)
        fields = b"\x89TPLUG\r\n" + struct.pack("<IIQQ", *numbers)
        self.path.unlink()  # A model may still have it mapped.
        self.path.write_bytes(fields + hashlib.sha256(fields + text).digest() + text + self.weights)
        return self.path

    def node(self, op):
        nodes = (part for node in self.graph["nodes"] for part in node.get("body", [node]))
        return next(node for node in nodes if node["op"] == op)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tplug"


@pytest.fixture
def exported(path):
    """Export a function, and return the loaded model."""

    def export(function, *examples, **options):
        tp.export(function, examples, path, **options)
        return tp.runtime.load(path)

    return export


@pytest.fixture
def dissected(path):
    """Export a function, and return its `File`."""

    def export(function, *examples, **options):
        tp.export(function, examples, path, **options)
        return File(path)

    return export
