"""`tp.profile`: time and memory per op. Private: only that name is public."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from tenplug.hal import _context
from tenplug.hal._memory import format_bytes
from tenplug.hal._streams import current_stream
from tenplug.tensor.plan import Plan
from tenplug.tensor.routes import Outputs, Targets


class OpEvent(NamedTuple):
    """One call of an op.

    Attributes:
        route: How it ran, such as "native", "decomposed" or "host".
        start: Seconds since the profile began.
        nbytes: The size of the outputs that it allocated.
    """

    name: str
    device: str
    shapes: list[tuple[int, ...]]
    route: str
    start: float
    seconds: float
    nbytes: int
    thread: int


class profile:
    """A scope that records every op of this thread or task. Outside one, ops pay nothing for it.

    Each op is timed alone, by waiting for its stream before and after, so work that would overlap
    does not. The copies and the decomposition that an op needs count as that op.

    Attributes:
        events: The calls, in order.
        fallbacks: How often each op ran on the host, those inside decompositions included.
    """

    def __init__(self) -> None:
        self.events: list[OpEvent] = []
        self.fallbacks: Counter[str] = Counter()
        self._began = time.perf_counter()
        self._outer: Any = None

    def __enter__(self) -> Self:
        if (outer := _context.current().observer) is not self:
            self._outer = outer
        _context.enter("observer", self)
        return self

    def __exit__(self, *exception: object) -> None:
        _context.leave("observer")

    def _observe(self, plan: Plan, targets: Targets, run: Callable[[], Outputs]) -> Outputs:
        if self._outer is None:
            return self._timed(plan, targets, run)
        # The scope around this one, such as `detect_anomaly`, must still see every op.
        timed = partial(self._timed, plan, targets, run)
        outputs: Outputs = self._outer._observe(plan, targets, timed)
        return outputs

    def _timed(self, plan: Plan, targets: Targets, run: Callable[[], Outputs]) -> Outputs:
        around = _context.current().observer
        inner = _Inside(around if isinstance(around, _Inside) else None)
        stream = current_stream(plan.device)
        stream.synchronize()
        _context.enter("observer", inner)
        try:
            start = time.perf_counter()
            outputs = run()
            stream.synchronize()
            seconds = time.perf_counter() - start
        finally:
            _context.leave("observer")
        shapes = [spec.shape for spec in plan.inputs if spec]
        nbytes = 0 if targets else sum(spec.nbytes for spec in plan.outputs if spec)
        call = plan.op.name, str(plan.device), shapes, plan.kind
        since, thread = start - self._began, threading.get_native_id()
        self.events.append(OpEvent(*call, since, seconds, nbytes, thread))
        self.fallbacks.update(inner.fallbacks + [plan.op.name] * (plan.kind == "host"))
        return outputs

    def table(self, limit: int | None = None) -> str:
        """Return the ops as a table, the slowest first; only `limit` rows if that is given."""
        groups: defaultdict[tuple[str, str], list[OpEvent]] = defaultdict(list)
        for event in self.events:
            groups[event.name, event.device].append(event)
        seconds = {key: sum(event.seconds for event in group) for key, group in groups.items()}
        total = sum(seconds.values())
        rows = [("op", "device", "route", "calls", "total ms", "share", "mean us", "allocated")]
        for key in sorted(groups, key=lambda key: -seconds[key])[:limit]:
            group, spent = groups[key], seconds[key]
            routes = "+".join(sorted({event.route for event in group}))
            times = f"{spent * 1e3:.3f}", f"{spent / total:.1%}", f"{spent / len(group) * 1e6:.1f}"
            rows.append(
                (
                    *key,
                    routes,
                    str(len(group)),
                    *times,
                    format_bytes(sum(event.nbytes for event in group)),
                )
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                f"{cell:{side}{width}}"
                for cell, side, width in zip(row, "<<<>>>>>", widths, strict=True)
            )
            for row in rows
        ]
        on_host = ", ".join(f"{name} ({count})" for name, count in self.fallbacks.most_common())
        summary = f"{len(self.events):,} ops in {total * 1e3:.3f} ms."
        return "\n".join([*lines, f"{summary} Host fallbacks: {on_host or 'none'}."])

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the calls as JSON that Perfetto and chrome://tracing open."""
        events = [
            {
                "name": event.name,
                "cat": event.route,
                "ph": "X",
                "ts": event.start * 1e6,
                "dur": event.seconds * 1e6,
                "pid": os.getpid(),
                "tid": event.thread,
                "args": {"device": event.device, "shapes": event.shapes, "bytes": event.nbytes},
            }
            for event in self.events
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


class _Inside:
    """Watches the ops within an op, only for their fallbacks."""

    def __init__(self, outer: _Inside | None) -> None:
        self.outer = outer
        self.fallbacks: list[str] = []

    def _observe(self, plan: Plan, targets: Targets, run: Callable[[], Outputs]) -> Outputs:
        if plan.kind == "host":
            self.fallbacks.append(plan.op.name)
        return run() if self.outer is None else self.outer._observe(plan, targets, run)
