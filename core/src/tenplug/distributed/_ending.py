"""How a rank ends. Left alone, one that fails would wait in MPI for the others, and they for it."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

from tenplug.distributed._channel import Channel
from tenplug.plugin._errors import DistributedError

PATIENCE = 30.0
"""Seconds that an interrupted rank gives the others to end, as they may be saving a checkpoint."""

FORWARDING = 0.1
"""Seconds for the launcher to pass a rank's last words on. It drops what is unread at an abort."""


class Ending:
    """Ends the whole job if this rank fails, and else leaves it in good order.

    Args:
        connect: Returns the channel, joining the job if that is still to do.

    Attributes:
        channel: None until this rank has joined. The others may already be waiting for that.
    """

    def __init__(self, rank: int, connect: Callable[[], Channel]) -> None:
        self.channel: Channel | None = None
        self._rank, self._connect, self._process = rank, connect, os.getpid()
        self._previous = sys.excepthook

    def install(self) -> None:
        sys.excepthook = self._raised
        atexit.register(self._exit)
        _keep_from_children(os.environ.get("PMI_FD", ""))
        if not faulthandler.is_enabled():  # So that a crash shows its line.
            with contextlib.suppress(OSError, ValueError, AttributeError, RuntimeError):
                faulthandler.enable()  # It needs a stderr that is a file.

    def _raised(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        if os.getpid() != self._process:
            self._previous(kind, error, trace)
        elif self._previous is sys.__excepthook__:  # It writes line by line, so ranks would mix.
            self._fail(error, "".join(traceback.format_exception(error)))
        else:
            try:
                self._previous(kind, error, trace)
            finally:
                self._fail(error)

    def _fail(self, error: BaseException, story: str = "") -> None:
        status = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
        self._abort(f"raised {type(error).__name__}", status, story)

    def _exit(self) -> None:
        if os.getpid() != self._process:
            return
        # Python keeps what nobody caught, which shows if a later hook has taken the place of ours.
        if (error := getattr(sys, "last_value", None)) is not None and _ended_by(error):
            self._fail(error)
        _flush()
        with contextlib.suppress(DistributedError):  # There is no job that it could join.
            if not self._connect().leave(PATIENCE):
                self._abort("was interrupted while it communicated", 1)

    def _abort(self, reason: str, status: int, story: str = "") -> None:
        try:
            _flush()
            rank = self._rank if self.channel is None else self.channel.rank
            message = f"{story}tenplug: rank {rank} {reason}, which ends the job.\n"
            os.write(2, message.encode(errors="backslashreplace"))
            time.sleep(FORWARDING)
        finally:
            if self.channel is not None:
                self.channel.abort(status)
            else:  # Of a rank that has not joined, MPICH's launcher heeds only death by a signal.
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                signal.raise_signal(signal.SIGTERM)


def _keep_from_children(descriptor: str) -> None:
    """MPICH's launcher misses a rank's abrupt exit while a child holds its connection open."""

    def let_go() -> None:
        with contextlib.suppress(OSError), Path(os.devnull).open() as nothing:
            if os.path.samestat(os.fstat(number), connection):  # MPI may have closed it since.
                os.dup2(nothing.fileno(), number)

    with contextlib.suppress(ValueError, OSError):
        connection = os.fstat(number := int(descriptor))
        os.register_at_fork(after_in_child=let_go)


def _ended_by(error: BaseException) -> bool:
    """Return whether it left the outermost frame. pytest and consoles keep others there too."""
    return error.__traceback__ is None or error.__traceback__.tb_frame.f_back is None


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
