"""Convolution."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn._linear import Affine
from tenplug.nn._module import shown
from tenplug.ops import Tensor, arguments
from tenplug.plugin import DType
from tenplug.plugin._errors import ShapeError
from tenplug.tensor.rules import integer

Pair = int | Sequence[int]


def on_batch(op: str, input: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a function of (N, C, H, W) to that, or to one (C, H, W) image."""
    if arguments.tensor(op, input, "the input").ndim not in (3, 4):
        raise ShapeError(
            f"{op}: expected an input of (N, C, H, W) or (C, H, W), not {input.shape}."
        )
    return apply(input) if input.ndim == 4 else apply(input[None])[0]


def _checked_groups(op: str, groups: int) -> int:
    if integer(op, "groups", groups) < 1:
        raise ValueError(f"{op}: groups must be at least 1, not {groups}.")
    return int(groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Return the cross-correlation of images with a weight of (out, in / groups, height, width).

    `padding` is a number of zeros on each side, or "valid" for none, or "same" to keep the size.
    """
    if arguments.tensor("conv2d", weight, "the weight").ndim != 4:
        raise ShapeError(f"conv2d: the weight must have 4 axes, not shape {weight.shape}.")
    steps, gaps = (
        arguments.pair("conv2d", "stride", stride, 1),
        arguments.pair("conv2d", "dilation", dilation, 1),
    )
    surplus = [0, 0]
    if padding == "same" and steps == (1, 1):
        # An odd total has one zero more at the end. Pad both ends that much, and drop a result.
        totals = [gap * (size - 1) for gap, size in zip(gaps, weight.shape[2:], strict=True)]
        padding, surplus = [-(-total // 2) for total in totals], [total % 2 for total in totals]
    elif isinstance(padding, str):
        if padding != "valid":
            raise ValueError(
                f"conv2d: padding {padding!r} is not 'valid', nor 'same' with stride 1."
            )
        padding = 0
    attrs = (
        steps,
        arguments.pair("conv2d", "padding", padding, 0),
        gaps,
        _checked_groups("conv2d", groups),
    )
    out = on_batch("conv2d", input, lambda x: ops.convolution.CONV2D(x, weight, bias, *attrs))
    return out[..., surplus[0] :, surplus[1] :] if any(surplus) else out


class Conv2d(Affine):
    """A two-dimensional convolution; see `functional.conv2d`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        self.in_channels, self.out_channels = arguments.shape("Conv2d", (in_channels, out_channels))
        self.groups = _checked_groups("Conv2d", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"Conv2d: {groups} groups do not divide {in_channels} and {out_channels} channels."
            )
        self.kernel_size = arguments.pair("Conv2d", "kernel_size", kernel_size, 1)
        self.stride = arguments.pair("Conv2d", "stride", stride, 1)
        self.padding = (
            padding if isinstance(padding, str) else arguments.pair("Conv2d", "padding", padding, 0)
        )
        self.dilation = arguments.pair("Conv2d", "dilation", dilation, 1)
        super().__init__(
            (out_channels, in_channels // groups, *self.kernel_size), bias, device, dtype
        )

    def forward(self, input: Tensor) -> Tensor:
        return conv2d(
            input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    def extra_repr(self) -> str:
        settings = shown(self, "kernel_size", "stride", "padding", "dilation", "groups")
        return f"{self.in_channels}, {self.out_channels}, {settings}, bias={self.bias is not None}"
