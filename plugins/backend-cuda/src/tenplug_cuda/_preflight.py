"""What can be known about the GPU without loading any native code."""

from __future__ import annotations

import os

from tenplug.plugin import BackendUnavailable

VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES")

FILES = ("/dev/nvidiactl", "/dev/nvidia0", "/dev/dxg", "/proc/driver/nvidia/version")

DRIVER_HINT = "Install the NVIDIA driver, 580 or newer."


def check() -> None:
    """Raise if the user has hidden every device. The driver reads any other list by itself."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.strip() in ("", "-1"):
        reason = f"CUDA_VISIBLE_DEVICES is {visible!r}, which hides every device"
        raise BackendUnavailable(reason, "Unset it, or list the devices to use.")
