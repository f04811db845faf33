"""Gathering, scattering and joining.

Indices are checked before a framework sees them, since some read outside the tensor, some return
zeros and some never recover. That waits for the device, to fetch one number.
"""

from __future__ import annotations

from collections.abc import Callable

from tenplug.plugin import Call, Launch, Spec
from tenplug_frameworks._array import Array, concat, where
from tenplug_frameworks._framework import INT64, Framework
from tenplug_frameworks._launch import Kernel, computing, launching, repeatable, values
from tenplug_frameworks._layout import Layout, grid
from tenplug_frameworks._reductions import LONGEST_PLAIN_SUM, doubled


def _checked(index: Array, call: Call) -> Array:
    """Return `index` counted from the front, or raise an `IndexError`."""
    size, wrap = call.specs[0].shape[call.attrs["axis"]], call.attrs["wrap"]
    forward = where(index < 0, index + size, index) if wrap else index
    outside = ((forward < 0) | (forward >= size)).to(INT64).reshape(1, -1, 1)
    if outside.reduce("max").item():
        at = int(index.framework.to_host(outside.native).argmax())
        culprit = index.reshape(-1).rows(at, at + 1).item()
        origin = call.attrs["origin"]
        raise IndexError(f"{origin}: index {culprit} is out of range for size {size}.")
    return forward


def _line(index: Spec, axis: int) -> Layout | None:
    """Return the index as a vector if it only varies along `axis`, and so picks whole slices."""
    axes = enumerate(zip(index.shape, index.strides, strict=True))
    if any(other != axis and size > 1 and stride for other, (size, stride) in axes):
        return None
    count = index.shape[axis]
    return Layout(INT64, (count,), (index.strides[axis],), (count,))


def _elements(index: Array, size: int) -> Array:
    """Return the row-major positions in (A, `size`, B) that an index of (A, N, B) picks."""
    outer, _, inner = index.shape
    starts = grid(index.framework, (outer, inner), (size * inner, 1))
    return index * inner + starts.reshape(outer, 1, inner)


def _gather(framework: Framework, call: Call) -> Launch:
    x, index, out = call.specs
    axis = call.attrs["axis"]
    line = _line(index, axis)

    def gather(source: Array, picks: Array) -> Array:
        picks = _checked(picks, call)
        if line:
            return source.take(picks, 1)
        return source.reshape(-1).take(_elements(picks, x.shape[axis]))

    readers = [Layout.around(x, [axis]).read, (line or Layout.around(index, [axis])).read]
    return launching(framework, call, gather, readers, Layout.of(out))


def _scattering(
    framework: Framework, call: Call, update: Callable[[Array, Array, Array], Array], *, bits: bool
) -> Launch:
    """Return a launch for `update(matrix, rows, values)`, whose rows are slices or elements."""
    x, index, source, out = call.specs
    axis, axes = call.attrs["axis"], range(len(x.shape))
    line = _line(index, axis)
    groups = ([axis], [other for other in axes if other != axis]) if line else (axes, [])

    def scatter(matrix: Array, picks: Array, new: Array) -> Array:
        picks = _checked(picks, call)
        return update(matrix, picks if line else _elements(picks, x.shape[axis]).reshape(-1), new)

    layouts = Layout.of(x, *groups), Layout.of(source, *groups)
    old, new = (layout.read if bits else values(layout) for layout in layouts)
    readers = [old, (line or Layout.around(index, [axis])).read, new]
    return launching(framework, call, scatter, readers, Layout.of(out, *groups))


def _last_wins(matrix: Array, rows: Array, new: Array) -> Array:
    """No framework promises which of several writes to one row stays, so only the last is made."""
    count = rows.size
    if count == 1:
        return matrix.put(rows, new)
    order = rows.reshape(1, -1).argsort().reshape(-1)
    ranked, last = rows.take(order), order.rows(count - 1, count)
    overwritten = ranked.rows(0, count - 1) == ranked.rows(1, count)
    # The write that sorts last always stays, so the overwritten ones can repeat it harmlessly.
    turns = concat([where(overwritten, last, order.rows(0, count - 1)), last])
    return matrix.put(rows.take(turns), new.take(turns))


def _scatter(framework: Framework, call: Call) -> Launch:
    return _scattering(framework, call, _last_wins, bits=True)


@computing
def _scatter_add(framework: Framework, call: Call) -> Launch | None:
    def add(matrix: Array, rows: Array, new: Array) -> Array:
        if rows.size > LONGEST_PLAIN_SUM:
            matrix, new = doubled(matrix), doubled(new)
        sums = matrix.add_at(rows, new)
        return sums != 0 if call.specs[0].dtype.kind == "bool" else sums

    return _scattering(framework, call, add, bits=False) if repeatable(framework, call) else None


def _concat(framework: Framework, call: Call) -> Launch:
    *parts, out = call.specs
    axes, axis = range(len(out.shape)), call.attrs["axis"]
    readers = [Layout.of(part, axes[:axis], axes[axis:]).read for part in parts]
    return launching(framework, call, lambda *arrays: concat(arrays, 1), readers, Layout.of(out))


KERNELS: dict[str, Kernel] = {
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "concat": _concat,
}
