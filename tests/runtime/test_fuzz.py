"""Damaged files must be refused, or run as safely as whole ones. FUZZ_ROUNDS asks for more."""

import contextlib
import copy
import json
import math
import os
import random

import numpy as np
import pytest

import tenplug as tp
import tenplug.nn.functional as F
from tenplug import nn
from tenplug.plugin import DTYPES, Graph, Value
from tenplug.runtime._contents import Contents
from tenplug.runtime._decoding import decode
from tenplug.runtime._nodes import OPS
from tenplug.runtime._specializing import specialize
from tenplug.runtime._writer import write
from tenplug.tensor.rules import Type

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
NUMBERS = [-1, 0, 1, 2, 3, 5, 2**31 - 1, 2**31, 2**59, 2**63, -(2**63), 0.5, 1e300, True, False]
JUNK = [None, "", "fused", [], [[]], {}, {"value": 0}, {"formula": 0}, {"float": "nan"}, *OPS]


@pytest.fixture
def file(dissected):
    conv, table = nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.Embedding(5, 4)

    def function(images, tokens, cache):
        with tp.enable_grad():
            x = images.clone().requires_grad_()
            y = F.batch_norm(conv(x), None, None, conv.bias, training=True).relu()
            y = F.max_pool2d(y, 2) + F.avg_pool2d(y, 2)
            rows = F.layer_norm(y.flatten(2) + F.rms_norm(table(tokens), 4), 4)[:, None]
            rows = F.scaled_dot_product_attention(rows, rows, rows, rows[..., :1])[:, 0]
            logits = F.linear(rows.softmax(1), table.weight).log_softmax(-1).amax(1)
            loss = F.cross_entropy(logits, tokens[:, 0], reduction="sum")
            grads = tp.autograd.grad(loss, [x, conv.weight, table.weight])
        cache[:, ::-2] = (logits @ table.weight * 2).exp().cumsum(1).topk(2).values
        noise = tp.random.uniform(cache.shape).scatter(1, tokens, 0.5)
        return *grads, tp.concat([noise, cache], 1).argmax(1), rows.diagonal(0, 1, 2)

    return dissected(
        function, tp.ones((2, 2, 4, 4)), tp.zeros((2, 4), dtype=tp.int64), tp.ones((2, 4))
    )


def small(*values):
    return all(math.prod(value.shape) < 20_000 for value in values if value)


def run(path, batch):
    """Load a file and call it. Only an index that is out of range may stop a kernel."""
    model, rng = tp.runtime.load(path), np.random.default_rng(0)
    inputs = [
        Value(tuple(batch if isinstance(size, str) else size for size in shape), dtype)
        for dtype, shape in model.signature.inputs.values()
    ]
    if not small(*inputs):
        return None
    with contextlib.suppress(IndexError):
        try:
            results = model(*[rng.integers(0, 2, x.shape).astype(x.dtype.numpy) for x in inputs])
        except tp.ShapeError as error:
            assert model.cache_info().currsize == 0, error
            return None
        return [x.numpy() for x in results]
    return None


def places(nest):
    """Yield every container in some JSON, with each of its keys."""
    for key in nest if isinstance(nest, dict) else range(len(nest)):
        yield nest, key
        if isinstance(nest[key], dict | list):
            yield from places(nest[key])


def test_changed_bytes(file):
    rng, text = random.Random(0), json.dumps(file.graph, separators=(",", ":"))
    whole, ran = file.path.read_bytes(), 0
    for _ in range(ROUNDS):
        start = rng.randrange(rng.choice([64, len(whole)]))
        damaged = (
            whole[:start] + rng.randbytes(rng.randrange(9)) + whole[start + rng.randrange(9) :]
        )
        file.path.unlink()
        file.path.write_bytes(damaged)
        if damaged != whole:
            with pytest.raises(tp.ModelFileError):
                tp.runtime.load(file.path)
        start = rng.randrange(len(text))
        file.save(text[:start] + rng.choice('0123456789-.e"[]{},x') + text[start + 1 :])
        with contextlib.suppress(tp.ModelFileError):
            ran += run(file.path, 2) is not None
    assert ran


def test_changed_structure(file):
    rng, found, ran = random.Random(0), list(places(file.graph)), 0
    alike = {}
    for nest, key in found:
        alike.setdefault(type(nest[key]), []).append(nest[key])
    for _ in range(ROUNDS):
        nest, key = rng.choice(found)
        original = nest.copy()
        if rng.random() < 0.1:
            del nest[key]
        else:
            choices = rng.choice([NUMBERS, JUNK, alike[type(nest[key])]])
            nest[key] = copy.deepcopy(rng.choice(choices))
        with contextlib.suppress(tp.ModelFileError):
            ran += run(file.save(), rng.randrange(4)) is not None
        nest.clear()
        (nest.update if isinstance(nest, dict) else nest.extend)(original)
    assert ran


def nudged(rng, x):
    """Return an argument of a node with a small change."""
    if type(x) is Value:
        if rng.random() < 0.2:
            return Value(x.shape, rng.choice(list(DTYPES.values())))
        return Value(nudged(rng, x.shape), x.dtype)
    if type(x) is tp.DType:
        return rng.choice(list(DTYPES.values()))
    if type(x) is dict:
        return x | {name: nudged(rng, x[name]) for name in rng.sample([*x], min(len(x), 1))}
    if not isinstance(x, tuple):
        return rng.choice(NUMBERS if rng.random() < 0.3 else [0, 1, 2, 3, 4, not x, None])
    items = list(x) or [1]
    position = rng.randrange(len(items))
    if type(x) is tuple and rng.random() < 0.15:
        items[position : position + 1] = [items[position]] * rng.choice([0, 2])
    else:
        items[position] = nudged(rng, items[position])
    return tuple(items) if type(x) is tuple else type(x)(*items)


def test_changed_nodes_whose_outputs_are_made_to_fit(file, monkeypatch):
    # A shape rule alone accepts most of these, so only the checks keep them from the kernels.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # It would take most of the time.
    contents = decode(json.dumps(file.graph).encode()).contents
    graph = specialize(contents, contents.example)
    nodes = {part.op: part for node in graph.nodes for part in node.body or (node,)}
    rng, ran = random.Random(0), 0
    for _ in range(ROUNDS * 3):
        node = rng.choice(list(nodes.values()))
        field = rng.choice(["inputs", "inputs", "attrs", "attrs", "scalars"])
        node = node._replace(**{field: nudged(rng, getattr(node, field))})
        with contextlib.suppress(Exception):
            op = OPS[node.op]
            types = [Type(x.shape, x.dtype) if type(x) is Value else x for x in node.inputs]
            found = op.rule(*types, *map(node.attrs.get, op.attrs)).outputs
            node = node._replace(outputs=tuple(x and Value(x.shape, x.dtype) for x in found))
        reads, results = list(dict.fromkeys(node.reads)), node.results
        inputs, names = {f"x{n}": x for n, x in enumerate(reads)}, "abc"[: len(results)]
        graph = Graph(tuple(reads), (node,), tuple(results))
        try:
            write(Contents(graph, inputs, names, "tuple", {}, None, [], {}), file.path)
        except tp.ModelFileError:
            continue
        # A window can be far larger than its image, which takes as long as it would eagerly.
        reach = [size for name in ("kernel", "padding") for size in node.attrs.get(name, ())]
        if small(*results) and max(reach, default=0) < 9 and (ours := run(file.path, 0)):
            ran += 1
            # A kernel trusts the statistics of the forward op, which are made up here.
            if not node.op.endswith(("norm_backward", "attention_backward")):
                with tp.device("reference"):
                    theirs = run(file.path, 0)
                for pair in zip(ours, theirs, strict=True):
                    a, b = (x.astype(complex) for x in pair)
                    np.testing.assert_allclose(a, b, 0.02, 0.02, err_msg=node)
    assert ran > ROUNDS / 10
