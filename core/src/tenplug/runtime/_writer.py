"""Writing an exported file."""

from __future__ import annotations

import os
from pathlib import Path

from tenplug.checkpoint._files import _checked_path
from tenplug.loader._atomic import replacing
from tenplug.runtime._container import write_frame
from tenplug.runtime._contents import Contents
from tenplug.runtime._encoding import encode
from tenplug.runtime._reader import blaming, checked_graph
from tenplug.tensor import host


def write(contents: Contents, path: str | os.PathLike[str]) -> None:
    """Replace `path` in one step. Contents that `load` would refuse raise `ModelFileError`."""
    name = _checked_path("export", path)
    with blaming(f"export: cannot write {name}"):
        if Path(name).exists() and not Path(name).is_file():
            raise ValueError("it is not a regular file")
        try:
            graph, weights = encode(contents)
        except RecursionError:
            raise ValueError("a formula is nested too deeply") from None
        checked_graph(graph)
        with replacing(name) as temporary, Path(temporary).open("wb") as file:
            write_frame(file, graph, (host._bytes(host.read(x)) for x in weights))
