"""MiniLM in onnxruntime's own fused ops, which its optimizer does not find in PyTorch's export."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from benchmarks.onnx_graphs import OPSET

_VENDOR = "com.microsoft"


def graph(folder: Path, shape: tuple[int, int]) -> bytes:
    """Return the model in `folder`, for tokens and a mask of this shape."""
    config = json.loads((folder / "config.json").read_text())
    weights, nodes, constants = load_file(folder / "model.safetensors"), [], []

    def constant(array: Any) -> str:
        constants.append(numpy_helper.from_array(array, f"c{len(constants)}"))
        return constants[-1].name

    def node(op: str, *inputs: Any, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else constant(x) for x in inputs]
        nodes.append(helper.make_node(op, names, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def linear(name: str, x: str) -> tuple[str, Any]:
        return node("MatMul", x, weights[f"{name}.weight"].T), weights[f"{name}.bias"]

    def norm(name: str, x: str, skip: Any, *bias: Any) -> str:
        affine = (weights[f"{name}.LayerNorm.{each}"] for each in ("weight", "bias"))
        options = {"domain": _VENDOR, "epsilon": config["layer_norm_eps"]}
        return node("SkipLayerNormalization", x, skip, *affine, *bias, **options)

    def output(name: str, x: str, skip: str) -> str:
        product, bias = linear(f"{name}.dense", x)
        return norm(name, product, skip, bias)

    words, places, kinds = (
        weights[f"embeddings.{each}_embeddings.weight"]
        for each in ("word", "position", "token_type")
    )
    x = norm("embeddings", node("Gather", words, "tokens"), places[None, : shape[1]] + kinds[0])
    mask, heads = node("Cast", "mask", to=TensorProto.INT32), config["num_attention_heads"]
    for layer in (f"encoder.layer.{i}" for i in range(config["num_hidden_layers"])):
        parts = [f"{layer}.attention.self.{each}" for each in ("query", "key", "value")]
        qkv = (
            np.concatenate([weights[f"{part}.{each}"] for part in parts]).T
            for each in ("weight", "bias")
        )
        attended = node("Attention", x, *qkv, mask, domain=_VENDOR, num_heads=heads)
        x = output(f"{layer}.attention.output", attended, x)
        hidden = node("BiasGelu", *linear(f"{layer}.intermediate.dense", x), domain=_VENDOR)
        x = output(f"{layer}.output", hidden, x)
    kept = node("Unsqueeze", node("Cast", "mask", to=TensorProto.FLOAT), np.array([2]))
    pooled = node("ReduceSum", node("Mul", x, kept), np.array([1]), keepdims=0)
    out = helper.make_tensor_value_info(node("LpNormalization", pooled), TensorProto.FLOAT, None)
    inputs = [
        helper.make_tensor_value_info(name, kind, shape)
        for name, kind in (("tokens", TensorProto.INT64), ("mask", TensorProto.BOOL))
    ]
    model = helper.make_model_gen_version(
        helper.make_graph(nodes, "bert", inputs, [out], constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    model.opset_import.append(helper.make_opsetid(_VENDOR, 1))
    return model.SerializeToString()
