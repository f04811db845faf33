"""Finds backend plugins, tries them, and chooses one.

Read it in this order: `_settings` (what was asked for), `_discovery` (what is installed),
`_registration` (running one plugin's hooks), `_probe` and `_cache` (doing that in a child process
first, and only once), `_registry` (what this process has loaded) and `_selection` (the choice).

Every program pays for this package at start-up. So it imports what only errors or a cold cache
need where they need it, and uses `os.path`, since importing `pathlib` takes longer than choosing.
"""

from tenplug.loader._registration import Backend
from tenplug.loader._registry import backends, describe, load, loaded, sharing
from tenplug.loader._selection import backend, preview, selected, use
from tenplug.loader._settings import setting
from tenplug.loader._status import BackendStatus

__all__ = [
    "Backend",
    "BackendStatus",
    "backend",
    "backends",
    "describe",
    "load",
    "loaded",
    "preview",
    "selected",
    "setting",
    "sharing",
    "use",
]
