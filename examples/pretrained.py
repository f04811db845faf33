"""What the four programs share: finding a published model, and loading it."""

import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import tenplug as tp
from tenplug import nn

DOWNLOAD = """
import json, sys
from huggingface_hub import snapshot_download

patterns = ["*.json", "*.safetensors"]
print(json.dumps(snapshot_download(sys.argv[1], allow_patterns=patterns, ignore_patterns="*/*")))
"""


def locate(source):
    """Return the folder of a model: `source` itself, or the download of that Hugging Face name."""
    if Path(source).is_dir():
        return Path(source)
    # In a process of its own, as huggingface_hub would hold on to half as much memory as MiniLM.
    done = subprocess.run([sys.executable, "-c", DOWNLOAD, str(source)], stdout=subprocess.PIPE)
    if done.returncode:
        raise FileNotFoundError(f"{source} is not a folder, and downloading it failed: see above.")
    return Path(json.loads(done.stdout.splitlines()[-1]))


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_tokenizer(folder):
    from tokenizers import Tokenizer

    return Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))


def configure(kind, settings, **implemented):
    """Return the dataclass `kind` from a config.json, unless that asks for another architecture."""
    for name, value in implemented.items():
        if settings.get(name, value) != value:
            raise ValueError(f"This program implements {name}={value!r}, not {settings[name]!r}.")
    names = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in settings.items() if name in names})


def build(kind, config, weights):
    """Return `kind(config)` for evaluation, with `weights` in place of random ones, uncopied."""
    with nn.init.skip_init():
        model = kind(config)
    model.load_state_dict(weights, assign=True)
    return model.eval()


def read_weights(folder, dtype=tp.float32, *, prefix="", unused=()):
    """Return a folder's tensors, named without `prefix`, but for those that end in `unused`."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tp.load(folder, dtype=dtype).items()
        if not name.endswith(unused)
    }
