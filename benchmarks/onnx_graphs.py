"""onnxruntime as a peer: graphs of one op, graphs exported from PyTorch, and running them."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads import THREADS, Workload, calling

OPSET = 20  # The first with Gelu.


def session(graph: bytes | Path, optimized_copy: Path | None = None) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    if optimized_copy:
        options.optimized_model_filepath = str(optimized_copy)
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def running(graph: bytes | Path, arrays: Sequence[Any]) -> Workload:
    """Return runs of a graph whose inputs and output are bound beforehand, which is fastest."""
    from onnxruntime import OrtValue

    loaded = session(graph)
    feed = {each.name: x for each, x in zip(loaded.get_inputs(), arrays, strict=True)}
    binding = loaded.io_binding()

    def aligned(x: Any) -> Any:
        value = OrtValue.ortvalue_from_shape_and_type(x.shape, x.dtype)
        value.update_inplace(x)
        return value

    out = aligned(np.zeros_like(loaded.run(None, feed)[0]))
    values = {name: aligned(x) for name, x in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output(loaded.get_outputs()[0].name, out)
    return calling(loaded.run_with_iobinding, binding)._replace(fetch=lambda _: out.numpy().copy())


def one_op(
    op: str, arrays: Sequence[Any], constants: Sequence[Any] = (), **attributes: Any
) -> Workload:
    """Return runs of one node, whose operands are the graph's inputs and then `constants`."""
    from onnx import TensorProto, helper, numpy_helper

    inputs = [
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, x.shape)
        for i, x in enumerate(arrays)
    ]
    fixed = [numpy_helper.from_array(x, f"c{i}") for i, x in enumerate(constants)]
    node = helper.make_node(op, [each.name for each in (*inputs, *fixed)], ["y"], **attributes)
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    model = helper.make_model_gen_version(
        helper.make_graph([node], op, inputs, [output], fixed),
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    return running(model.SerializeToString(), arrays)


def export(model: Any, arrays: Sequence[Any], path: Path) -> None:
    import torch

    tensors = tuple(map(torch.asarray, arrays))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            model, tensors, path, opset_version=OPSET, external_data=False, verbose=False
        )
