"""All that the core knows about particular backends: their aliases, and how to install them."""

from __future__ import annotations

from collections.abc import Container

AUTO = "auto"
REFERENCE = "reference"

HOST = "cpu"
"""As a device named in code, this stands for the reference backend while it is not installed."""

ALIASES = {"gpu": "cuda", "npu": "ascend"}

INSTALL_HINTS = {
    "cpu": "Run `pip install ./plugins/backend-cpu` in a checkout of tenplug.",
    "cuda": "This version of tenplug has no CUDA plugin yet.",
    "ascend": "This version of tenplug has no Ascend plugin yet.",
}
"""The first-party backends, which are known by name even where they are not installed."""


def canonical(spelling: str, installed: Container[str]) -> str:
    """Return the name that `spelling` stands for. A plugin's own name comes before an alias."""
    name = spelling.strip().lower()
    return name if name in installed else ALIASES.get(name, name)
