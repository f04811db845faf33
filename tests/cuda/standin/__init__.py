"""A stand-in for NVIDIA's driver and NVRTC that runs kernels on the host. See README.md."""

from ._build import build
from ._environment import environment

__all__ = ["build", "environment"]
