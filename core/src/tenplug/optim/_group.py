"""A parameter group: a dict of options, of which those that change are mirrored on the device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Self

from tenplug import ops
from tenplug.hal._device import Device
from tenplug.ops import Tensor, arguments
from tenplug.plugin import DType
from tenplug.tensor.rules import statistics_dtype


def _number(key: str, value: Any) -> float:
    return arguments.number("optimizer", key, value[0] if key == "betas" else value, 0)


class Group(dict[str, Any]):
    """Parameters with their options. Setting `group["lr"]` updates the tensors that hold it.

    Attributes:
        varying: The options that are held in tensors: "lr", and those that a schedule cycles. Of
            "betas", that is the first.
    """

    def __init__(self, options: Mapping[str, Any], varying: Iterable[str] = ("lr",)) -> None:
        super().__init__()
        self.varying: dict[str, dict[tuple[Device, DType], Tensor]] = {key: {} for key in varying}
        self.update(options)

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self.varying:
            number = _number(key, value)
            for tensor in self.varying[key].values():
                tensor.fill_(number)
            value = number if key == "lr" else value
        super().__setitem__(key, value)

    def update(self, *args: Any, **options: Any) -> None:
        for key, value in dict(*args, **options).items():
            self[key] = value

    def __ior__(self, options: Any) -> Self:  # type: ignore[override,misc]
        self.update(options)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (dict(self), list(self.varying))

    def vary(self, key: str) -> None:
        """Hold an option in tensors from now on, and make those that the parameters need."""
        self.varying.setdefault(key, {})
        for param in self["params"]:
            self.tensor_for(key, param)

    def tensor_for(self, key: str, param: Tensor) -> Tensor:
        """Return a varying option as a 0-d tensor that can be used with `param`."""
        device, dtype = place = param.device, statistics_dtype(param.dtype)
        tensors = self.varying[key]
        if place not in tensors:
            number = _number(key, self[key])
            tensors[place] = ops.creation.full((), number, dtype=dtype, device=device)
        return tensors[place]

    def rate_for(self, param: Tensor) -> Tensor:
        """Return the learning rate as a tensor that can be used with `param`."""
        return self.tensor_for("lr", param)
