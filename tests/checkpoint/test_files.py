import json
import os
import pickle
import re
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tenplug as tp
from tenplug.plugin import DTYPES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_awkward_tensors_are_exact_for_us_and_the_official_reader(path):
    x = tp.arange(12).reshape(3, 4)
    patterns = np.arange(65_536, dtype=np.uint16).view(ml_dtypes.bfloat16)
    tensors = {
        "transposed": x.T,
        "reversed": x[::-1, ::-2],
        "broadcast": x[0].expand(2, 4),
        "0-d": x[1, 1],
        "empty": x[:0],
        "patterns": tp.asarray(patterns),
    }
    tensors |= {name: x.to(dtype) for name, dtype in DTYPES.items() if name != "complex128"}
    tp.save(tensors, path)
    ours, official = tp.load(path), safetensors.numpy.load_file(path)
    assert list(ours) == list(tensors)
    assert official["patterns"].tobytes() == patterns.tobytes()
    for name, tensor in tensors.items():
        expected = tensor.numpy()
        for got in (ours[name].numpy(), official[name]):
            assert (got.dtype, got.shape, got.tobytes()) == (
                expected.dtype,
                expected.shape,
                expected.tobytes(),
            )


def test_complex128_is_stored_as_pairs_of_float64(path):
    z = np.array([[1 + 2j, 3 - 4j], [5j, 0.1]])
    x = tp.asarray(z).T
    tp.save({"z": x, "again": x, "0-d": x[0, 0]}, path)
    loaded = tp.load(path, dtype=tp.float16)
    assert (loaded["z"].dtype, loaded["z"].tolist()) == (tp.complex128, z.T.tolist())
    assert (loaded["again"] is loaded["z"], loaded["0-d"].item()) == (True, 1 + 2j)
    assert safetensors.numpy.load_file(path)["z"].tolist() == [
        [[1, 2], [0, 5]],
        [[3, -4], [0.1, 0]],
    ]


@pytest.mark.parametrize("device", [None, "deferred:1"])
@pytest.mark.parametrize("dtype", [None, tp.float32])
def test_tensors_larger_than_a_piece_load_whole_and_only_floats_are_cast(path, dtype, device):
    count = np.arange(2**19 + 5) % 251
    arrays = {"half": count.astype(ml_dtypes.bfloat16), "integer": count.astype(np.int16)}
    safetensors.numpy.save_file(arrays, path)
    loaded = tp.load(path, dtype=dtype, device=device)
    assert (loaded["half"].dtype, loaded["integer"].dtype) == (dtype or tp.bfloat16, tp.int16)
    assert all(np.array_equal(x.numpy(), count) for x in loaded.values())


def test_only_a_floating_dtype_can_be_asked_for(path):
    with pytest.raises(tp.DTypeError, match="load: the dtype must be floating point, not int8"):
        tp.load(path, dtype=tp.int8)


def test_any_nonzero_byte_loads_as_true(path):
    entry = {"dtype": "BOOL", "shape": [3], "data_offsets": [0, 3]}
    path.write_bytes(with_header({"mask": entry}, bytes([0, 1, 200])))
    assert tp.load(path)["mask"].numpy().tobytes() == bytes([0, 1, 1])


def test_another_writers_file_loads_onto_a_chosen_device(path):
    safetensors.numpy.save_file({"w": np.float32([1, 2])}, path)
    (loaded,) = tp.load(path, device="deferred:1").values()
    assert (str(loaded.device), loaded.tolist()) == ("deferred:1", [1, 2])


def test_nested_data_comes_back_as_it_was(path):
    plain = {"epoch": 3, 7: [None, True, ("é", 0.1, float("inf"), 1 - 2j, 2**70)], "empty": {}}
    tp.save({**plain, "a.b": tp.asarray(1), "a": {"b": tp.asarray(2)}}, path)
    loaded = tp.load(path)
    assert (loaded.pop("a.b").item(), loaded.pop("a")["b"].item(), loaded) == (1, 2, plain)


def test_a_file_of_format_1_opens():
    loaded = tp.load(Path(__file__).with_name("format_1.safetensors"))
    assert loaded["model"]["a"] is loaded["model"]["b"]
    assert loaded["model"]["a"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert loaded["state"] == {0: [0.5, ("x", None)]}


@pytest.mark.parametrize("assign", [False, True])
def test_tied_weights_stay_tied_and_are_updated_once(path, assign):
    def model():
        made = tp.nn.Sequential(tp.nn.Embedding(3, 2), tp.nn.Linear(2, 3, bias=False))
        made[1].weight = made[0].weight
        return made

    saved, restored = model(), model()
    tp.save(saved.state_dict(), path)
    restored.load_state_dict(tp.load(path), assign=assign)
    assert restored[1].weight is restored[0].weight
    assert restored[1].weight.tolist() == saved[0].weight.tolist()
    assert set(safetensors.numpy.load_file(path)) == {"0.weight", "1.weight"}
    before = restored[0].weight.numpy().copy()
    (restored[0].weight.sum() + restored[1].weight.sum()).backward()
    tp.optim.SGD(restored.parameters(), lr=0.5).step()
    assert np.array_equal(restored[1].weight.numpy(), before - 1)


@pytest.mark.parametrize("assign", [False, True])
def test_a_file_that_does_not_fit_names_every_key_and_changes_no_weight(path, assign):
    tp.save({"0.weight": tp.zeros((2, 2)), "1.weight": tp.zeros((2, 3))}, path)
    model = tp.nn.Sequential(tp.nn.Linear(2, 2), tp.nn.Linear(2, 3))
    before = [x.tolist() for x in model.parameters()]
    with pytest.raises(tp.StateDictError, match=r"(?s)0.bias is.*1.bias is.*1.weight has shape"):
        model.load_state_dict(tp.load(path), assign=assign)
    assert [x.tolist() for x in model.parameters()] == before


def test_a_file_cut_at_any_length_is_refused(path):
    tp.save({"w": tp.ones(3)}, path)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(tp.CheckpointError, match=re.escape(str(path)) + ".*cut short"):
            tp.load(path)


def with_header(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (pickle.dumps({"w": 1}), "pickle"),
        (b"PK\x03\x04" + bytes(99), "torch.save"),
        ((2**42).to_bytes(8, "little") + b"{}", "too few for its header"),
        (
            with_header({"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}),
            "cut short",
        ),
        (
            with_header({"w": {"dtype": "F8_E5M2", "shape": [1], "data_offsets": [0, 1]}}, b"1"),
            "dtype F8_E5M2",
        ),
        (with_header({"__metadata__": {"tenplug": '{"version": 2}'}}), "format 2"),
        (
            with_header({"__metadata__": {"tenplug": '{"version": 1, "tree": {"tensor": "w"}}'}}),
            "matches nothing",
        ),
    ],
    ids=["lfs", "pickle", "zip", "huge header", "huge tensor", "dtype", "newer", "edited"],
)
def test_other_files_are_refused_with_the_path_and_the_cause(path, contents, cause):
    path.write_bytes(contents)
    with pytest.raises(tp.CheckpointError, match=f"{re.escape(str(path))}: .*{cause}"):
        tp.load(path)


def test_missing_files_and_folders_are_the_usual_errors(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        tp.load(path)
    with pytest.raises(FileNotFoundError, match=f"{path.name}/inner"):
        tp.save({}, path / "inner")
    with pytest.raises(TypeError, match=r"model is a Linear.*state_dict"):
        tp.save({"model": tp.nn.Linear(1, 1)}, path)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("handler", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "killed"])
def test_a_save_that_fails_midway_leaves_the_old_file(path, handler):
    tp.save({"w": tp.ones(3)}, path)
    source = f"""if True:
        import resource, signal, tenplug as tp
        x = tp.zeros(10**6, device="reference")
        signal.signal(signal.SIGXFSZ, signal.{handler})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
        tp.save({{"w": x}}, {str(path)!r})
    """
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    if handler == "SIG_IGN":
        assert f"OSError: [Errno 27] File too large: '{path}'" in done.stderr
        assert list(path.parent.iterdir()) == [path]
    else:
        assert done.returncode == -signal.SIGXFSZ
    assert tp.load(path)["w"].tolist() == [1, 1, 1]


def test_saving_behaves_as_any_programs_does(path):
    previous = os.umask(0o027)
    try:
        tp.save({"w": tp.ones(3)}, path)
    finally:
        os.umask(previous)
    assert path.stat().st_mode & 0o777 == 0o640
    path.chmod(0o664)
    link, loaded = path.with_name("latest"), tp.load(path)
    link.symlink_to(path.name)
    tp.save({"w": loaded["w"] * 2}, link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o664)
    assert (loaded["w"].tolist(), tp.load(path)["w"].tolist()) == ([1, 1, 1], [2, 2, 2])


def test_a_reader_of_the_old_file_is_not_disturbed_by_a_save(path):
    tp.save({"w": tp.ones(3)}, path)
    with safetensors.safe_open(path, "numpy") as mapped:
        tp.save({"w": tp.zeros(1)}, path)
        assert mapped.get_tensor("w").tolist() == [1, 1, 1]


def test_loaded_tensors_and_their_file_are_independent(path):
    tp.save({"w": tp.ones(3)}, path)
    whole, loaded = path.read_bytes(), tp.load(path)
    loaded["w"].mul_(2)
    assert path.read_bytes() == whole
    path.write_bytes(b"")
    assert loaded["w"].tolist() == [2, 2, 2]


def test_training_resumes_bit_for_bit_in_a_new_process(program, tmp_path):
    def train(steps, start, end):
        program(f"""
            from tenplug import nn
            tp.random.seed({steps[0]})
            model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
            optimizer = tp.optim.AdamW(model.parameters(), lr=0.1)
            if {start is not None}:
                saved = tp.load({str(tmp_path / str(start))!r})
                model.load_state_dict(saved["model"])
                optimizer.load_state_dict(saved["optimizer"])
                tp.random.set_state(saved["random"])
            for _ in {steps}:
                optimizer.zero_grad()
                model(tp.random.normal((6, 4))).square().mean().backward()
                optimizer.step()
                optimizer.param_groups[0]["lr"] *= 0.8
            state = dict(model=model.state_dict(), optimizer=optimizer.state_dict())
            tp.save(state | dict(random=tp.random.get_state()), {str(tmp_path / end)!r})
        """)
        return {
            name: x.tobytes() for name, x in safetensors.numpy.load_file(tmp_path / end).items()
        }

    half = train(range(5), None, "half")
    assert train(range(5, 10), "half", "resumed") == train(range(10), None, "whole") != half
