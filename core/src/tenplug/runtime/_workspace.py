"""Named tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tenplug import ops
from tenplug.hal import _context, _device
from tenplug.hal._device import DeviceLike
from tenplug.loader._wording import did_you_mean, sentences
from tenplug.ops import Tensor, arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import float32
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.host import Array
from tenplug.tensor.memory import storage_of


class _Slot:
    """The place of one name, which aliases and merged workspaces share. It may be empty."""

    tensor: Tensor | None = None


class Workspace:
    """Tensors by name, to feed with data and to fetch results from."""

    def __init__(self) -> None:
        self._slots: dict[str, _Slot] = {}
        self._merged: list[Workspace] = []

    def _reachable(self) -> list[Workspace]:
        found = [self]
        for workspace in found:
            found.extend(other for other in workspace._merged if other not in found)
        return found

    def _find(self, function: str, name: str) -> _Slot | None:
        if not isinstance(name, str):
            raise TypeError(f"{function}: a name must be a str, not {name!r}.")
        return next((each._slots[name] for each in self._reachable() if name in each._slots), None)

    def _slot(self, function: str, name: str) -> _Slot:
        if slot := self._find(function, name):
            return slot
        raise KeyError(
            sentences(f"{function}: there is no tensor {name!r}", did_you_mean(name, self.tensors))
        )

    def _tensor(self, function: str, name: str) -> Tensor:
        tensor = self._slot(function, name).tensor
        if tensor is None:
            raise ValueError(f"{function}: {name!r} holds no data; feed it first.")
        return tensor

    @property
    def tensors(self) -> list[str]:
        """All names: aliases, and those of merged workspaces, too."""
        return list(dict.fromkeys(name for each in self._reachable() for name in each._slots))

    def has_tensor(self, name: str) -> bool:
        """Return whether the name exists, with or without data."""
        return self._find("has_tensor", name) is not None

    def create_tensor(
        self, name: str, shape: Any = None, dtype: DType | None = None
    ) -> Tensor | None:
        """Make a name, unless it exists, and return its tensor.

        With a shape or a dtype that is zeros; with neither, None until the name is fed.
        """
        slot = self._find("create_tensor", name) or _Slot()
        if slot.tensor is None and (shape is not None or dtype is not None):
            slot.tensor = ops.creation.zeros(0 if shape is None else shape, dtype=dtype)
        if not self.has_tensor(name):
            self._slots[name] = slot
        return slot.tensor

    @no_grad()
    def feed_tensor(
        self, name: str, value: Any, dtype: DType | None = None, enforce_cpu: bool = False
    ) -> Tensor:
        """Copy `value` in under a name, onto the current device or the CPU, and return the copy.

        The dtype is that of the tensor already under the name, else `dtype`, else that of an array
        or tensor given as `value`, else float32.
        """
        slot = self._find("feed_tensor", name)
        if slot and slot.tensor is not None:
            dtype = slot.tensor.dtype
        elif dtype is not None or not _typed(value):
            dtype = arguments.dtype("feed_tensor", dtype, float32)
        device = _device.device("cpu" if enforce_cpu else None)
        return self._put(name, ops.creation.asarray(value, dtype=dtype, device=device, copy=True))

    def _put(self, name: str, tensor: Tensor) -> Tensor:
        slot = self._find("feed_tensor", name) or self._slots.setdefault(name, _Slot())
        slot.tensor = tensor
        return tensor

    def fetch_tensor(self, name: str) -> Array:
        """Return a copy of a tensor as a NumPy array."""
        return np.array(self._tensor("fetch_tensor", name).numpy())

    def get_tensor(self, name: str) -> Tensor:
        """Return a tensor itself, on its device."""
        return self._tensor("get_tensor", name)

    def reset_tensor(self, name: str) -> None:
        """Free a tensor and forget its dtype. The name and its aliases stay."""
        self._slot("reset_tensor", name).tensor = None

    def set_alias(self, target: str, alias: str) -> None:
        """Make `alias` a second name for `target`. It must not be a tensor's only name."""
        slot, taken = self._slot("set_alias", target), self._find("set_alias", alias)
        if (
            taken not in (None, slot)
            and [self._find("set_alias", name) for name in self.tensors].count(taken) == 1
        ):
            raise ValueError(f"set_alias: {alias!r} is the only name of another tensor.")
        self._slots[alias] = slot

    def merge_from(self, other: Workspace) -> Self:
        """Share the tensors of `other`, present and future. Own names come first."""
        if not isinstance(other, Workspace):
            raise TypeError(f"merge_from: expected a Workspace, not {type(other).__name__}.")
        self._merged.append(other)
        return self

    def memory_allocated(self, device: DeviceLike = None) -> int:
        """Return the bytes that the tensors hold, on all devices or on one."""
        where = None if device is None else _device.device(device)
        held = (self._slot("memory_allocated", name).tensor for name in self.tensors)
        storages = {storage_of(x) for x in held if x is not None and where in (None, x.device)}
        return sum(storage.nbytes for storage in storages)

    def clear(self) -> None:
        """Forget all names and merges. Workspaces that were merged in keep their tensors."""
        self._slots.clear()
        self._merged.clear()

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Self]:
        """Return a scope in which `tp.get_workspace()` is this one, in this thread or task."""
        _context.enter("workspace", self)
        try:
            yield self
        finally:
            _context.leave("workspace")


def _typed(value: object) -> bool:
    """Return whether `value` is an array of some library, with a dtype of its own."""
    return hasattr(value, "dtype") or not isinstance(value, list | tuple | range | int | float)


_default = Workspace()


def get_workspace() -> Workspace:
    """Return the workspace of the innermost `as_default` scope, or else the process's own."""
    return _context.current().workspace or _default
