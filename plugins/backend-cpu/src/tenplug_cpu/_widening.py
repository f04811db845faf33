"""Half precision for kernels that read their large operands as stored, and the rest as float32.

Left to the core, a weight or a cache of keys would be copied to float32 for every token.
"""

from __future__ import annotations

from tenplug.plugin import DTYPES, Call, Spec, dense_strides
from tenplug_cpu import _native
from tenplug_cpu._launch import Layout, is_half, signature

_FLOAT32 = DTYPES["float32"]


class Widening:
    """Collects the operands of a call that go through float32 copies. Others pass unchanged."""

    def __init__(self, call: Call) -> None:
        self._operands = len(signature(call))
        self._first_output = self._operands - len(call.outputs)
        self._inputs: list[tuple[int, Layout, Layout]] = []
        self._outputs: list[tuple[int, Layout, Layout]] = []

    def input(self, position: int, x: Spec) -> Spec | Layout:
        """Return an input as the kernel will see it. What is broadcast is converted once."""
        if not is_half(x.dtype):
            return x
        shape = tuple(size if step else 1 for size, step in zip(x.shape, x.strides, strict=True))
        copy = Layout(_FLOAT32, shape, dense_strides(shape, x.order))
        self._inputs.append((position, Layout(x.dtype, shape, x.strides), copy))
        strides = (step and dense for step, dense in zip(x.strides, copy.strides, strict=True))
        return Layout(_FLOAT32, x.shape, tuple(strides))

    def output(self, out: Layout) -> Layout:
        """Return the first output, which is dense, as the kernel will see it."""
        if not is_half(out.dtype):
            return out
        copy = out._replace(dtype=_FLOAT32)
        self._outputs.append((self._first_output, out, copy))
        return copy

    def around(self, kernel: _native.Kernel) -> _native.Kernel:
        """Return `kernel` with the conversions before and after it."""
        if not self._inputs and not self._outputs:
            return kernel
        return _native.staged(kernel, self._operands, self._inputs, self._outputs)
