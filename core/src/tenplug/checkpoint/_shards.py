"""Checkpoints as model hubs lay them out: a folder with one file, or with shards and an index."""

from __future__ import annotations

import re
from pathlib import Path, PurePath

from tenplug.checkpoint._header import json_object

_FILE, _INDEX = ".safetensors", ".safetensors.index.json"
_SHARD = re.compile(r"-\d+-of-(?!0*1\.)\d+\.safetensors$")
_PICKLES = (".bin", ".ckpt", ".pt", ".pth")


def is_index(path: Path) -> bool:
    return path.name.endswith(".index.json")


def checkpoint_in(folder: Path) -> Path:
    """Return the file or the index that stands for `folder`, or raise ValueError."""
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    for usual in (f"model{_FILE}", f"model{_INDEX}"):
        if usual in names:
            return folder / usual
    found = [name for name in names if name.endswith(_INDEX)]
    found = found or [name for name in names if name.endswith(_FILE)]
    if any(map(_SHARD.search, found)):
        raise ValueError(f"it has shards, but not their index, model{_INDEX}")
    if len(found) > 1:
        raise ValueError(f"it has several checkpoints; name one of {', '.join(found)}")
    if not found:
        pickles = [name for name in names if name.endswith(_PICKLES)]
        hint = f", and pickles such as {pickles[0]} are never loaded" if pickles else ""
        raise ValueError(f"it has no {_FILE} file{hint}")
    return folder / found[0]


def read_index(index: Path) -> dict[str, Path]:
    """Return the shard of each tensor, or raise ValueError."""
    shard_of = json_object(index.read_bytes(), "it").get("weight_map")
    if not isinstance(shard_of, dict) or not all(isinstance(x, str) for x in shard_of.values()):
        raise ValueError("it has no weight_map from the names of tensors to those of files")
    shards = sorted(set(shard_of.values()))
    for shard in shards:
        if PurePath(shard).is_absolute() or ".." in PurePath(shard).parts:
            raise ValueError(f"its shard {shard} is outside its folder")
    if absent := [shard for shard in shards if not (index.parent / shard).exists()]:
        raise ValueError(f"these of its shards are missing: {', '.join(absent)}")
    return {name: index.parent / shard for name, shard in shard_of.items()}
