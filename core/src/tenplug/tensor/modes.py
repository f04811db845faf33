"""The numeric modes, which hold for the whole process, as in PyTorch.

They are not in the key of the dispatch cache, where every op would pay for them. Instead, a change
swaps the plans of all ops for those that were made under the new modes.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from tenplug.hal._context import current
from tenplug.hal._lock import ForkSafeLock
from tenplug.loader._settings import PRECISIONS, setting
from tenplug.plugin import Modes
from tenplug.tensor.tracing import refusal

Precision = Literal["highest", "high", "medium"]

lock = ForkSafeLock()
"""Held while the modes change."""

on_change: list[Callable[[Modes, Modes], None]] = []
"""Called under the lock, with the old modes and the new."""

_values: dict[str, Any] = {}
_modes: Modes | None = None


def numeric_modes() -> Modes:
    """Return the modes for what is prepared now. Until code sets them, the settings do."""
    global _modes
    if _modes is None:
        with lock.held:
            _modes = _from_values()
    return _modes


def _value(key: str) -> Any:
    return _values[key] if key in _values else _values.setdefault(key, setting(key))


def _from_values() -> Modes:
    tf32 = _value("float32_matmul_precision") != "highest"
    return Modes(tf32, _value("deterministic"), _value("winograd"))


def _check_switch(function: str, name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise TypeError(f"{function}: {name} must be True or False, not {value!r}.")


def _set(function: str, key: str, value: object) -> None:
    global _modes
    if current().tracer is not None and value != _value(key):
        raise refusal(
            f"compile: {function} changes a numeric mode",
            "A graph runs under the modes that hold when it is called. Set them outside.",
        )
    with lock.held:
        _values[key] = value
        if (old := _modes) is not None and (new := _from_values()) != old:
            _modes = new
            for notify in on_change:
                notify(old, new)


def set_float32_matmul_precision(precision: Precision) -> None:
    """Say whether float32 matmul, linear, convolution and attention may trade digits for speed.

    With "highest", the default, they may not. "high" and "medium" let a backend that has TF32
    round their inputs to its 11 significant bits. This holds in all threads from the next op on,
    for compiled functions and loaded models too.
    """
    function = "set_float32_matmul_precision"
    if not isinstance(precision, str) or precision not in PRECISIONS:
        error = ValueError if isinstance(precision, str) else TypeError
        raise error(f"{function}: expected 'highest', 'high' or 'medium', not {precision!r}.")
    _set(function, "float32_matmul_precision", precision)


def get_float32_matmul_precision() -> Precision:
    """Return what `set_float32_matmul_precision` or else the settings have said."""
    precision: Precision = _value("float32_matmul_precision")
    return precision


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Say whether the same inputs must give the same bits on every run, on the same machine.

    This holds in all threads from the next op on, for compiled functions and loaded models too.
    An op whose kernel cannot promise it takes a slower route. None fails for that, so PyTorch's
    `warn_only` changes nothing.
    """
    function = "use_deterministic_algorithms"
    _check_switch(function, "mode", mode)
    _check_switch(function, "warn_only", warn_only)
    _set(function, "deterministic", mode)


def are_deterministic_algorithms_enabled() -> bool:
    """Return what `use_deterministic_algorithms` or else the settings have said."""
    return bool(_value("deterministic"))


def use_winograd_convolution(mode: bool) -> None:
    """Say whether float32 convolution may use Winograd's method, as it may by default.

    That takes a quarter of the multiplications for a 3x3 filter, and rounds a few times as much as
    a direct sum. This holds in all threads from the next op on, for compiled functions and loaded
    models too.
    """
    function = "use_winograd_convolution"
    _check_switch(function, "mode", mode)
    _set(function, "winograd", mode)


def is_winograd_convolution_enabled() -> bool:
    """Return what `use_winograd_convolution` or else the settings have said."""
    return bool(_value("winograd"))
