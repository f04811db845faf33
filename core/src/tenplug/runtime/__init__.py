"""Running models: named tensors to feed and fetch."""

from tenplug.runtime._workspace import Workspace, get_workspace

__all__ = ["Workspace", "get_workspace"]
