"""Finding the kernel at fault, by running a failed case again with every launch checked.

A wrong softmax may be a wrong `exp`, `sum` or staging `copy`. So each launch is held to the
reference backend on the very inputs that it got, and the first that differs is the culprit.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tenplug as tp
from tenplug.tensor.modes import numeric_modes
from tenplug.tensor.plan import Plan
from tenplug.tensor.routes import Outputs, Targets
from tenplug.testing._case import Accuracy, Array
from tenplug.testing._guards import Snapshot
from tenplug.testing._monitor import LAUNCHING, Monitor, Run
from tenplug.testing._tolerance import Wrong, compare, doubled

_BIT_FOR_BIT = ("copy", "concat", "gather", "scatter", "embedding", "where", "nextafter")
_SIGNED_ZEROS = ("negative", "abs", "copysign", "floor", "ceil", "trunc", "round", "cast")
_ACCUMULATING = ("sum", "cumulative_sum", "matmul")


class Auditor(Monitor):
    """A monitor that checks each launch: its results, its inputs and the guards."""

    def execute(self, plan: Plan, targets: Targets, run: Run) -> Outputs:
        if plan.kind not in LAUNCHING:
            return run()
        *_, args, _, _ = run.args  # A route may have bound arguments of its own before these.
        written = [target for target in targets if target is not None]
        tensors = [x for x in args if isinstance(x, tp.Tensor)]
        names = ["an input"] * len(tensors) + ["an output"] * len(written)
        snapshots = [Snapshot(x) for x in (*tensors, *written)]
        expected = _expected(plan, args)
        outputs = run()
        self.wait()
        try:
            if self.guards:
                self.guards.check([*tensors, *written])
            for name, snapshot in zip(names, snapshots, strict=True):
                snapshot.check(name, written)
            for name, out, exact in zip(plan.op.schema.outputs, outputs, expected, strict=False):
                if exact is not None:
                    compare(f"`{name.rstrip('?')}`", out, exact, _accuracy(plan))
        except Wrong as error:
            raise Wrong(f"{describe(plan, args, targets)}: {error}") from None
        return outputs


def _accuracy(plan: Plan) -> Accuracy:
    if plan.op.name in (*_BIT_FOR_BIT, *_SIGNED_ZEROS):
        return Accuracy.EXACT
    if plan.op.name in _ACCUMULATING:
        return Accuracy.ACCUMULATED
    return Accuracy.POINTWISE if plan.op.schema.elementwise else Accuracy.COMPOSED


def _expected(plan: Plan, args: Sequence[Any]) -> list[Array | None]:
    """Return the outputs as the reference backend has them, unless a backend may choose."""
    if numeric_modes().tf32 or (plan.op.schema.host and len(plan.outputs) > 1):
        return []
    reference, widen = tp.device("reference"), plan.op.name not in _BIT_FOR_BIT

    def moved(x: Any) -> Any:
        if not isinstance(x, tp.Tensor):
            return reference if x is plan.device else x
        values = x.detach().numpy()
        return tp.asarray(
            doubled(values, x.dtype) if widen else values, device=reference, copy=True
        )

    try:
        return [None if out is None else out.numpy() for out in plan.op.run([*map(moved, args)])]
    except IndexError:
        return []


def describe(plan: Plan, args: Sequence[Any], targets: Targets) -> str:
    """Return a call as its kernel sees it."""

    def shown(x: Any) -> str:
        if not isinstance(x, tp.Tensor):
            return repr(x)
        strides = "" if x.is_contiguous() else f" with strides {x.stride()}"
        return f"{x.dtype} {x.shape}{strides}{'' if x._spec.aligned else ' unaligned'}"

    schema, count = plan.op.schema, len(plan.inputs)
    named = zip((*schema.scalars, *schema.attrs), args[count:], strict=False)
    words = [*map(shown, args[:count]), *(f"{name}={value!r}" for name, value in named)]
    into = ", ".join(shown(target) for target in targets if target is not None)
    return f"{schema.name}({', '.join(words)})" + (f" into {into}" if into else "")
