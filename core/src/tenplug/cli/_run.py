"""`tenplug run`: an exported model on arrays from files."""

from __future__ import annotations

import sys
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tenplug as tp
from tenplug.loader._atomic import replacing
from tenplug.runtime import Model

_SUFFIXES = (".npy", ".npz", ".safetensors")
_NUMPY_MAGIC = (b"\x93NUMPY", b"PK\x03\x04", b"PK\x05\x06")
_NUMPY_ERRORS = (
    *(EOFError, MemoryError, OverflowError, RuntimeError, SyntaxError, TypeError, ValueError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def run(
    path: str, inputs: Sequence[str], output: str | None, device: str | None, *, describe: bool
) -> int:
    """Run or describe a model. Whatever is wrong with the files is one line, not a traceback."""
    try:
        if describe and (inputs or output):
            raise ValueError("run: --describe runs nothing, so it takes no inputs and no --output.")
        model = tp.runtime.load(path, device)
        if describe:
            print(model.describe())
        else:
            _run(model, inputs, None if output is None else Path(output))
    except BrokenPipeError:
        raise
    except (IndexError, MemoryError, OSError, TypeError, ValueError) as error:
        print(f"tenplug: error: {error}", file=sys.stderr)
        return 1
    return 0


def _run(model: Model, arguments: Sequence[str], output: Path | None) -> None:
    signature = model.signature
    # An input that the model overwrites is a result too, unless the file has room for only one.
    updated = () if output and output.suffix == ".npy" else signature.updated
    dtypes = {name: signature.inputs[name].dtype for name in updated}
    dtypes |= {name: each.dtype for name, each in signature.outputs.items()}
    if output is not None:
        _check_output(output, dtypes)
    inputs = _inputs(model, arguments)
    returned = model(**inputs)
    if signature.returns != "dict":
        values = [returned] if signature.returns == "tensor" else returned
        returned = dict(zip(signature.outputs, values, strict=True))
    results = {name: tp.asarray(inputs[name], device=model.device) for name in updated} | returned
    if output is not None:
        _write(output, results)
    for name, x in results.items():
        heading = f"{name}: {tp.runtime.TensorType(x.dtype, x.shape)}"
        shown = x.to(tp.float32) if x.dtype is tp.bfloat16 else x
        print(f"{heading} -> {output}" if output else f"{heading}\n{shown.numpy()}")


def _inputs(model: Model, arguments: Sequence[str]) -> dict[str, Any]:
    """Return the arrays by name. Those without one go to the remaining inputs, in order."""
    names = model.signature.inputs
    named: dict[str, Any] = {}
    unnamed: list[Any] = []
    for argument in arguments:
        name, equals, path = argument.partition("=")
        if not equals or (name not in names and Path(argument).exists()):
            name, path = "", argument
        found = _read(Path(path), model.device)
        if name:
            if len(found) != 1 and name not in found:
                raise ValueError(f"run: {path} has no array {name!r}, and not just one.")
            found = {name: found[name] if name in found else next(iter(found.values()))}
        elif names.keys().isdisjoint(found) and (
            len(found) == 1 or list(found) == [f"arr_{number}" for number in range(len(found))]
        ):
            unnamed += found.values()
            continue
        if twice := named.keys() & found:
            raise ValueError(f"run: {min(twice)} is given twice.")
        named |= found
    free = [name for name in names if name not in named]
    if len(unnamed) > len(free):
        raise ValueError(
            f"run: {len(named) + len(unnamed)} arrays are too many for the inputs"
            f" {', '.join(names)}."
        )
    return named | dict(zip(free, unnamed, strict=False))


def _read(path: Path, device: tp.Device) -> dict[str, Any]:
    """Return the arrays of a file by name. That of a `.npy` file has the empty one."""
    with path.open("rb") as file:
        if file.read(8).startswith(_NUMPY_MAGIC):
            file.seek(0)
            try:
                loaded = np.load(file, allow_pickle=False)
                return {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
            except _NUMPY_ERRORS as error:
                raise ValueError(f"run: cannot read {path}: {error}") from None
    if path.suffix in (".npy", ".npz"):
        raise ValueError(f"run: {path} is not in NumPy's format, and pickles are never loaded.")
    found = tp.load(path, device=device)
    if isinstance(found, tp.Tensor):
        return {"": found}
    if not isinstance(found, dict) or not all(isinstance(name, str) for name in found):
        raise ValueError(f"run: {path} must hold a tensor, or tensors by name.")
    return found


def _check_output(path: Path, dtypes: Mapping[str, tp.DType]) -> None:
    if path.suffix not in _SUFFIXES:
        raise ValueError(f"run: the name of the output must end in one of {', '.join(_SUFFIXES)}.")
    if path.exists() and not path.is_file():
        raise ValueError(f"run: {path} is not a regular file.")
    if path.suffix == ".npy" and len(dtypes) != 1:
        raise ValueError(
            f"run: a .npy file holds one array, and the model gives {', '.join(dtypes)}. Write"
            " .npz or .safetensors."
        )
    if path.suffix != ".safetensors" and tp.bfloat16 in dtypes.values():
        raise ValueError("run: NumPy's formats cannot hold bfloat16. Write .safetensors.")


def _write(path: Path, results: dict[str, tp.Tensor]) -> None:
    if path.suffix == ".safetensors":
        tp.save(results, path)
        return
    with replacing(str(path)) as temporary, Path(temporary).open("wb") as file:
        if path.suffix == ".npy":
            np.save(file, next(iter(results.values())).numpy())
            return
        # `np.savez` would take an output called "file" for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, x in results.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, x.numpy())
