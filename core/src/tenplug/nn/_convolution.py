"""Convolution and transposed convolution."""

from __future__ import annotations

from collections.abc import Sequence

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn._linear import Affine
from tenplug.nn._module import shown
from tenplug.nn._spatial import PerAxis, along, is_batch, on_batch, spatial_part, windows_of
from tenplug.ops import Tensor, arguments
from tenplug.ops.padding import pad
from tenplug.ops.windows import Windows
from tenplug.plugin import DType
from tenplug.plugin._errors import ShapeError
from tenplug.plugin._spec import Shape


def _kernel(op: str, rank: int, weight: Tensor, bias: Tensor | None) -> Shape:
    if bias is not None:
        arguments.tensor(op, bias, "the bias")
    if arguments.tensor(op, weight, "the weight").ndim != rank + 2:
        raise ShapeError(f"{op}: the weight must have {rank + 2} axes, not shape {weight.shape}.")
    return weight.shape[2:]


def _geometry(
    op: str, rank: int, kernel: PerAxis, stride: PerAxis, padding: PerAxis | str, dilation: PerAxis
) -> tuple[Windows, Shape]:
    """Return the windows, and for each axis 1 if the padding before it should be one less."""
    if not isinstance(padding, str):
        return windows_of(op, rank, kernel, stride, padding, dilation), (0,) * rank
    windows = windows_of(op, rank, kernel, stride, 0, dilation)
    if padding == "valid":
        return windows, (0,) * rank
    if padding != "same" or max(windows.stride) > 1:
        raise ValueError(f"{op}: padding {padding!r} is not 'valid', nor 'same' with stride 1.")
    totals = [gap * (size - 1) for gap, size in zip(windows.dilation, windows.kernel, strict=True)]
    halves = tuple(-(-total // 2) for total in totals)
    return windows._replace(padding=halves), tuple(total % 2 for total in totals)


def _conv(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    groups: int,
    mode: str = "zeros",
) -> Tensor:
    op = f"conv{rank}d"
    kernel, groups = _kernel(op, rank, weight, bias), arguments.count(op, "groups", groups, 1)
    windows, surplus = _geometry(op, rank, kernel, stride, padding, dilation)

    def convolve(x: Tensor) -> Tensor:
        if mode == "zeros":
            # Kernels pad both ends alike, and dropping a result is cheaper than padding a copy.
            out = ops.convolution.convolve(op, x, weight, bias, windows, groups)
            return out[..., *[slice(each, None) for each in surplus]] if any(surplus) else out
        sides = [
            (after - less, after) for after, less in zip(windows.padding, surplus, strict=True)
        ]
        x = pad(x, [amount for side in reversed(sides) for amount in side], mode)
        unpadded = windows._replace(padding=(0,) * rank)
        return ops.convolution.convolve(op, x, weight, bias, unpadded, groups)

    return on_batch(op, input, rank, convolve)


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Return the cross-correlation of (N, C, L) or (C, L) with a weight; see `conv2d`."""
    return _conv(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Return the cross-correlation of images with a weight of (out, in / groups, height, width).

    The input is (N, C, H, W) or (C, H, W). `padding` is a number of zeros on each side, or "valid"
    for none, or "same" to keep the size. With as many `groups` as channels, it is depthwise.
    """
    return _conv(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Return the cross-correlation of (N, C, D, H, W) or (C, D, H, W); see `conv2d`."""
    return _conv(3, input, weight, bias, stride, padding, dilation, groups)


def _conv_transpose(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: PerAxis,
    output_padding: PerAxis,
    groups: int,
    dilation: PerAxis,
) -> Tensor:
    op = f"conv_transpose{rank}d"
    kernel, groups = _kernel(op, rank, weight, bias), arguments.count(op, "groups", groups, 1)
    windows = windows_of(op, rank, kernel, stride, padding, dilation)
    extra = arguments.per_axis(op, "output_padding", output_padding, rank, 0)
    limits = map(max, windows.stride, windows.dilation)
    if any(more >= limit for more, limit in zip(extra, limits, strict=True)):
        raise ValueError(
            f"{op}: output_padding {extra} must be less than the stride {windows.stride} or the"
            f" dilation {windows.dilation}."
        )
    if bias is not None and bias.shape != (weight.shape[1] * groups,):
        raise ShapeError(
            f"{op}: a bias of shape {bias.shape} does not fit a weight of shape {weight.shape}"
            f" with groups={groups}."
        )

    def convolve(x: Tensor) -> Tensor:
        out = ops.convolution.convolve_transposed(op, x, weight, windows, extra, groups)
        return out if bias is None else out + along(bias.to(out.dtype), 1, x.ndim)

    return on_batch(op, input, rank, convolve)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """Return the transposed convolution of (N, C, L) or (C, L); see `conv_transpose2d`."""
    return _conv_transpose(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """Return the transpose of `conv2d`, with a weight of (in, out / groups, height, width).

    A strided convolution gives one size for inputs of several. The result here is the smallest of
    them, and `output_padding` more.
    """
    return _conv_transpose(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """Return the transposed convolution of (N, C, D, H, W); see `conv_transpose2d`."""
    return _conv_transpose(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


class _Filters(Affine):
    """The settings and parameters of a convolution, transposed or not."""

    _rank: int
    _modes: tuple[str, ...]

    def _configure(
        self, channels: tuple[int, int], windows: Windows, groups: int, padding_mode: str
    ) -> None:
        name = type(self).__name__
        self.in_channels, self.out_channels = arguments.shape(name, channels)
        self.groups = arguments.count(name, "groups", groups, 1)
        if self.in_channels % groups or self.out_channels % groups:
            raise ValueError(
                f"{name}: {groups} groups do not divide {channels[0]} and {channels[1]} channels."
            )
        self.padding_mode = arguments.choice(name, "padding_mode", padding_mode, self._modes)
        self.kernel_size, self.stride, _, self.dilation = windows

    def extra_repr(self) -> str:
        names = ["kernel_size", "stride", "padding", "dilation", "groups"]
        names += ["output_padding"] * any(getattr(self, "output_padding", ()))
        names += ["padding_mode"] * (self.padding_mode != "zeros")
        settings = f"{shown(self, *names)}, bias={self.bias is not None}"
        return f"{self.in_channels}, {self.out_channels}, {settings}"


class _Conv(_Filters):
    _modes = ("zeros", "reflect", "replicate", "circular")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        name = type(self).__name__
        windows, _ = _geometry(name, self._rank, kernel_size, stride, padding, dilation)
        self._configure((in_channels, out_channels), windows, groups, padding_mode)
        self.padding = padding if isinstance(padding, str) else windows.padding
        shape = (out_channels, in_channels // groups, *windows.kernel)
        super().__init__(shape, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return _conv(self._rank, input, self.weight, self.bias, *settings)


class Conv1d(_Conv):
    """A convolution of (N, C, L); see `functional.conv1d`.

    `padding_mode` is "zeros", or one of the other modes of `functional.pad`.
    """

    _rank = 1


class Conv2d(_Conv):
    """A convolution of (N, C, H, W); see `functional.conv2d`.

    `padding_mode` is "zeros", or one of the other modes of `functional.pad`.
    """

    _rank = 2


class Conv3d(_Conv):
    """A convolution of (N, C, D, H, W); see `functional.conv3d`.

    `padding_mode` is "zeros", or one of the other modes of `functional.pad`.
    """

    _rank = 3


class _ConvTranspose(_Filters):
    _modes = ("zeros",)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        name, rank = type(self).__name__, self._rank
        windows = windows_of(name, rank, kernel_size, stride, padding, dilation)
        self._configure((in_channels, out_channels), windows, groups, padding_mode)
        self.padding = windows.padding
        self.output_padding = arguments.per_axis(name, "output_padding", output_padding, rank, 0)
        shape = (in_channels, out_channels // groups, *windows.kernel)
        super().__init__(shape, bias, device, dtype, outputs=out_channels)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """Return the result, of `output_size` if that is given in place of `output_padding`."""
        extra = self.output_padding if output_size is None else self._reaching(input, output_size)
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        return _conv_transpose(self._rank, input, self.weight, self.bias, *settings)

    def _reaching(self, input: Tensor, output_size: Sequence[int]) -> Shape:
        """Return the output padding that gives `output_size`."""
        name, rank = type(self).__name__, self._rank
        is_batch(name, input, rank)
        windows = Windows(self.kernel_size, self.stride, self.padding, self.dilation)
        least = ops.convolution.transposed_sizes(input.shape[-rank:], windows)
        wanted = spatial_part(name, output_size, rank)
        extra = tuple(size - smallest for size, smallest in zip(wanted, least, strict=True))
        if not all(0 <= more < step for more, step in zip(extra, self.stride, strict=True)):
            raise ShapeError(
                f"{name}: an input of shape {input.shape} cannot give the size {wanted}, only"
                f" {least} and less than the stride {self.stride} more."
            )
        return extra


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution of (N, C, L); see `functional.conv_transpose1d`."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution of (N, C, H, W); see `functional.conv_transpose2d`."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """A transposed convolution of (N, C, D, H, W); see `functional.conv_transpose3d`."""

    _rank = 3
