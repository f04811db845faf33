"""The four published architectures with random weights, which every library loads from one file."""

from __future__ import annotations

import dataclasses
import json
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.libraries import cached, framework
from benchmarks.timing import in_new_process
from benchmarks.workloads import example_of, normal


class Architecture(NamedTuple):
    title: str
    ours: str  # The class in examples/.
    theirs: str  # The class in transformers.
    model_type: str
    dtype: str = "float32"


ARCHITECTURES = {
    "resnet": Architecture("ResNet-50", "ResNet", "ResNetForImageClassification", "resnet"),
    "minilm": Architecture("MiniLM", "MiniLM", "BertModel", "bert"),
    "gpt2": Architecture("GPT-2", "GPT2", "GPT2LMHeadModel", "gpt2"),
    "smollm2": Architecture("SmolLM2", "Llama", "LlamaForCausalLM", "llama", "bfloat16"),
}


def _random_weight(key: str, shape: tuple[int, ...]) -> Any:
    """Return values that keep activations near 1, and leave nothing for a library to skip."""
    noise = np.random.default_rng(list(key.encode())).standard_normal(shape, np.float32)
    if len(shape) > 1:
        return noise / np.float32(np.sqrt(np.prod(shape[1:])))
    return np.asarray(noise / 10 + key.endswith(("weight", "running_var")))


def _write(name: str, folder: Path) -> None:
    tp, example, architecture = framework("tenplug"), example_of(name), ARCHITECTURES[name]
    config = example.Config()
    with tp.nn.init.skip_init():
        model = getattr(example, architecture.ours)(config)
    weights = {
        key: tp.asarray(_random_weight(key, x.shape)).to(architecture.dtype)
        if x.is_floating_point()
        else tp.zeros_like(x)
        for key, x in model.state_dict().items()
        if key != "lm_head.weight"  # It is tied.
    }
    folder.mkdir()
    tp.save(weights, folder / "model.safetensors")
    settings = dataclasses.asdict(config) | {"model_type": architecture.model_type}
    (folder / "config.json").write_text(json.dumps(settings))


def folder_of(name: str) -> Path:
    return cached(name, partial(in_new_process, _write, name))


def our_model(name: str) -> Any:
    options = {"dtype": ARCHITECTURES[name].dtype} if name == "smollm2" else {}
    return example_of(name).load(folder_of(name), **options)


def their_class(name: str) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, ARCHITECTURES[name].theirs)


def their_model(name: str, dtype: str | None = None, **options: Any) -> Any:
    """Return the model in transformers. ResNet-50 and MiniLM return what ours do."""
    torch = framework("PyTorch")
    if name == "minilm":
        options["add_pooling_layer"] = False
    model, found = their_class(name).from_pretrained(
        folder_of(name),
        dtype=getattr(torch, dtype or ARCHITECTURES[name].dtype),
        output_loading_info=True,
        **options,
    )
    if found["missing_keys"]:
        raise RuntimeError(f"transformers misses weights of {name}: {found['missing_keys']}")

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: Any, mask: Any = None) -> Any:
            if name == "resnet":
                return self.model(x).logits
            states = self.model(x, attention_mask=mask).last_hidden_state
            return torch.nn.functional.normalize((states * mask[..., None]).sum(1))

    return (Encoder() if name in ("resnet", "minilm") else model).eval().requires_grad_(False)


def inputs(name: str, batch: int | None = None) -> list[Any]:
    """Return the arguments of ResNet-50, or of MiniLM, whose sentences differ in length."""
    if name == "resnet":
        return normal((batch or 1, 3, 224, 224))
    tokens = np.random.default_rng(0).integers(0, 30000, (batch or 8, 128))
    return [tokens, np.arange(128) < 128 - np.arange(len(tokens))[:, None]]
