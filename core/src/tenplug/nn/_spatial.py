"""The arguments that layers over one, two or three spatial axes have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenplug.ops import Tensor, arguments
from tenplug.ops.windows import Windows
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape

PerAxis = int | Sequence[int]
"""One integer for all spatial axes, or one for each."""

_AXES = {1: "L", 2: "H, W", 3: "D, H, W"}


def is_batch(op: str, input: Tensor, rank: int) -> bool:
    """Return whether an input with `rank` spatial axes is a batch, rather than one sample."""
    if arguments.tensor(op, input, "the input").ndim not in (rank + 1, rank + 2):
        axes = _AXES[rank]
        raise ShapeError(
            f"{op}: expected an input of (N, C, {axes}) or (C, {axes}), not {input.shape}."
        )
    return input.ndim == rank + 2


def on_batch(op: str, input: Tensor, rank: int, apply: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of batches to a batch or to one sample, with errors in the name of `op`."""
    if is_batch(op, input, rank):
        return arguments.speaking_as(op, apply, input)
    return arguments.speaking_as(op, apply, input[None])[0]


def windows_of(
    op: str,
    rank: int,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis = 1,
) -> Windows:
    """Return the geometry that a layer's arguments give. The stride defaults to the kernel."""
    kernel = arguments.per_axis(op, "kernel_size", kernel_size, rank, 1)
    return Windows(
        kernel,
        kernel if stride is None else arguments.per_axis(op, "stride", stride, rank, 1),
        arguments.per_axis(op, "padding", padding, rank, 0),
        arguments.per_axis(op, "dilation", dilation, rank, 1),
    )


def spatial_part(op: str, output_size: Sequence[int], rank: int) -> Shape:
    """Return the spatial sizes of an `output_size` that may start with the batch and channels."""
    sizes = arguments.shape(op, output_size)
    if not rank <= len(sizes) <= rank + 2:
        raise ShapeError(f"{op}: output_size {sizes} does not end in ({_AXES[rank]}).")
    return sizes[-rank:]


def along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    """Return a vector as a view that broadcasts along one of `ndim` axes."""
    return vector.reshape(vector.shape[0], *[1] * (ndim - axis - 1))
