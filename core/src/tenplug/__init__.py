"""Tensors, autograd and neural networks, with all hardware support as plugins.

Importing this package loads nothing: each name is imported when it is first used.
`__init__.pyi` lists the same names for editors and type checkers.
"""

import os as _os
import sys as _sys
from _thread import RLock as _RLock
from importlib import import_module as _import

__version__ = "0.1.0"

_SUBMODULES = ("data", "hal", "nn", "optim", "random", "runtime")

_NAMES_IN = {
    "checkpoint": "load save",
    "hal._device": "Device device",
    "hal._queries": "get_num_threads set_num_threads",
    "loader": "BackendStatus backend backends use",
    "plugin._dtypes": (
        "DType bfloat16 bool float16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 "
        "uint64"
    ),
    "plugin._errors": (
        "AutogradError AxisError BackendError BackendWarning CheckpointError DeviceError "
        "DTypeError FallbackError FallbackWarning SettingsError ShapeError StateDictError "
        "TenplugError UnknownBackendError"
    ),
    "ops": "Tensor",
    "ops.arithmetic": (
        "abs add ceil divide floor floor_divide multiply negative positive pow reciprocal "
        "remainder round sign square subtract trunc"
    ),
    "ops.bitwise": (
        "bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift "
        "bitwise_xor logical_and logical_not logical_or logical_xor"
    ),
    "ops.comparisons": (
        "clip equal greater greater_equal isfinite isinf isnan less less_equal maximum minimum "
        "not_equal where"
    ),
    "ops.copies": "astype",
    "ops.creation": (
        "arange asarray empty empty_like eye full full_like linspace ones ones_like tril triu "
        "zeros zeros_like"
    ),
    "ops.gathering": "nonzero take take_along_axis",
    "ops.joining": "concat stack",
    "ops.maths": "cos erf exp expm1 log log1p rsqrt sin sqrt tanh",
    "ops.matmul": "matmul",
    "ops.reductions": "all any cumulative_sum max mean min prod std sum var",
    "ops.sorting": "argmax argmin argsort sort",
    "ops.views": (
        "broadcast_to expand_dims flip matrix_transpose moveaxis permute_dims reshape squeeze "
        "unstack"
    ),
    "tensor.backward": "grad value_and_grad",
    "tensor.fallback": "fallbacks",
    "tensor.grad_mode": "enable_grad is_grad_enabled no_grad",
    "tensor.op": "dispatch_cache_info",
    "profiler": "profile",
    "runtime": "Workspace get_workspace",
}
_HOME = {name: module for module, names in _NAMES_IN.items() for name in names.split()}

__all__ = [*_SUBMODULES, *_HOME]

# Two threads that enter a package through different modules can each see the other's half loaded,
# and a child forked in the middle of an import would wait for ever. So first uses take turns.
_turn = _RLock()


def _before_fork() -> None:
    _turn.acquire()
    # A loader that was imported during that wait registered its own handler too late for this fork.
    if wait := getattr(_sys.modules.get("tenplug.loader._registry"), "before_fork", None):
        wait()


if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(
        before=_before_fork, after_in_parent=_turn.release, after_in_child=_turn.release
    )


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'tenplug' has no attribute {name!r}")
    with _turn:
        module = _import(f"tenplug.{_HOME.get(name, name)}")
    value = getattr(module, "bool_" if name == "bool" else name) if name in _HOME else module
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
