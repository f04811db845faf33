"""The resident peak of a new process above its idle self. Linux only."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import exported, models, published, steps
from benchmarks.libraries import framework
from benchmarks.rows import Row
from benchmarks.run import Run
from benchmarks.timing import check_agreement, in_new_process
from benchmarks.worker import CHECKED_RUNS
from benchmarks.workloads import Workload, calling, normal

Peak = tuple[int, Any]
"""Bytes, and the result of the work."""


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _peak(set_up: Callable[[], Workload]) -> Peak:
    normal((1,))  # Importing PyTorch loads NumPy's generators, which make the inputs of both.
    with contextlib.suppress(OSError):  # Without it, a peak while importing counts too.
        Path("/proc/self/clear_refs").write_text("5")
    idle, workload = _status("VmRSS"), set_up()
    result = workload.run(CHECKED_RUNS)
    return _status("VmHWM") - idle, workload.fetch(result)


def _step_peak(name: str, library: str, compiled: bool) -> Peak:
    xp = framework(library)
    options = {} if library == "tenplug" else {"fused": True}
    weight = xp.nn.Parameter(xp.ones(1))
    optimizer = xp.optim.Adam([weight], **options)

    def tiny_step() -> None:
        weight.sum().backward()
        optimizer.step()

    # Both libraries import much on their first step, and that belongs to the idle process.
    (xp.compile(tiny_step) if compiled else tiny_step)()

    def set_up() -> Workload:
        step, data = steps.training_step(name, xp, bool(options) and name == "cnn", **options)
        return calling(xp.compile(step) if compiled else step, *data)

    return _peak(set_up)


def _our_model_peak(name: str, path: Path) -> Peak:
    tp = framework("tenplug")
    assert tp.runtime.load and tp.ones(1).sum().item() == 1  # Imported and started, like PyTorch.
    return _peak(partial(exported.workload, name, path))


def _their_model_peak(name: str) -> Peak:
    torch = framework("PyTorch")
    published.their_class(name)
    if name not in exported.ENCODERS:
        return _peak(partial(models.their_decoding, name))
    data = map(torch.asarray, published.inputs(name))
    with torch.inference_mode():
        return _peak(lambda: calling(published.their_model(name), *data))


def _row(title: str, peaks: dict[str, Peak], tolerance: float = 1e-4) -> Row:
    check_agreement({library: [result] for library, (_, result) in peaks.items()}, tolerance)
    figures = {library: nbytes for library, (nbytes, _) in peaks.items()}
    return Row.of(f"peak memory: {title}", figures, 1.0, in_bytes=True)


def _step_rows(name: str, run: Run) -> Iterator[Row]:
    theirs = {} if run.alone else {"PyTorch": in_new_process(_step_peak, name, "PyTorch", False)}
    for kind in ("eager", "compiled"):
        ours = in_new_process(_step_peak, name, "tenplug", kind == "compiled")
        yield _row(f"{kind} {steps.TITLES[name]}", {"tenplug": ours, **theirs})


def _model_rows(name: str, run: Run) -> Iterator[Row]:
    peaks = {"tenplug": in_new_process(_our_model_peak, name, exported.file(name, run))}
    if not run.alone:
        peaks["PyTorch"] = in_new_process(_their_model_peak, name)
    title = f"exported {published.ARCHITECTURES[name].title}"
    yield _row(title, peaks, models.CASES[name].tolerance)


CASES = {
    **{f"memory-{name}": partial(_model_rows, name) for name in published.ARCHITECTURES},
    **{f"memory-{name}": partial(_step_rows, name) for name in steps.TITLES},
}
