"""Where the user's settings live, and how files there and in the cache are replaced."""

from __future__ import annotations

import os

from tenplug.plugin._folders import user_folder

SETTINGS_FILE = "tenplug.toml"


def user_settings_file() -> str | None:
    """Return the path of the user's settings, or None for a user without a home."""
    folder = user_folder("config")
    return folder and os.path.join(folder, SETTINGS_FILE)


def write_atomically(path: str, data: bytes) -> None:
    """Replace a file as `replacing` does, making its folder if need be."""
    from tenplug.loader._atomic import replacing

    os.makedirs(os.path.dirname(os.path.realpath(path)), exist_ok=True)
    with replacing(path) as temporary, open(temporary, "wb") as file:
        file.write(data)
