"""A lock that is safe to keep in a module."""

from __future__ import annotations

import os
import threading


class ForkSafeLock:
    """A re-entrant lock that a forked child finds free, since the thread that held it is gone."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        # The lock itself goes into `with`, so that Ctrl-C cannot come between taking and guarding.
        self.held = threading.RLock()
