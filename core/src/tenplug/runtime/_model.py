"""`load`, and the model that it returns."""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from tenplug import ops
from tenplug.checkpoint._files import _checked_path
from tenplug.hal import _device
from tenplug.hal._context import current
from tenplug.hal._device import Device, DeviceLike
from tenplug.hal._memory import format_bytes
from tenplug.loader._wording import did_you_mean, sentences
from tenplug.ops import Tensor
from tenplug.plugin import DTYPES, Modes, Spec, Value
from tenplug.plugin._errors import AutogradError, DeviceError, DTypeError, ShapeError
from tenplug.runtime._contents import Contents
from tenplug.runtime._executable import Executable
from tenplug.runtime._mapped import MappedStorage
from tenplug.runtime._overlap import by_storage, collision
from tenplug.runtime._reader import read
from tenplug.runtime._signature import Signature, named_sizes, signature_of
from tenplug.runtime._specializing import specialize
from tenplug.runtime._workspace import Workspace, get_workspace
from tenplug.tensor import host
from tenplug.tensor.modes import numeric_modes


def load(
    path: str | os.PathLike[str],
    /,
    device: DeviceLike = None,
    *,
    verify: bool = True,
    cache_size: int = 32,
) -> Model:
    """Return the model that `tp.export` wrote. It needs neither its source nor the compiler.

    The file is data only, and is not trusted: one that is cut short, edited, too new or
    inconsistent raises `ModelFileError`. Its weights are mapped where the device can work on host
    memory. The file may then be deleted or exported over, but not changed in place.

    Args:
        device: Where it runs; by default the current device.
        verify: Whether to read the weights once, for their checksum. The graph is always checked.
        cache_size: For how many combinations of input shapes and layouts to keep it prepared.
    """
    if type(cache_size) is not int or cache_size < 1:
        raise ValueError(f"load: cache_size must be a positive integer, not {cache_size!r}.")
    source, where = Path(_checked_path("load", path)), _device.device(device)
    return Model(source, where, read(source, where, verify=verify), cache_size)


class Model:
    """An exported model on one device, as `tp.runtime.load` returns it.

    Call it with tensors on that device or NumPy arrays, by position or by name. The results are
    new tensors without a history. Several threads may call it at once.

    Attributes:
        path: The file that it came from.
        device: Where it runs.
        signature: Its inputs and outputs.
    """

    def __init__(self, path: Path, device: Device, contents: Contents, cache_size: int) -> None:
        self.path, self.device, self.signature = path, device, signature_of(contents)
        self._contents, self._caller = contents, path.name
        self._written = [name in self.signature.updated for name in contents.inputs]
        # Not a method, whose cycle would keep the mapping until the garbage is collected.
        prepare = functools.partial(_prepare, self._caller, contents, self.signature, device)
        self._prepared = functools.lru_cache(cache_size)(prepare)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return a tensor, a tuple or a dict, as the exported function did."""
        outputs = self._outputs(self._bound(args, kwargs))
        if self.signature.returns == "dict":
            return dict(zip(self.signature.outputs, outputs, strict=True))
        return outputs[0] if self.signature.returns == "tensor" else tuple(outputs)

    def run(self, workspace: Workspace | None = None) -> None:
        """Take the inputs from a workspace by name, and put the outputs there under theirs.

        By default that is `tp.get_workspace()`.
        """
        workspace = get_workspace() if workspace is None else workspace
        if not isinstance(workspace, Workspace):
            raise TypeError(f"run: expected a Workspace, not {type(workspace).__name__}.")
        outputs = self._outputs([workspace._tensor("run", name) for name in self.signature.inputs])
        for name, x in zip(self.signature.outputs, outputs, strict=True):
            workspace._put(name, x)

    def describe(self) -> str:
        """Return the signature, the conditions and the size of the model, for people to read."""
        signature, contents = self.signature, self._contents
        width = max(map(len, [*signature.inputs, *signature.outputs]), default=0)
        lines = [str(self.path)]
        for title, types in (("inputs", signature.inputs), ("outputs", signature.outputs)):
            lines.append(f"{title}:" if types else f"{title}: none")
            for name, each in types.items():
                updated = title == "inputs" and name in signature.updated
                lines.append(f"  {name:{width}}  {each}" + "  (updated in place)" * updated)
        if signature.conditions:
            lines += ["conditions:", *(f"  {condition}" for condition in signature.conditions)]
        nbytes = sum(x._spec.nbytes for _, x in contents.weights.values())
        lines.append(f"weights: {len(contents.weights)} ({format_bytes(nbytes)})")
        count = sum(len(node.body) or 1 for node in contents.graph.nodes)
        lines.append(f"ops: {count}" + ", with random numbers" * bool(contents.random))
        return "\n".join(lines)

    def cache_info(self) -> functools._CacheInfo:
        """Return how many calls found the model prepared for their inputs, and how many did not."""
        return self._prepared.cache_info()

    def __repr__(self) -> str:
        return f"<Model {str(self.path)!r} on {self.device}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"{self._caller}: a loaded model cannot be pickled; load the file again.")

    def _bound(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Return the arguments in the order of the inputs."""
        names = self.signature.inputs
        if len(args) == len(names) and not kwargs:
            return list(args)
        listed = f"Its inputs are: {', '.join(names) or 'none'}"
        if len(args) > len(names):
            raise TypeError(sentences(f"{self._caller}: {len(args)} inputs are too many", listed))
        given = dict(zip(names, args, strict=False))
        for name in kwargs:
            if name in given:
                raise TypeError(f"{self._caller}: {name} is given twice.")
            if name not in names:
                problem = f"{self._caller}: there is no input {name!r}"
                raise TypeError(sentences(problem, did_you_mean(name, names), listed))
        given |= kwargs
        if missing := [name for name in names if name not in given]:
            raise TypeError(sentences(f"{self._caller}: missing {', '.join(missing)}", listed))
        return [given[name] for name in names]

    def _outputs(self, given: list[Any]) -> list[Tensor]:
        tensors = list(map(self._tensor, self.signature.inputs, given))
        executable = self._prepared(tuple([x._spec for x in tensors]), numeric_modes())
        if self.signature.updated:
            self._check_updated(given)
        if self._contents.random:
            with ops.random.default_generator(self.device)._turn():
                outputs = executable(tensors)
        else:
            outputs = executable(tensors)
        for original, x, written in zip(given, tensors, self._written, strict=True):
            if written and original is not x:
                original[...] = host.to_numpy(x)
        return outputs

    def _tensor(self, name: str, x: Any) -> Tensor:
        if isinstance(x, Tensor):
            if x._spec.device is not self.device:
                raise DeviceError(
                    f"{self._caller}: {name} is on {x.device}, and the model on {self.device}."
                    f" Move it with .to({str(self.device)!r})."
                )
            return x
        if not isinstance(x, np.ndarray | np.generic):
            raise TypeError(
                f"{self._caller}: {name} must be a Tensor or a NumPy array, not {type(x).__name__}."
            )
        if x.dtype.name not in DTYPES:
            wanted = self.signature.inputs[name]
            raise DTypeError(f"{self._caller}: {name} must be {wanted}, not of dtype {x.dtype}.")
        return ops.creation.asarray(x, device=self.device)

    def _check_updated(self, given: list[Any]) -> None:
        uses = list(zip(given, self._written, strict=True))
        groups = by_storage(use for use in uses if isinstance(use[0], Tensor)).values()
        clashes = [collision(group) for group in groups if len(group) > 1]
        for position, (name, x) in enumerate(zip(self.signature.inputs, given, strict=True)):
            if isinstance(x, Tensor):
                shared = any(x is each for each in clashes)
                if self._written[position] and x.requires_grad and current().grad:
                    raise AutogradError(
                        f"{self._caller}: it writes to {name}, which needs a gradient. Detach it."
                    )
            elif not self._written[position]:
                continue
            elif not (isinstance(x, np.ndarray) and x.flags.writeable):
                raise ValueError(f"{self._caller}: it writes to {name}, which is read-only.")
            else:
                others = (*given[:position], *given[position + 1 :])
                shared = any(
                    isinstance(y, np.ndarray) and np.may_share_memory(x, y) for y in others
                )
            if shared:
                raise ValueError(
                    f"{self._caller}: {name} overlaps another input, and the model writes to one of"
                    " the two. Pass a copy."
                )


def _is_mapped_matrix(x: Tensor | Spec) -> bool:
    return isinstance(x, Tensor) and x.ndim == 2 and isinstance(x._storage, MappedStorage)


def _prepare(
    caller: str,
    contents: Contents,
    signature: Signature,
    device: Device,
    specs: tuple[Spec, ...],
    modes: Modes,  # Only for the cache's key: lowering reads them by itself.
) -> Executable:
    sizes = named_sizes(caller, signature, specs)
    sources: dict[Value, Tensor | Spec] = dict(zip(contents.inputs.values(), specs, strict=True))
    sources.update((value, x) for value, (_, x) in contents.weights.items())
    if contents.random:
        generator = ops.random.default_generator(device)
        sources.update(zip(contents.random, (generator._seed, generator._counter), strict=True))
    try:
        graph = specialize(contents, sizes)
        inputs = [sources[value] for value in contents.graph.inputs]
        # A decoder reads its matrices where they are for each token. A packed copy for its prompts
        # would double its memory, where in other models it takes the place of the mapped weight.
        pairs = zip(graph.inputs, inputs, strict=True) if signature.updated else ()
        unpacked = [value for value, x in pairs if _is_mapped_matrix(x)]
        return Executable(graph, device, inputs, unpacked=unpacked)
    except ShapeError as error:
        listed = ", ".join(f"{name} = {size}" for name, size in sizes.items()) or "these inputs"
        raise ShapeError(f"{caller}: cannot run with {listed}: {error}") from None
