"""The array ops that no backend needs: without a kernel, each runs in NumPy on the host."""

from __future__ import annotations

from functools import partial

from tenplug.plugin._schema import Schema, schema

_host = partial(schema, host=True)

_COMPLEX = [
    _host("complex", "a b", "a + b * 1j, from two float32 or float64.", elementwise=True),
    _host("real", "x", "The real part of a complex tensor.", elementwise=True),
    _host("imag", "x", "The imaginary part of a complex tensor.", elementwise=True),
    _host("conj", "x", "The conjugate of a complex tensor.", elementwise=True),
]

HOST_OPS: list[Schema] = [*_COMPLEX]
