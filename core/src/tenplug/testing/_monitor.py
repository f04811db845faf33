"""Watching a device at work: the route that each op takes, and what crosses the HAL meanwhile."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import tenplug as tp
from tenplug.hal._context import current
from tenplug.plugin import Streams
from tenplug.tensor.grad_mode import Scope
from tenplug.tensor.plan import Plan
from tenplug.tensor.routes import Outputs, Targets
from tenplug.testing._guards import Guards

Run = functools.partial[Outputs]

LAUNCHING = ("native", "copied")
"""The routes of dispatch that end in a kernel of the backend's."""

NOT_OFFERED = "not offered"
"""The route of complex numbers, for a backend that has not asked for them."""

_FLAG_BYTES = 64
"""A kernel may fetch this much, to learn of a bad index. More means that it works on the host."""

_AUXILIARY = ("condition", "index", "target", "seed", "counter")


@dataclass
class Tally:
    """What the ops of some cases did.

    Attributes:
        routes: Calls, by op, dtype and route.
        fallbacks: Calls that ran on the host, by the op that lacked a kernel and its dtype.
        needs: The pairs of an op and another that its decomposition ran on the host.
        transfers: Uploads and downloads during each op.
    """

    trials: int = 0
    routes: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    fallbacks: Counter[tuple[str, str]] = field(default_factory=Counter)
    needs: set[tuple[str, str]] = field(default_factory=set)
    transfers: Counter[str] = field(default_factory=Counter)

    def add(self, other: Tally) -> None:
        self.trials += other.trials
        self.routes += other.routes
        self.fallbacks += other.fallbacks
        self.needs |= other.needs
        self.transfers += other.transfers


@dataclass
class _Frame:
    op: str
    inner_route: str = ""
    on_host: set[str] = field(default_factory=set)
    downloaded: int = 0
    transfers: int = 0


class Monitor:
    """Observes the ops on one device.

    Attributes:
        announce: Told which op is running, or "" for none, so that a crash can be pinned on it.
        patient: Whether to wait for each launch, so that an error is raised by its own op.
        raised: The last error that came out of an op, and the innermost such op.
    """

    def __init__(self, device: tp.Device, tally: Tally, announce: Callable[[str], None]) -> None:
        self.device, self.tally, self.announce = device, tally, announce
        self.patient = True
        self.guards: Guards | None = None
        self.raised: tuple[Exception, str] | None = None
        self._frames: list[_Frame] = []

    @contextlib.contextmanager
    def watching(self, guards: Guards | None = None) -> Iterator[None]:
        """Return a scope in which this monitor sees the ops and the transfers."""
        self.guards = guards
        hal = self.device._hal if guards is None else guards._hal
        # The HAL itself is tapped, not a stand-in, since a kernel may call it too.
        own, upload, download = dict(vars(hal)), hal.upload, hal.download

        def counted_upload(stream: Any, source: memoryview, buffer: Any) -> None:
            self._count(0)
            upload(stream, source, buffer)

        def counted_download(stream: Any, buffer: Any, destination: memoryview) -> None:
            self._count(destination.nbytes)
            download(stream, buffer, destination)

        vars(hal).update(upload=counted_upload, download=counted_download)
        try:
            with Scope("observer", self):
                yield
        finally:
            del vars(hal)["upload"], vars(hal)["download"]
            vars(hal).update({name: own[name] for name in ("upload", "download") if name in own})

    def _count(self, downloaded: int) -> None:
        for frame in self._frames:
            frame.transfers += 1
        if self._frames:
            self._frames[-1].downloaded += downloaded

    def _observe(self, plan: Plan, targets: Targets, run: Run) -> Outputs:
        if (
            current().tracer is not None
            or plan.device is not self.device
            or plan.kind == "replayed"
        ):
            return run()
        frame = _Frame(plan.op.name)
        self._frames.append(frame)
        self.announce(frame.op)
        try:
            outputs = self.execute(plan, targets, run)
        except Exception as error:
            if self.raised is None or self.raised[0] is not error:
                self.raised = error, frame.op
            raise
        finally:
            self._frames.pop()
            self.announce(self._frames[-1].op if self._frames else "")
        self._record(plan, frame)
        return outputs

    def execute(self, plan: Plan, targets: Targets, run: Run) -> Outputs:
        """Run an op."""
        if plan.kind == "decomposed" and self.guards and self.guards.active:
            self.guards.active = False  # Its parts have cases of their own.
            try:
                return run()
            finally:
                self.guards.active = True
        outputs = run()
        if self.patient and plan.kind in LAUNCHING:
            self.wait()
        return outputs

    def wait(self) -> None:
        """Wait for the current stream."""
        if isinstance(hal := self.device._hal, Streams):
            hal.synchronize(self.device._stream())

    def _record(self, plan: Plan, frame: _Frame) -> None:
        hal, route, dtype = self.device._hal, plan.kind, _dtype_of(plan)
        specs = [spec for spec in (*plan.inputs, *plan.outputs) if spec]
        if not hal.complex_numbers and any(spec.dtype.complex for spec in specs):
            route = NOT_OFFERED
        elif route == "host" or (
            route in LAUNCHING and frame.downloaded > _FLAG_BYTES and not hal.host_memory
        ):
            route = "host"
            self.tally.fallbacks[frame.op, dtype] += 1
            frame.on_host.add(frame.op)
        elif route == "decomposed" and frame.on_host:
            route = "host"
            self.tally.needs.update((frame.op, part) for part in frame.on_host)
        elif route == "cast" or (route == "widened" and frame.inner_route not in LAUNCHING):
            route = frame.inner_route

        caller = self._frames[-1] if self._frames else _Frame("")
        caller.on_host |= frame.on_host
        if caller.op == frame.op:  # It was dispatched again, in another dtype.
            caller.inner_route = route
        elif plan.kind not in ("empty", "cast"):
            self.tally.routes[frame.op, dtype, route] += 1
            self.tally.transfers[frame.op] += frame.transfers * (route != NOT_OFFERED)


def _dtype_of(plan: Plan) -> str:
    """Return the dtype that an op works in."""
    named = zip(plan.op.schema.inputs, plan.inputs, strict=False)
    data = [spec for name, spec in named if name not in _AUXILIARY]
    return next(spec.dtype.name for spec in (*data, *plan.outputs) if spec)
