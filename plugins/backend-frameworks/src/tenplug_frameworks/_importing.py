"""Starting a framework quietly, without letting it take over the process."""

from __future__ import annotations

import ctypes
import logging
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

_SIGACTION_BYTES = 256
"""Room for a `struct sigaction`, which is only handed back. It has 152 bytes on Linux."""


@contextmanager
def contained(quiet: Mapping[str, str]) -> Iterator[None]:
    """Set the variables of `quiet` that the user has not, and afterwards put the process back."""
    with _environment(quiet), _signal_handlers(), _log_handlers():
        yield


@contextmanager
def _environment(defaults: Mapping[str, str]) -> Iterator[None]:
    """Paddle sets OMP_NUM_THREADS to 1, which would hold other libraries to one thread too."""
    before = {name: os.environ.get(name) for name in (*defaults, "OMP_NUM_THREADS")}
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    try:
        yield
    finally:
        for name, old in before.items():
            if old is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = old


@contextmanager
def _signal_handlers() -> Iterator[None]:
    """MindSpore has Ctrl-C end the process, and Paddle drops the program's handler of SIGTERM.

    The `signal` module would work on the main thread alone, and cannot see handlers in C.
    """
    sigaction = ctypes.CDLL(None).sigaction
    before = {int(n): ctypes.create_string_buffer(_SIGACTION_BYTES) for n in signal.Signals}
    known = [number for number, action in before.items() if sigaction(number, None, action) == 0]
    try:
        yield
    finally:
        for number in known:
            sigaction(number, before[number], None)


@contextmanager
def _log_handlers() -> Iterator[None]:
    """Paddle gives the root logger a handler, after which `logging.basicConfig` does nothing."""
    before = list(logging.root.handlers)
    try:
        yield
    finally:
        for handler in list(logging.root.handlers):
            if handler not in before:
                logging.root.removeHandler(handler)
