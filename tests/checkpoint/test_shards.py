import json
import re

import numpy as np
import pytest
import safetensors.numpy

import tenplug as tp

FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
INDEX = "model.safetensors.index.json"


def write(path, **values):
    safetensors.numpy.save_file({name: np.float32([x]) for name, x in values.items()}, path)


def index(folder, **shard_of):
    (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": shard_of}))


def values(path, **options):
    return {name: x.item() for name, x in tp.load(path, **options).items()}


@pytest.fixture
def sharded(tmp_path):
    write(tmp_path / FIRST, a=1, b=2)
    write(tmp_path / SECOND, c=3)
    index(tmp_path, a=FIRST, b=FIRST, c=SECOND)
    return tmp_path


def test_shards_load_by_their_folder_or_their_index(sharded):
    assert values(sharded) == values(sharded / INDEX) == {"a": 1, "b": 2, "c": 3}
    assert values(sharded / SECOND) == {"c": 3}
    loaded = tp.load(sharded, dtype=tp.float16, device="deferred:1").values()
    assert {(x.dtype, str(x.device)) for x in loaded} == {(tp.float16, "deferred:1")}


def test_the_index_settles_duplicates_and_hides_nothing(sharded):
    write(sharded / SECOND, a=-1, c=3, unlisted=4)
    assert values(sharded) == {"a": 1, "b": 2, "c": 3, "unlisted": 4}


def test_a_folder_stands_for_its_only_or_its_usual_file(tmp_path):
    write(tmp_path / "adapter.safetensors", a=1)
    assert values(tmp_path) == {"a": 1}
    write(tmp_path / "model.safetensors", a=2)
    assert values(tmp_path) == {"a": 2}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], "no .safetensors file"),
        (["pytorch_model.bin"], "pickles such as pytorch_model.bin are never loaded"),
        (["a.safetensors", "b.safetensors"], "name one of a.safetensors, b.safetensors"),
        ([FIRST], "shards, but not their index"),
    ],
)
def test_a_folder_without_one_checkpoint_is_refused(tmp_path, names, cause):
    for name in names:
        write(tmp_path / name, a=1)
    with pytest.raises(tp.CheckpointError, match=f"{re.escape(str(tmp_path))}: .*{cause}"):
        tp.load(tmp_path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / SECOND).unlink(), f"{INDEX}: .*missing: {SECOND}"),
        (lambda folder: (folder / SECOND).write_bytes(b"123"), f"{SECOND}: .*cut short"),
        (lambda folder: (folder / INDEX).write_text("{"), f"{INDEX}: it is not valid JSON"),
        (lambda folder: (folder / INDEX).write_text("{}"), f"{INDEX}: it has no weight_map"),
        (lambda folder: index(folder, c=FIRST), f"{INDEX}: it lists c in {FIRST}, which does not"),
        (lambda folder: index(folder, a=f"../{folder.name}/{FIRST}"), "outside its folder"),
        (lambda folder: index(folder, a=str(folder / FIRST)), "outside its folder"),
        (lambda folder: index(folder, a="."), "not a regular file"),
    ],
)
def test_damaged_shards_are_refused_with_the_file_and_the_cause(sharded, damage, message):
    damage(sharded)
    with pytest.raises(tp.CheckpointError, match=message):
        tp.load(sharded)
