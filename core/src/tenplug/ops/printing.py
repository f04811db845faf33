"""Tensors as text."""

from __future__ import annotations

import numpy as np

from tenplug import ops
from tenplug.hal._context import current
from tenplug.tensor import host
from tenplug.tensor.tensor import Tensor
from tenplug.tensor.tracing import Traced

_DIGITS = 4


def _edges(x: Tensor, count: int) -> Tensor:
    """Return `count` elements from both ends of each axis, and one between that prints as `...`."""
    for axis, size in enumerate(x.shape):
        if size > 2 * count + 1:
            ends = [x.narrow(axis, 0, count + 1), x.narrow(axis, size - count, count)]
            x = ops.joining.concat(ends, axis)
    return x


def describe(x: Tensor) -> str:
    """Return the `repr` of `x`. NumPy's print options say how wide it is, and how much it shows."""
    options, prefix = np.get_printoptions(), f"{type(x).__name__}("
    if isinstance(x._handle, Traced) or current().tracer is not None:
        return f"{prefix}<traced>, shape={x.shape}, dtype={x.dtype}, device={str(x.device)!r})"
    summary = x.size > options["threshold"]
    values = host.to_printable(_edges(x.detach(), options["edgeitems"]) if summary else x)
    text = np.array2string(
        values.astype(np.float32) if x.dtype.name == "float16" else values,
        precision=_DIGITS,
        separator=", ",
        prefix=prefix,
        suffix=",",
        threshold=0 if summary else None,
    )
    details = [f"shape={x.shape}"] if summary or not x.size else []
    details += [f"dtype={x.dtype}", f"device={str(x.device)!r}"]
    if x.requires_grad:
        details.append("requires_grad=True")
    head, tail = f"{prefix}{text},", f"{', '.join(details)})"
    fits = len(head.rpartition("\n")[2]) + len(tail) < options["linewidth"]
    return f"{head} {tail}" if fits else f"{head}\n{' ' * len(prefix)}{tail}"
