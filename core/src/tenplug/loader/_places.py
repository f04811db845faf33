"""Where the user's settings and the cache live, and how files there are replaced."""

from __future__ import annotations

import os
import sys

SETTINGS_FILE = "tenplug.toml"


def user_settings_file() -> str | None:
    """Return the path of the user's settings, or None for a user without a home."""
    folder = _user_folder("config")
    return folder and os.path.join(folder, SETTINGS_FILE)


def cache_folder() -> str | None:
    """Return the folder of the probe's cache, which may not exist or be writable."""
    if chosen := os.environ.get("TENPLUG_CACHE_DIR", "").strip():
        return os.path.expanduser(chosen)
    return _user_folder("cache")


def _user_folder(kind: str) -> str | None:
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


def write_atomically(path: str, data: bytes) -> None:
    """Replace a file as `replacing` does, making its folder if need be."""
    from tenplug.loader._atomic import replacing

    os.makedirs(os.path.dirname(os.path.realpath(path)), exist_ok=True)
    with replacing(path) as temporary, open(temporary, "wb") as file:
        file.write(data)
