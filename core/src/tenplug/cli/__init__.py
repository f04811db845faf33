"""The `tenplug` command."""

from tenplug.cli._main import main

__all__ = ["main"]
