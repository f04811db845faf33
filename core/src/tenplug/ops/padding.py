"""Growing a tensor at the ends of its axes, and cutting it there."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from tenplug import ops
from tenplug.ops import arguments
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.numbers import Number
from tenplug.tensor.rules import integers, several
from tenplug.tensor.tensor import Tensor

Mode = Literal["constant", "reflect", "replicate", "circular"]

_MODES = ("constant", "reflect", "replicate", "circular")


def pad(
    input: Tensor, pad: Sequence[int], mode: Mode | str = "constant", value: Number | None = None
) -> Tensor:
    """Return a copy with elements added at the ends of the last axes; a negative amount cuts.

    Args:
        pad: How many to add before and after the last axis, then the one before it, and so on.
        mode: What they are. For `[1, 2, 3]` and `(2, 0)`, "constant" puts `value` twice, "reflect"
            puts `3, 2`, "replicate" puts `1, 1` and "circular" puts `2, 3`.
        value: The constant, by default zero.
    """
    x = arguments.tensor("pad", input)
    if mode not in _MODES:
        raise ValueError(f"pad: mode must be one of {', '.join(_MODES)}, not {mode!r}.")
    if value and mode != "constant":
        raise ValueError(f"pad: mode {mode!r} takes no value.")
    if not several(pad) or any(map(several, pad)):
        raise TypeError(
            f"pad: expected a flat (before, after, before, after, ...) that starts with the last"
            f" axis, not {pad!r}."
        )
    amounts = integers("pad", "an amount", pad)
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise ShapeError(f"pad: {amounts} is not a pair for each of some axes of {x.shape}.")
    pairs = zip(amounts[::2], amounts[1::2], strict=True)
    ends = dict(zip(reversed(range(x.ndim)), pairs, strict=False))
    if mode == "constant":
        return _constant(x, ends, 0 if value is None else value)
    for axis, (before, after) in ends.items():
        if mode == "circular":  # What is cut does not come round again, but it is still mirrored.
            x = _extended(_cut(x, axis, before, after), axis, max(before, 0), max(after, 0), mode)
        else:
            x = _cut(_extended(x, axis, max(before, 0), max(after, 0), mode), axis, before, after)
    return x if max(amounts, default=0) > 0 else x.clone()


def _cut(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    """Return `x` without what negative amounts remove."""
    if before >= 0 and after >= 0:
        return x
    length = x.shape[axis] + min(before, 0) + min(after, 0)
    if length < 0:
        raise ShapeError(f"pad: ({before}, {after}) cuts more than axis {axis} of {x.shape} has.")
    return x.narrow(axis, max(-before, 0), length)


def _constant(x: Tensor, ends: dict[int, tuple[int, int]], value: Number) -> Tensor:
    shape, inside = list(x.shape), [slice(None)] * x.ndim
    for axis, (before, after) in ends.items():
        x = _cut(x, axis, before, after)
        shape[axis] += before + after
        inside[axis] = slice(max(before, 0), max(before, 0) + x.shape[axis])
    out = arguments.speaking_as("pad", x.new_full, shape, value)
    out[tuple(inside)] = x
    return out


def _extended(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size, widest = x.shape[axis], max(before, after)
    if not widest:
        return x
    if size < {"reflect": widest + 1, "circular": widest, "replicate": 1}[mode]:
        raise ShapeError(f"pad: axis {axis} of {x.shape} is too short to {mode}-pad by {widest}.")
    if mode == "circular":
        head, tail = x.narrow(axis, size - before, before), x.narrow(axis, 0, after)
    elif mode == "reflect":
        mirrored = ops.views.flip(x, axis=axis)
        head = mirrored.narrow(axis, size - 1 - before, before)
        tail = mirrored.narrow(axis, 1, after)
    else:
        head, tail = (
            x.narrow(axis, end, 1).expand(*x.shape[:axis], count, *x.shape[axis + 1 :])
            for end, count in ((0, before), (-1, after))
        )
    return ops.joining.concat([head, x, tail], axis)
