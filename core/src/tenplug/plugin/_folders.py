"""The user's folders for settings and caches, and a plugin's place in them."""

from __future__ import annotations

import os
import sys


def cache_folder(name: str) -> str | None:
    """Return the folder in which the backend `name` may keep its compiled kernels.

    It is None for a user without a home. The folder is not created, may not be writable, and is
    shared by processes that run at once, so write each file under another name and rename it.
    """
    if not isinstance(name, str):
        raise TypeError(f"cache_folder: expected a backend's name, not {name!r}.")
    if not name.strip(".") or os.path.basename(name) != name:
        raise ValueError(f"cache_folder: {name!r} is not a backend's name.")
    root = cache_root()
    return root and os.path.join(root, "kernels", name)


def cache_root() -> str | None:
    """Return the folder of all that tenplug caches, which may not exist or be writable."""
    if chosen := os.environ.get("TENPLUG_CACHE_DIR", "").strip():
        return os.path.expanduser(chosen)
    return user_folder("cache")


def user_folder(kind: str) -> str | None:
    """Return tenplug's "config" or "cache" folder, or None for a user without a home."""
    if sys.platform == "linux":
        # platformdirs gives the same answer, but its import takes longer than all of the loader.
        base = os.environ.get(f"XDG_{kind.upper()}_HOME", "")
        if not os.path.isabs(base):
            base = os.path.expanduser(f"~/.{kind}")
        return os.path.join(base, "tenplug") if os.path.isabs(base) else None
    else:  # noqa: RET505 (type checkers skip a platform's branch only in this form)
        import platformdirs

        find = platformdirs.user_config_dir if kind == "config" else platformdirs.user_cache_dir
        return find("tenplug", appauthor=False)
