"""Nested dicts and lists as a flat set of named tensors, plus JSON that puts them back.

Format 1: the file's metadata has the key "tenplug", holding `{"version": 1, "tree": node}`.
A node is a JSON number, string, bool or null, or an object with one of these keys:

    "dict"    a list of [key, node] pairs, where a key is a string or an integer
    "list"    a list of nodes
    "tuple"   a list of nodes
    "tensor"  the name of a tensor in the file; with "tied_to", the earlier one that it also is
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from tenplug.ops import Tensor
from tenplug.tensor.memory import storage_of

VERSION = 1
METADATA_KEY = "tenplug"
_MAX_DEPTH = 64


def flatten(value: Any) -> tuple[dict[str, Tensor], str]:
    """Return the tensors in `value` under their dotted paths, and the JSON."""
    tensors: dict[str, Tensor] = {}
    first_name: dict[Any, str] = {}

    def node(value: Any, path: tuple[str | int, ...]) -> Any:
        name = ".".join(map(str, path))
        if len(path) > _MAX_DEPTH:
            raise ValueError(
                f"save: the data contains itself, or is over {_MAX_DEPTH} levels deep."
            )
        if isinstance(value, Tensor):
            name = name if path else "tensor"
            while name in tensors or name == "__metadata__":  # {"a.b": x} beside {"a": {"b": y}}
                name += "_"
            tensors[name] = value
            first = first_name.setdefault((storage_of(value), value._offset, value._spec), name)
            return {"tensor": name} if first == name else {"tensor": name, "tied_to": first}
        if isinstance(value, Mapping):
            for key in value:
                if not isinstance(key, str | int):
                    raise TypeError(f"save: the key {key!r} is not a string or an integer.")
            return {"dict": [[key, node(item, (*path, key))] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            kind = "list" if isinstance(value, list) else "tuple"
            return {kind: [node(item, (*path, index)) for index, item in enumerate(value)]}
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, str | int | float | None):
            return value
        raise TypeError(
            f"save: {name or 'the data'} is a {type(value).__name__}. A checkpoint holds tensors,"
            " numbers and strings, in dicts and lists; for a model, save its state_dict()."
        )

    return tensors, json.dumps({"version": VERSION, "tree": node(value, ())})


def rebuild(text: str, names: Collection[str], read: Callable[[str], Tensor]) -> Any:
    """Return what `flatten` was given. Raise ValueError if `text` does not describe `names`."""
    loaded: dict[str, Tensor] = {}

    def value(node: Any) -> Any:
        match node:
            case {"tensor": str(name), "tied_to": str(first)} if first in loaded:
                return loaded.setdefault(name, loaded[first])
            case {"tensor": str(name)} if name in names:
                return loaded.setdefault(name, read(name))
            case {"dict": list(pairs)}:
                return {key: value(item) for key, item in pairs}
            case {"list": list(items)}:
                return list(map(value, items))
            case {"tuple": list(items)}:
                return tuple(map(value, items))
            case str() | int() | float() | None:
                return node
        raise ValueError(f"its metadata has an entry that matches nothing in it: {node!r:.80}")

    match json.loads(text):
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"it has format {version}, and this tenplug reads {VERSION}; upgrade")
        case {"version": int(), "tree": tree}:
            result = value(tree)
        case _:
            raise ValueError("its metadata has no version and tree")
    if unlisted := set(names) - loaded.keys():
        raise ValueError(f"its metadata does not mention the tensors {sorted(unlisted)}")
    return result
