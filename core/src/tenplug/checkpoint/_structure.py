"""Nested dicts and lists as a flat set of named tensors, plus JSON that puts them back.

Format 1: the file's metadata has the key "tenplug", holding `{"version": 1, "tree": node}`.
A node is a JSON number, string, bool or null, or an object with one of these keys:

    "dict"     a list of [key, node] pairs, where a key is a string or an integer
    "list"     a list of nodes
    "tuple"    a list of nodes
    "complex"  a number's real and imaginary parts
    "tensor"   the name of a tensor in the file; with "tied_to", the earlier one that it also is
    "pairs"    the name of a complex128 tensor, which safetensors lacks, stored as float64 (..., 2)
"""

from __future__ import annotations

import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenplug.checkpoint._header import METADATA_NAME, Entry, json_object
from tenplug.ops import Tensor
from tenplug.plugin._dtypes import complex128, float64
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
            while name in tensors or name == METADATA_NAME:  # {"a.b": x} beside {"a": {"b": y}}
                name += "_"
            tensors[name] = value
            first = first_name.setdefault((storage_of(value), value._offset, value._spec), name)
            if first != name:
                return {"tensor": name, "tied_to": first}
            return {"pairs" if value.dtype is complex128 else "tensor": name}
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
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        raise TypeError(
            f"save: {name or 'the data'} is a {type(value).__name__}. A checkpoint holds tensors,"
            " numbers and strings, in dicts and lists; for a model, save its state_dict()."
        )

    return tensors, json.dumps({"version": VERSION, "tree": node(value, ())})


def rebuild(text: str, entries: Mapping[str, Entry], read: Callable[[Entry], Tensor]) -> Any:
    """Return what `flatten` was given. Raise ValueError if `text` does not describe `entries`."""
    unread = dict(entries)
    loaded: dict[str, Tensor] = {}

    def value(node: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"its metadata is over {_MAX_DEPTH} levels deep")
        match node:
            case {"tensor": str(name), "tied_to": str(first)} if name in unread and first in loaded:
                del unread[name]
                return loaded[first]
            case {"tensor": str(name)} if name in unread:
                return loaded.setdefault(name, read(unread.pop(name)))
            case {"pairs": str(name)} if name in unread and _holds_pairs(entry := unread.pop(name)):
                joined = entry._replace(dtype=complex128, shape=entry.shape[:-1])
                return loaded.setdefault(name, read(joined))
            case {"dict": list(pairs)} if all(map(_is_item, pairs)):
                return {key: value(item, depth + 1) for key, item in pairs}
            case {"list": list(items)}:
                return [value(item, depth + 1) for item in items]
            case {"tuple": list(items)}:
                return tuple([value(item, depth + 1) for item in items])
            case {"complex": [float(real), float(imag)]}:
                return complex(real, imag)
            case str() | int() | float() | None:
                return node
        raise ValueError(
            f"its metadata has an entry that matches nothing in it: {reprlib.repr(node)}"
        )

    match json_object(text, "its metadata"):
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"it has format {version}, and this tenplug reads {VERSION}; upgrade")
        case {"version": int(), "tree": tree}:
            result = value(tree, 0)
        case _:
            raise ValueError("its metadata has no version and tree")
    if unread:
        raise ValueError(f"its metadata does not mention the tensors {sorted(unread)}")
    return result


def _holds_pairs(entry: Entry) -> bool:
    return entry.dtype is float64 and entry.shape[-1:] == (2,)


def _is_item(pair: Any) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)
