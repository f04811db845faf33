"""A stand-in for CANN's libraries that runs aclnn ops on the host. See README.md."""

from ._build import build
from ._environment import environment

__all__ = ["build", "environment"]
