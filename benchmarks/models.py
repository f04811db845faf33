"""Inference with the published architectures."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks import onnx_graphs, published
from benchmarks.libraries import cached, framework
from benchmarks.rows import Work
from benchmarks.run import Timed
from benchmarks.timing import in_new_process
from benchmarks.workloads import Workload, calling

PROMPT, DECODED = list(range(1000, 1048)), 16
HALF_TOLERANCE = 0.1
"""For logits after 30 layers in bfloat16, where transformers differs from itself by 0.03."""


def _export(name: str, path: Path) -> None:
    model = published.their_model(name, attn_implementation="eager")
    onnx_graphs.export(model, published.inputs(name), path)


def onnx_file(name: str) -> Path:
    return cached(f"{name}-torch-{version('torch')}.onnx", partial(in_new_process, _export, name))


def _encoder(name: str, library: str) -> list[Workload]:
    arrays = published.inputs(name)
    if library == "tenplug":
        tp = framework(library)
        model = tp.compile(published.our_model(name).requires_grad_(False))
        return [calling(model, *map(tp.asarray, arrays))]
    graphs: list[Path | bytes] = [onnx_file(name)]
    if name == "minilm":
        from benchmarks import onnx_bert

        graphs.append(onnx_bert.graph(published.folder_of(name), arrays[0].shape))
    return [onnx_graphs.running(each, arrays) for each in graphs]


def _decoding(name: str, step: Callable[[Any, int], Any], first: Any) -> Workload:
    """Return greedy decoding from the prompt's last token. `step` takes a token and its place."""
    # In bfloat16, libraries may rightly choose different tokens, so only the first step compares.
    compared = -1 if published.ARCHITECTURES[name].dtype == "float32" else 0

    def decode() -> Any:
        token, logits = first, []
        for position in range(len(PROMPT) - 1, len(PROMPT) - 1 + DECODED):
            logits.append(step(token, position))
            token = logits[-1].argmax(-1, keepdim=True)
            token.item()  # As a program that may stop at any token must.
        return logits[compared]

    return calling(decode)


def our_decoding(name: str, step: Callable[..., Any], cache: Any) -> Workload:
    """Return decoding by `step(tokens, positions, cache)`, which first reads the prompt."""
    tp = framework("tenplug")
    tokens, positions = tp.asarray([PROMPT]), tp.arange(len(PROMPT) + DECODED)
    step(tokens[:, :-1], positions[: len(PROMPT) - 1], cache)
    places = [place.clone() for place in positions.split(1)]
    return _decoding(name, lambda token, i: step(token, places[i], cache), tokens[:, -1:].clone())


def their_decoding(name: str, dtype: str | None = None) -> Workload:
    """Return a plain loop over the model, which is faster than its `generate`."""
    torch, model = framework("transformers"), published.their_model(name, dtype)
    tokens = torch.asarray([PROMPT])
    with torch.inference_mode():
        cache = model(tokens[:, :-1], use_cache=True, logits_to_keep=1).past_key_values

    @torch.inference_mode()
    def step(token: Any, position: int) -> Any:
        if extra := cache.get_seq_length() - position:
            cache.crop(-extra)
        return model(token, past_key_values=cache, use_cache=True).logits[:, -1]

    return _decoding(name, step, tokens[:, -1:])


def _decoder(name: str, library: str) -> list[Workload]:
    if library == "tenplug":
        model = published.our_model(name).requires_grad_(False)
        cache = model.new_cache(len(PROMPT) + DECODED)
        return [our_decoding(name, framework(library).compile(model.step), cache)]
    dtypes = dict.fromkeys(("float32", published.ARCHITECTURES[name].dtype))
    return [their_decoding(name, dtype) for dtype in dtypes]


_MINILM_FLOPS = 2 * 8 * 128 * 6 * 384 * (4 * 384 + 2 * 1536 + 2 * 128)

CASES = {
    "resnet": Timed(
        "compiled ResNet-50, batch 1",
        0.85,
        ("onnxruntime",),
        partial(_encoder, "resnet"),
        Work(2 * 4.09e9),
    ),
    "minilm": Timed(
        "compiled MiniLM, 8x128 tokens",
        0.95,
        ("onnxruntime",),
        partial(_encoder, "minilm"),
        Work(_MINILM_FLOPS),
    ),
    "gpt2": Timed(
        "GPT-2 decode, per token",
        0.45,
        ("transformers",),
        partial(_decoder, "gpt2"),
        Work(read=4 * 123_650_000),
        parts=DECODED,
    ),
    "smollm2": Timed(
        "SmolLM2 decode, bfloat16 weights, per token",
        0.3,
        ("transformers",),
        partial(_decoder, "smollm2"),
        Work(read=2 * 134_500_000),
        HALF_TOLERANCE,
        parts=DECODED,
    ),
}
