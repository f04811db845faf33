import json
import math
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn
from tenplug.plugin import DTYPES, Graph, Node, Span, Value
from tenplug.runtime import _container, _decoding
from tenplug.runtime._contents import Contents
from tenplug.runtime._decoding import decode
from tenplug.runtime._encoding import encode
from tenplug.runtime._formulas import Formula
from tenplug.runtime._nodes import fused
from tenplug.runtime._writer import write

N = Formula("n")


def contents_of(node, outputs=None, weights=None):
    graph = Graph((), (node,) if node else (), outputs or node.outputs)
    names = [f"y{number}" for number in range(len(graph.outputs))]
    inputs = {"x": Value((N,), tp.float32)}
    return Contents(graph, inputs, names, "tuple", weights or {}, None, [], {"n": 2})


def refused(path, cause, **options):
    with pytest.raises(tp.ModelFileError, match=cause) as caught:
        tp.runtime.load(path, **options)
    assert str(caught.value).startswith(f"load: cannot read {path}: ")


@pytest.fixture
def file(dissected):
    layer = nn.Linear(3, 4)
    return dissected(lambda x: (layer(x).relu() * 2)[:, 1:].reshape(-1), tp.ones((2, 3)))


@pytest.mark.parametrize("batch", [0, 1, 3])
def test_the_file_of_version_1_still_runs(batch):
    # Never make this file again: it stands for those that users have kept.
    model = tp.runtime.load(Path(__file__).with_name("format_1.tplug"))
    weight, bias = np.sin(np.arange(54)).reshape(3, 2, 3, 3), np.array([-0.5, 0, 0.5])
    images = np.cos(np.arange(batch * 50)).reshape(batch, 2, 5, 5).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), (2, 3))
    features = np.einsum("nchwij,ocij->nohw", windows, weight) + bias[:, None, None]
    expected = (np.maximum(features, 0) * 0.5 + 1)[:, :, ::-2].reshape(batch, 18)
    results = model(images=images)
    np.testing.assert_allclose(results["features"].numpy(), expected, atol=1e-5)
    np.testing.assert_allclose(results["total"].numpy(), expected.sum(0), atol=1e-5)


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, False, 0, 1, 1.0, -0.0, 5e-324, 0.1, math.inf, -math.inf, math.nan),
        *(2**64 - 1, -(10**200), 1j, complex(-0.0, math.inf), "ortho", "é", tp.bfloat16, ()),
        (1, (True, None), Span(4, N, -2)),
        (Formula("*", (N, 1)), Formula("*", (N, 1.0)), Formula("max", (N, -math.inf))),
        (("select", {"picks": (None, Span(0, Formula("//", (N, 2))))}), ("diagonal", {})),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_every_kind_of_argument_comes_back_as_it_was(value):
    node = Node("any", (value,), (Value((), tp.bool), None), (value,), {"name": value})
    text, _ = encode(contents_of(node, node.outputs[:1]))
    json.loads(text, parse_constant=pytest.fail)  # Other languages can read it too.
    assert repr(decode(text).contents.graph.nodes[0][:5]) == repr(node[:5])


def test_weights_keep_their_bits_are_aligned_and_are_stored_once(path):
    rng = np.random.default_rng(0)
    tensors = [tp.zeros((0, 2)), tp.asarray(-0.0), tp.asarray([[True, False]] * 3).T]
    for dtype in DTYPES.keys() - {"bool"}:
        raw = rng.integers(0, 256, 6 * DTYPES[dtype].itemsize, np.uint8)
        tensors.append(tp.asarray(raw.view(DTYPES[dtype].numpy).reshape(2, 3)).T)
    weights = {Value(x.shape, x.dtype): ("w", x) for x in (*tensors, tensors[-1].detach())}
    write(contents_of(None, tuple(weights), weights), path)
    results = tp.runtime.load(path)(tp.ones(1))
    for result, (_, x) in zip(results, weights.values(), strict=True):
        assert (result.shape, result.dtype) == (x.shape, x.dtype)
        assert result.numpy().tobytes() == x.numpy().tobytes()
    data = path.read_bytes()
    assert data.count(tensors[-1].numpy().tobytes()) == 1
    assert all(data.find(x.numpy().tobytes()) % 64 == 0 for x in tensors[3:])


def test_a_fused_node_keeps_its_body(file):
    assert [part["op"] for part in file.graph["nodes"][0]["body"]] == ["linear", "relu", "multiply"]


@pytest.mark.parametrize("count", [0, 1, 300])
@pytest.mark.parametrize("product", [False, True])
def test_a_fused_node_may_be_longer_or_shorter_than_the_compiler_makes_them(path, product, count):
    def new():
        return Value((2, 2), tp.float32)

    terms = [np.float32([[n, 1], [0, -n]]) for n in range(count + 1)]
    inputs = {f"x{n}": new() for n in range(count + 1)}
    first, *rest = inputs.values()
    body = [Node("matmul" if product else "multiply", (first, first), (new(),))]
    for x in rest:
        body.append(Node("add", (x, body[-1].out), (new(),)))
    graph = Graph(tuple(inputs.values()), (fused(body, body[-1].outputs),), body[-1].outputs)
    write(Contents(graph, inputs, ["y"], "tensor", {}, None, [], {}), path)
    start = terms[0] @ terms[0] if product else terms[0] ** 2
    np.testing.assert_array_equal(tp.runtime.load(path)(*terms).numpy(), sum(terms[1:], start))


def test_a_file_cut_at_any_length_or_changed_in_any_byte_is_refused(file):
    whole = file.path.read_bytes()
    with file.path.open("r+b", buffering=0) as raw:
        for position, byte in enumerate(whole):
            os.pwrite(raw.fileno(), bytes([byte ^ 1 << position % 8]), position)
            refused(file.path, "damaged|format version")
            os.pwrite(raw.fileno(), bytes([byte]), position)
        for length in (len(whole) + 1, *reversed(range(len(whole)))):
            raw.truncate(length)
            refused(file.path, "cut short")


def test_only_the_checksum_of_the_weights_can_be_skipped(file):
    whole = file.path.read_bytes()
    file.path.write_bytes(whole.replace(b"relu", b"silu"))
    refused(file.path, "its graph does not match its checksum", verify=False)
    file.path.write_bytes(whole[:-1] + b"!")
    refused(file.path, "its weights do not match their checksum")
    assert tp.runtime.load(file.path, verify=False)(tp.ones((1, 3))).shape == (3,)


def test_a_newer_file_names_both_versions(file):
    refused(file.save(version=7), "format version 7, and this tenplug reads up to version 1")


def test_other_files_are_named_for_what_they_are(path, file):
    with pytest.raises(tp.CheckpointError, match=r"tp\.runtime\.load reads those"):
        tp.load(path)
    tp.save({"w": tp.ones(2)}, path)
    refused(path, "safetensors")
    path.write_bytes(pickle.dumps([1]))
    refused(path, "pickle")
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    refused(path, "Git LFS")
    refused(path.parent, "not a regular file")
    with pytest.raises(FileNotFoundError):
        tp.runtime.load(path.with_name("absent"))


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda f: f.node("relu").update(op="system"), r"\(system\): this op is unknown"),
        (lambda f: f.node("relu").update(op="softmax"), "only a product and elementwise"),
        (lambda f: f.node("relu").update(inputs=[{"value": 5}]), "value 5 is read where"),
        (lambda f: f.node("select").update(inputs=[{"value": 3}]), "value 3 is read where"),
        (lambda f: f.node("select")["attrs"]["picks"][1].update(span=[2, 3, 1]), "outside"),
        (lambda f: f.node("reshape")["attrs"].update(shape=[7]), "cannot reshape"),
        (lambda f: f.node("multiply")["inputs"].__setitem__(1, 2**2000), "1024 bits"),
        (lambda f: f.node("relu").update(scalars=json.loads("[" * 20 + "]" * 20)), "nested"),
        (lambda f: f.graph["weights"][0].update(shape=[2, 6]), "shapes such as"),
        (lambda f: f.graph["weights"][1].update(offset=0), "overlaps"),
        (lambda f: f.graph["weights"][0].update(dtype="float8"), "float8"),
        (lambda f: f.graph["inputs"][0].update(shape=[1] * 33), "33 axes"),
        (lambda f: f.graph["inputs"][0].update(name="\x1b[2J"), "printable"),
        (lambda f: f.graph["updates"].append({"old": 1, "new": 1}), "no input"),
        (lambda f: f.graph["updates"].append({"old": 0, "new": 1}), "cannot replace"),
        (lambda f: f.graph.update(code="import os"), "no others"),
        (lambda f: setattr(f, "weights", f.weights[:64]), "lists 128 bytes of weights"),
    ],
)
def test_a_wrong_graph_with_a_right_checksum_is_refused_at_load(file, edit, cause):
    edit(file)
    refused(file.save(), cause)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([["**", 9, 9], ["**", 9, None]], "too large"),
        ([["**", 10.0, 400]], "too large"),
        ([["**", 2, 1000], ["*", None, None]], "too large"),
        ([["**", -1, 0.5]], "not a real number"),
        ([["//", 1, 0]], "divides by zero"),
        ([["+", 1, 1]] + [["+", None, None]] * 60, "4096 terms"),
        ([["+", 1, 1]] + [["+", None, 1]] * 200, "128 levels"),
        ([["+", "batch", 1]], "no real number"),
        (["other"], "no named size"),
    ],
)
def test_formulas_have_limits(file, steps, cause):
    formulas = file.graph["formulas"]
    for step in steps:
        last = {"formula": len(formulas) - 1}
        formulas.append([each or last for each in step] if None in list(step) else step)
    file.graph["conditions"].append({"holds": {"formula": len(formulas) - 1}, "line": "a.py"})
    refused(file.save(), cause)


def test_the_graph_has_limits(file, monkeypatch):
    refused(file.save("[" * 100_000), "not valid JSON")
    monkeypatch.setattr(_decoding, "MAX_NODES", 2)
    refused(file.save(), "limit of 2 nodes")
    monkeypatch.setattr(_container, "MAX_GRAPH_BYTES", 100)
    refused(file.path, "the limit is 100")


def test_a_graph_that_is_right_only_for_its_example_is_refused_at_other_sizes(file):
    file.node("reshape")["attrs"]["shape"] = file.node("reshape")["outputs"][0]["shape"] = [6]
    model = tp.runtime.load(file.save())
    assert model(tp.ones((2, 3))).shape == (6,)
    with pytest.raises(tp.ShapeError, match=r"batch = 1: node 2 \(reshape\): cannot reshape"):
        model(tp.ones((1, 3)))


def test_a_bool_weight_holds_only_0_and_1(dissected):
    mask = tp.asarray([True, False])
    file = dissected(lambda x: tp.where(mask, x, 0), tp.ones((1, 2)))
    file.weights = b"\2" + file.weights[1:]
    refused(file.save(), "other bytes than 0 and 1")


def test_a_file_cannot_read_stale_memory(exported):
    model = exported(tp.empty_like, tp.ones(999))
    for _ in range(3):
        assert not model(tp.full(999, 7.0) + 1).numpy().any()


def test_a_failed_export_leaves_the_old_file(file, monkeypatch):
    whole = file.path.read_bytes()
    with pytest.raises(tp.ModelFileError, match=r"export: cannot write .*unknown"):
        write(contents_of(Node("mystery", (), (Value((), tp.bool),))), file.path)
    with pytest.raises(tp.ModelFileError, match="not a regular file"):
        tp.export(F.relu, tp.ones(2), file.path.parent)

    def full_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        tp.export(F.relu, tp.ones(2), file.path)
    assert [each.read_bytes() for each in file.path.parent.iterdir()] == [whole]


def test_the_graph_in_the_docs_runs(file):
    page = (Path(__file__).parents[2] / "docs/format.md").read_text()
    file.weights = np.arange(32, dtype=np.float32).tobytes()
    model = tp.runtime.load(file.save(page.partition("```json")[2].partition("```")[0]))
    assert model(np.float32([[1, 0, -1]])).tolist() == [14, 15, 16, 17]
