"""From a function of arrays to a launch on buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenplug.plugin import Call, Launch, Prepared, Spec
from tenplug_frameworks._array import Array
from tenplug_frameworks._dtypes import is_half, value
from tenplug_frameworks._framework import Framework
from tenplug_frameworks._layout import Layout
from tenplug_frameworks._memory import using

Kernel = Callable[[Framework, Call], Launch | Prepared | None]
"""The contract's `Prepare`, for any framework."""

Reader = Callable[[Any], Array | None]
"""Turns what a launch is given for one input into an array."""


def launching(
    framework: Framework,
    call: Call,
    function: Callable[..., Array],
    readers: Sequence[Reader],
    out: Layout,
) -> Launch:
    """Return a launch that writes `function(*inputs, *scalars)` to `out`."""

    def launch(stream: int, *arguments: Any) -> None:
        with using(framework, call.op):
            inputs = [read(x) for read, x in zip(readers, arguments, strict=False)]
            out.write(arguments[-1], function(*inputs, *arguments[len(readers) : -1]))

    return launch


def values(layout: Layout) -> Reader:
    """Return a reader of a tensor's values; `layout.read` gives its bits."""
    return lambda handle: value(layout.read(handle), layout.dtype)


def optional(spec: Spec | None) -> Reader:
    """Return a reader of a vector that may be absent."""
    return Layout.of(spec).read if spec else lambda absent: None


def computing(kernel: Kernel) -> Kernel:
    """Decline half precision, which the core then casts to float32 and offers again."""

    def prepare(framework: Framework, call: Call) -> Launch | Prepared | None:
        return None if is_half(call.specs[0].dtype) else kernel(framework, call)

    return prepare


def repeatable(framework: Framework, call: Call) -> bool:
    """Return whether a kernel may add floats in the device's own order, which a GPU varies."""
    return framework.on_host or not (call.modes.deterministic and call.specs[0].dtype.floating)
