"""Running cases in worker processes, and starting another whenever one dies or is ruined."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from multiprocessing import Pipe
from typing import Any

from tenplug.loader._discovery import search_path
from tenplug.plugin._errors import BackendError
from tenplug.testing._case import Case
from tenplug.testing._monitor import Tally
from tenplug.testing._runner import Failure, Outcome, suspect
from tenplug.testing._worker import Journal, Order

_BOOTSTRAP = (
    "import sys; channel, journal, *sys.path[:] = sys.argv[1:]; del sys.argv[1:];"
    " from tenplug.testing._worker import main; main(int(channel), int(journal))"
)
_POLL_SECONDS = 0.2
_GRACE_SECONDS = 30
"""How long a worker may take to end, or to start up, beyond what its own watchdog allows."""

_OUTPUT_BYTES = 1 << 14
_OUTPUT_LINES = 8


class _Lost(Exception):
    """A worker has died or hangs."""


class _Worker:
    def __init__(self, order: Order) -> None:
        self._order, self._lost = order, False
        self._files = contextlib.ExitStack()
        self._journal, self._output = (
            self._files.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
            for _ in range(2)
        )
        self._channel, theirs = Pipe()
        self._files.enter_context(self._channel)
        shared = theirs.fileno(), self._journal
        backend = order.device.partition(":")[0]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *map(str, shared), *search_path()],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=shared,
                # The parent has had the plugin probed already.
                env={**os.environ, "TENPLUG_BACKEND": backend, "TENPLUG_PROBE": "0"},
            )

    def start(self) -> None:
        """Wait until it has opened the device."""
        try:
            problem = self._ask(self._order)
        except _Lost as lost:
            problem = f"while opening it, {lost}"
        if problem:
            raise BackendError(f"cannot check {self._order.device}: {problem}")

    def run(self, case: Case) -> tuple[Outcome, bool]:
        """Return how a case went, and whether this worker is fit for another."""
        try:
            outcome = self._ask(case.name)
        except _Lost as lost:
            trial, op = Journal.read(self._journal)
            message = str(lost)[0].upper() + str(lost)[1:]
            failure = Failure(case.name, trial, op or suspect(case, Tally(), ""), message)
            return Outcome(failure=failure), False
        try:
            return outcome, self._receive()
        except _Lost:
            return outcome, False

    def _ask(self, question: object) -> Any:
        with contextlib.suppress(OSError):  # If it has died, waiting for the answer tells how.
            self._channel.send(question)
        return self._receive()

    def _receive(self) -> Any:
        seen, since = None, time.monotonic()
        with contextlib.suppress(EOFError, OSError):
            while not self._channel.poll(_POLL_SECONDS):
                if (noted := Journal.read(self._journal)) != seen:
                    seen, since = noted, time.monotonic()
                stuck = time.monotonic() - since > 2 * self._order.timeout + _GRACE_SECONDS
                # The channel stays open after its end if it has started a process of its own.
                if stuck or self.process.poll() is not None:
                    break
            if self._channel.poll():
                return self._channel.recv()
        self._lost = True
        raise _Lost(self._cause_of_death())

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_GRACE_SECONDS)
        status, start = self.process.returncode, os.fstat(self._output).st_size - _OUTPUT_BYTES
        output = os.pread(self._output, _OUTPUT_BYTES, max(start, 0)).decode(errors="replace")
        if status is None or "Timeout (" in output:
            cause = f"the process hung for {self._order.timeout:g} s"
        elif status < 0:
            name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
            cause = f"the process crashed with {name}"
        else:
            cause = f"the process exited with status {status}"
        return "\n".join([f"{cause}.", *_last_words(output)])

    def close(self, *, gently: bool) -> None:
        """End it. An idle worker leaves by itself, so that a sanitizer gets to report."""
        self._channel.close()
        for seconds in (_GRACE_SECONDS * gently, 1):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
            self.process.kill()
        if gently and self.process.returncode:
            print(f"On its way out, {self._cause_of_death()}", file=sys.stderr)
        elif not self._lost:  # Warnings and a kernel's own prints are for its author to see.
            size = os.fstat(self._output).st_size
            sys.stderr.write(os.pread(self._output, size, 0).decode(errors="replace"))
        self._files.close()


def _last_words(output: str) -> list[str]:
    """Return the end of what a worker printed, with only the innermost of Python's frames."""
    text, _, frames = output.partition("most recent call first")
    lines = [line for line in text.splitlines()[: -1 if frames else None] if line.strip()]
    innermost = [line for line in frames.splitlines() if line.startswith("  File")][:1]
    return [*lines[-_OUTPUT_LINES:], *innermost]


def run_all(cases: Sequence[Case], order: Order, jobs: int) -> Iterator[tuple[Case, Outcome]]:
    """Yield each case as it ends. Raise `BackendError` if no worker can open the device."""
    waiting, workers = deque(cases), set[_Worker]()
    results = queue.SimpleQueue[tuple[Case, Outcome] | BaseException]()

    def serve() -> None:
        while waiting:
            workers.add(worker := _Worker(order))
            sound = False
            try:
                worker.start()
                sound = True
                while sound and (case := _next(waiting)):
                    outcome, sound = worker.run(case)
                    results.put((case, outcome))
            finally:
                worker.close(gently=sound)
                workers.discard(worker)

    def reporting_errors() -> None:
        try:
            serve()
        except BaseException as error:
            results.put(error)

    count = min(jobs, len(cases))
    threads = [threading.Thread(target=reporting_errors, daemon=True) for _ in range(count)]
    try:
        for thread in threads:
            thread.start()
        for _ in cases:
            if isinstance(result := results.get(), BaseException):
                raise result
            yield result
        for thread in threads:
            thread.join()
    finally:
        waiting.clear()
        for worker in list(workers):
            worker.process.kill()


def _next(waiting: deque[Case]) -> Case | None:
    try:
        return waiting.popleft()
    except IndexError:  # Another thread may take the last one at any time.
        return None
