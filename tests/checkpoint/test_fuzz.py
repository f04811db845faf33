"""Damaged files either load as the official reader loads them, or raise `CheckpointError`."""

import copy
import json
import random

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tenplug as tp

ROUNDS = 1000
ODD_VALUES = [
    *(None, True, -1, 0, 1, 2, 8, 24, 0.5, 2**31, 2**63, 2**64, 10**30, float("nan")),
    *("", "F32", "F64", "U8", "BOOL", "F8_E4M3", "a", "b.0", "\0"),
    *([], [0], [0, 0], [2, 1], [6], [3, 2], [0, 2**62], [1] * 99, [[1]], [[], []], [1.0, 2.0]),
    *({}, {"tensor": "a"}, {"pairs": "a"}, {"dict": [[[], 1]]}, {"tensor": "b.1", "tied_to": "z"}),
]


def split(whole):
    end = 8 + int.from_bytes(whole[:8], "little")
    return json.loads(whole[8:end]), whole[end:]


def joined(header, data):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def places(tree):
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    for key in keys:
        yield tree, key
        yield from places(tree[key])


def edited(rng, tree):
    parent, key = rng.choice(list(places(tree)))
    if rng.random() < 0.2:
        del parent[key]
    else:
        parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))
    return tree


def damage_bytes(rng, whole):
    damaged = bytearray(whole)
    for _ in range(rng.randint(1, 3)):
        at, count = rng.randrange(len(damaged)), rng.choice([1, 1, 1, 4])
        new = rng.choice([rng.randbytes(count), bytes(rng.choices(b'019-.e"[]{},: ', k=count))])
        damaged[at : at + rng.choice([count, count, count, 0, 9])] = new
    return bytes(damaged)


def damage_header(rng, whole):
    header, data = split(whole)
    return joined(edited(rng, header), data)


def damage_structure(rng, whole):
    header, data = split(whole)
    structure = edited(rng, json.loads(header["__metadata__"]["tenplug"]))
    header["__metadata__"]["tenplug"] = json.dumps(structure)
    return joined(header, data)


def outcomes(path, damage):
    """Yield the bytes of each damaged file that is not refused, with what it loads as."""
    rng, whole, refused = random.Random(0), path.read_bytes(), 0
    for _ in range(ROUNDS):
        path.write_bytes(damaged := damage(rng, whole))
        try:
            yield damaged, tp.load(path)
        except tp.CheckpointError as error:
            assert str(error).startswith(f"load: cannot read {path}: ")
            refused += 1
    assert ROUNDS / 2 < refused < ROUNDS


@pytest.mark.parametrize("damage", [damage_bytes, damage_header])
def test_whatever_loads_is_what_the_official_reader_sees(tmp_path, damage):
    arrays = {
        "a": np.arange(6, dtype=np.float32).reshape(2, 3),
        "b": np.arange(9, dtype=np.int64),
        "empty": np.zeros((0, 2), np.float16),
        "0-d": np.array(7, np.uint8),
    }
    safetensors.numpy.save_file(arrays, path := tmp_path / "file", {"format": "pt"})
    for damaged, loaded in outcomes(path, damage):
        official = {
            name: (tuple(entry["shape"]), bytes(entry["data"]))
            for name, entry in safetensors.deserialize(damaged)
        }
        assert official == {
            name: (x.shape, official[name][1] if x.dtype is tp.bool else x.numpy().tobytes())
            for name, x in loaded.items()
        }


@pytest.mark.parametrize("damage", [damage_bytes, damage_header, damage_structure])
def test_whatever_loads_of_nested_data_can_be_saved_again(tmp_path, damage):
    a = tp.ones((3, 2), dtype=tp.float64)
    tp.save({"a": a, "b": [tp.arange(9), a, (1j, None)], 3: {"lr": 0.1}}, path := tmp_path / "file")
    for _, loaded in outcomes(path, damage):
        tp.save(loaded, tmp_path / "again")


@pytest.mark.parametrize("depth", [100, 100_000])
def test_deep_nesting_is_refused(tmp_path, depth):
    tree = '{"list": [' * depth + "]}" * depth
    header = {"__metadata__": {"tenplug": f'{{"version": 1, "tree": {tree}}}'}}
    (path := tmp_path / "file").write_bytes(joined(header, b""))
    with pytest.raises(tp.CheckpointError, match="its metadata is"):
        tp.load(path)
