"""Complex tensors, as real ones with a last axis of two parts.

That serves every op which treats the parts alike and apart: moving, selecting and adding.
"""

from __future__ import annotations

from collections.abc import Mapping

from tenplug.plugin import DTYPES, MAX_RANK, Call, Launch, Prepare, Prepared, Spec
from tenplug_cpu import _native
from tenplug_cpu._array_ops import index_rule, with_unit_axes
from tenplug_cpu._launch import Layout, launch, number_slot


def _parts(x: Spec | Layout) -> Layout:
    """Return `x` with the last axis. An index or a condition is the same for both parts."""
    if not x.dtype.complex:
        return Layout(x.dtype, (*x.shape, 2), (*x.strides, 0))
    dtype = DTYPES["float32" if x.dtype.itemsize == 8 else "float64"]
    return Layout(dtype, (*x.shape, 2), (*[2 * stride for stride in x.strides], 1))


def _fill(call: Call) -> Launch:
    (out,) = call.specs
    number = Layout(out.dtype, out.shape, (0,) * len(out.shape))
    return _native.convert(_parts(number), _parts(out)).launch(number_slot(out.dtype) + "w")


def _convert(call: Call) -> Launch | None:
    x, out = call.specs
    if not (x.dtype.complex and out.dtype.complex):
        return None
    return launch(call, _native.convert(_parts(x), _parts(out)))


def _elementwise(call: Call) -> Launch:
    return launch(call, _native.elementwise(call.op, [_parts(x) for x in call.specs]))


def _sum(call: Call) -> Launch:
    x, out = call.specs
    totals = with_unit_axes(x, out, call.attrs["axes"])
    return launch(call, _native.reduce(call.op, _parts(x), _parts(totals)))


def _gather(call: Call) -> Launch:
    x, index, out = map(_parts, call.specs)
    return launch(call, _native.gather(x, index, out, index_rule(call)))


def _scatter(call: Call) -> Launch:
    x, index, values, out = map(_parts, call.specs)
    add = call.op == "scatter_add"
    return launch(call, _native.scatter(x, index, values, out, index_rule(call), add))


_PREPARE: dict[str, Prepare] = {
    "fill": _fill,
    **dict.fromkeys(("copy", "cast"), _convert),
    **dict.fromkeys(("add", "subtract", "negative", "where"), _elementwise),
    "sum": _sum,
    "gather": _gather,
    **dict.fromkeys(("scatter", "scatter_add"), _scatter),
}


def with_complex(real_ops: Mapping[str, Prepare]) -> dict[str, Prepare]:
    """Return the same ops, which now take complex calls or else decline them."""

    def prepare(call: Call) -> Launch | Prepared | None:
        for spec in call.inputs + call.outputs:
            if spec is not None and spec.dtype.complex:
                break
        else:
            return real_ops[call.op](call)
        if call.op in _PREPARE and all(len(spec.shape) < MAX_RANK for spec in call.specs):
            return _PREPARE[call.op](call)
        return None

    return dict.fromkeys(real_ops, prepare)
