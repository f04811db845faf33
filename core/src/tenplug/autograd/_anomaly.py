"""Finding the op that made the first NaN."""

from __future__ import annotations

import bisect
import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tenplug import ops
from tenplug.hal import _context
from tenplug.loader._wording import Line, users_line
from tenplug.ops import Tensor
from tenplug.plugin._errors import AutogradError
from tenplug.tensor.backward import inspector
from tenplug.tensor.grad_mode import Scope, no_grad
from tenplug.tensor.hooks import Hooked
from tenplug.tensor.plan import Plan
from tenplug.tensor.routes import Outputs, Targets
from tenplug.tensor.tape import Node, clock

_MOVES = frozenset({"fill", "copy", "cast", "concat", "gather", "scatter", "where"})
"""Ops that compute nothing. A NaN that they pass on was asked for, or is masked later."""

_LINES_KEPT = 2**18
"""A scope may last a whole training run, so it forgets the lines of all but its latest ops."""


def _holds_nan(x: object) -> bool:
    if not isinstance(x, Tensor) or not (x.dtype.floating or x.dtype.complex):
        return False
    with Scope("observer", None), no_grad():
        return bool(ops.reductions.any(x != x))


class _Detector:
    """Checks each op of the forward pass, and each node of the backward pass, as a whole.

    What happens within either may make a NaN and discard it, so only `outer` observes that.
    """

    def __init__(self, outer: Any) -> None:
        self.outer = outer
        self.lines: deque[tuple[int, Line]] = deque(maxlen=_LINES_KEPT)

    def _observe(self, plan: Plan, targets: Targets, run: Callable[[], Outputs]) -> Outputs:
        line = users_line()
        self.lines.append((next(clock), line))  # The op's node, if any, is the next to be made.
        with Scope("observer", self.outer):
            outputs = run() if self.outer is None else self.outer._observe(plan, targets, run)
        if plan.op.name not in _MOVES and any(map(_holds_nan, outputs)):
            raise AutogradError(
                f"{plan.op.name}: the first NaN is in its result. It was called at {line}"
            )
        return outputs

    def backward(self, node: Node, grad: Any) -> Sequence[Tensor | None]:
        with Scope("observer", self.outer):
            results = node.step.backward(node, grad)
        for position, (edge, result) in enumerate(zip(node.edges, results, strict=True)):
            if edge is not None and _holds_nan(result):
                step = node.step.step if isinstance(node.step, Hooked) else node.step
                name = getattr(step, "name", type(step).__name__.strip("_").lower())
                raise AutogradError(
                    f"{name}: the first NaN is in the gradient of its input {position}, in the"
                    f" backward pass. It was called {self._origin(node)}"
                )
        return results

    def _origin(self, node: Node) -> str:
        later = bisect.bisect(self.lines, node.order, key=lambda entry: entry[0])
        if not later:
            return "before detect_anomaly began; run the forward pass inside it to see where."
        return f"at {self.lines[later - 1][1]}"


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    """Return a scope, or a decorator, in which the first NaN raises an `AutogradError`.

    The error names the op, forward or backward, and the line of your code that called it. A NaN in
    the data is reported at the first op that computes with it. Each op is awaited and its result
    read, so this is for debugging.
    """
    detector = _Detector(_context.current().observer)
    token = inspector.set(detector.backward)
    try:
        with Scope("observer", detector):
            yield
    finally:
        inspector.reset(token)
