"""The ops that cuDNN serves."""

from __future__ import annotations

from collections.abc import Callable

from tenplug.plugin import Call, Prepared
from tenplug_cuda._cudnn_attention import attention, attention_backward
from tenplug_cuda._cudnn_convolution import convolution

PREPARE: dict[str, Callable[[Call], Prepared | None]] = {
    "conv2d": convolution,
    "conv2d_backward_input": convolution,
    "conv2d_backward_weight": convolution,
    "attention": attention,
    "attention_backward": attention_backward,
}
