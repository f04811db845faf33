"""The process that runs cases for `_pool`, and that a kernel may take down with it."""

from __future__ import annotations

import faulthandler
import os
import signal
from multiprocessing.connection import Connection
from typing import NamedTuple

import tenplug as tp
from tenplug.testing._catalogue import BY_NAME
from tenplug.testing._runner import Progress, run

_RECORD_BYTES = 512
_LONGEST_SECONDS = 10**6
"""The watchdog refuses a time that overflows its clock."""


class Order(NamedTuple):
    """What a worker is told first. `timeout` is the seconds that one trial may take."""

    device: str
    depth: str
    timeout: float


class Journal(Progress):
    """Keeps what is running in a file, which outlives a crash, and ends the process if it hangs."""

    def __init__(self, descriptor: int, timeout: float) -> None:
        self._descriptor, self._trial = descriptor, ""
        self._timeout = min(timeout, _LONGEST_SECONDS)

    def trial(self, label: str) -> None:
        # This watchdog needs no GIL, prints where each thread is, and works on without a parent.
        faulthandler.dump_traceback_later(self._timeout, exit=True)
        self._trial = label
        self.op("")

    def op(self, name: str) -> None:
        os.pwrite(self._descriptor, f"{self._trial}\n{name}".encode().ljust(_RECORD_BYTES), 0)

    @staticmethod
    def read(descriptor: int) -> tuple[str, str]:
        """Return the trial and the op that were last noted."""
        trial, _, op = os.pread(descriptor, _RECORD_BYTES, 0).decode().partition("\n")
        return trial, op.strip()


def main(channel: int, journal_file: int) -> None:
    """Open the device, then answer each name of a case with its outcome and whether to go on."""
    faulthandler.enable()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parent = Connection(channel)
    order = parent.recv()
    journal = Journal(journal_file, order.timeout)
    journal.trial("")
    try:
        device = tp.device(order.device)
        device._open()
    except Exception as error:
        parent.send(str(error) if isinstance(error, tp.TenplugError) else repr(error))
        return
    parent.send("")
    while True:
        faulthandler.cancel_dump_traceback_later()
        try:
            case = BY_NAME[parent.recv()]
        except EOFError:
            return
        outcome, _ = run(case, device, order.depth, journal)
        parent.send(outcome)
        journal.trial("")
        parent.send(outcome.failure is None or _is_sound(device))


def _is_sound(device: tp.Device) -> bool:
    """Return whether the device still works. After a bad address, a GPU fails every call."""
    try:
        tp.hal.synchronize(device)
        return bool(tp.asarray([1, 2, 3], device=device).tolist() == [1, 2, 3])
    except Exception:
        return False
