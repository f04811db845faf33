"""Padding layers.

Each takes one amount for all sides, or a pair for each axis, starting from the last.
"""

from __future__ import annotations

from tenplug.nn._module import Module, shown
from tenplug.nn._spatial import PerAxis
from tenplug.ops import Tensor
from tenplug.ops.padding import pad
from tenplug.tensor.numbers import Number
from tenplug.tensor.rules import integers, several


class _Pad(Module):
    _rank: int
    _mode = "constant"
    value: Number | None = None

    def __init__(self, padding: PerAxis) -> None:
        name, sides = type(self).__name__, 2 * self._rank
        self.padding = integers(name, "padding", padding) * (1 if several(padding) else sides)
        if len(self.padding) != sides:
            raise ValueError(f"{name}: padding must be one integer or {sides}, not {padding!r}.")

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return shown(self, "padding", *["value"] * (self.value is not None))


class _ConstantPad(_Pad):
    def __init__(self, padding: PerAxis, value: Number) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three axes with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last axis with a mirror image, which leaves out the edge."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two axes with a mirror image, which leaves out the edge."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three axes with a mirror image, which leaves out the edge."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last axis with copies of the edge."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two axes with copies of the edge."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three axes with copies of the edge."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last axis with what lies at the other end."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two axes with what lies at the other end."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three axes with what lies at the other end."""

    _rank, _mode = 3, "circular"
