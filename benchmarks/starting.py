"""From the start of a Python process to its first result."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks import exported, models, onnx_graphs
from benchmarks.rows import Row
from benchmarks.run import Run
from benchmarks.timing import in_new_process, measure, start_timers
from benchmarks.workloads import THREADS

_ADD = "import {} as xp; x = xp.asarray([1.0, 2.0]); print((x + x).sum().item())"

_CLASSIFY = """
import numpy as np
x = np.linspace(-1, 1, 3 * 224 * 224, dtype=np.float32).reshape(1, 3, 224, 224)
{}
print(*logits[0, :8])
"""
_OURS = """
import tenplug as tp
logits = tp.runtime.load({path!r})(x).numpy()
"""
_THEIRS = """
import onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = {threads}
options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
session = ort.InferenceSession({path!r}, options, ["CPUExecutionProvider"])
(logits,) = session.run(None, {{session.get_inputs()[0].name: x}})
"""


def _first_result(run: Run) -> Iterator[Row]:
    modules = {"tenplug": "tenplug", "PyTorch": "torch"}
    programs = {library: _ADD.format(modules[library]) for library in run.libraries("PyTorch")}
    yield Row.of("start to first result", measure(start_timers(programs), run.rounds), 0.2)


def _optimize(source: Path, path: Path) -> None:
    onnx_graphs.session(source, optimized_copy=path)


def _exported_resnet(run: Run) -> Iterator[Row]:
    loads = {"tenplug": [_OURS.format(path=str(exported.file("resnet", run)))]}
    if not run.alone:
        plain, optimized = models.onnx_file("resnet"), run.folder / "resnet.onnx"
        in_new_process(_optimize, plain, optimized)
        loads["onnxruntime"] = [
            _THEIRS.format(path=str(path), level=level, threads=THREADS)
            for path, level in ((plain, "ORT_ENABLE_ALL"), (optimized, "ORT_DISABLE_ALL"))
        ]
    programs = {library: list(map(_CLASSIFY.format, each)) for library, each in loads.items()}
    figures = measure(start_timers(programs, 1e-4), run.rounds)
    yield Row.of("start to first result of exported ResNet-50", figures, 1.0)


CASES = {"start": _first_result, "start-resnet": _exported_resnet}
