"""Writing the published architectures to tenplug's files, and setting those up to run."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

from benchmarks import published
from benchmarks.libraries import framework
from benchmarks.models import DECODED, PROMPT, our_decoding
from benchmarks.run import Run
from benchmarks.timing import in_new_process
from benchmarks.workloads import Workload, calling

ENCODERS = "resnet", "minilm"


def _export(name: str, path: Path) -> None:
    tp, model = framework("tenplug"), published.our_model(name)
    if name in ENCODERS:
        tp.export(model, tuple(map(tp.asarray, published.inputs(name))), path)
        return

    def step(tokens: Any, positions: Any, *cache: Any) -> Any:
        return model.step(tokens, positions, list(zip(cache[::2], cache[1::2], strict=True)))

    cache = itertools.chain(*model.new_cache(len(PROMPT) + DECODED))
    examples = tp.asarray([PROMPT]), tp.arange(len(PROMPT)), *cache
    tp.export(step, examples, path, dynamic={0: {1: "length"}, 1: {0: "length"}})


def file(name: str, run: Run) -> Path:
    """Return the exported model. It is written once in a run, so that it is never out of date."""
    path = run.folder / f"{name}.tplug"
    if not path.exists():
        in_new_process(_export, name, path)
    return path


def workload(name: str, path: Path) -> Workload:
    tp = framework("tenplug")
    model = tp.runtime.load(path)
    if name in ENCODERS:
        return calling(model, *published.inputs(name))
    _, _, *kinds = model.signature.inputs.values()
    cache = [tp.zeros((1, *each.shape[1:]), dtype=each.dtype) for each in kinds]
    return our_decoding(name, lambda tokens, places, cache: model(tokens, places, *cache), cache)
