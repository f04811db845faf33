"""All that the core knows about particular backends: their aliases, and how to install them."""

from __future__ import annotations

from collections.abc import Container

AUTO = "auto"
REFERENCE = "reference"

HOST = "cpu"
"""As a device named in code, this stands for the reference backend while it is not installed."""

ALIASES = {"gpu": "cuda", "npu": "ascend"}

_FRAMEWORKS = "tensorflow", "mindspore", "paddle"

# The packages are not on PyPI, where their names would find nothing, or a stranger's.
_INSTALL = "Run `pip install {}` in a checkout of tenplug."

INSTALL_HINTS = {
    "cpu": _INSTALL.format("./plugins/backend-cpu"),
    "cuda": _INSTALL.format('"./plugins/backend-cuda[nvidia]"'),
    "ascend": _INSTALL.format("./plugins/backend-ascend") + " (Not yet run on Ascend hardware.)",
    **{name: _INSTALL.format(f'"./plugins/backend-frameworks[{name}]"') for name in _FRAMEWORKS},
}
"""The first-party backends, which are known by name even where they are not installed."""

RESERVED = frozenset({AUTO, REFERENCE, *ALIASES, *INSTALL_HINTS, "frameworks"})
"""What a new backend cannot be called. The last would clash with `tenplug-frameworks`."""


def canonical(spelling: str, installed: Container[str]) -> str:
    """Return the name that `spelling` stands for. A plugin's own name comes before an alias."""
    name = spelling.strip().lower()
    return name if name in installed else ALIASES.get(name, name)
