"""The ops that cuDNN serves."""

from __future__ import annotations

from collections.abc import Callable

from tenplug.plugin import Call, Prepared

PREPARE: dict[str, Callable[[Call], Prepared | None]] = dict.fromkeys(
    [
        "conv2d",
        "conv2d_backward_input",
        "conv2d_backward_weight",
        "attention",
        "attention_backward",
    ],
    lambda call: None,
)
