"""Tensors, autograd and neural networks, with all hardware support as plugins.

Importing this package loads nothing: each name is imported when it is first used.
`__init__.pyi` lists the same names for editors and type checkers.
"""

import os as _os
import sys as _sys
from _thread import RLock as _RLock
from importlib import import_module as _import

from tenplug._porting import missing as _missing

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

_SUBMODULES = (
    "amp",
    "autograd",
    "data",
    "distributed",
    "fft",
    "hal",
    "linalg",
    "nn",
    "optim",
    "random",
    "runtime",
)

_NAMES_IN = {
    "_graph_mode": "compile export",
    "amp": "autocast",
    "autograd._transforms": "grad value_and_grad",
    "checkpoint": "load save",
    "hal._device": "Device device",
    "hal._queries": "get_num_threads set_num_threads",
    "loader": "BackendStatus backend backends use",
    "plugin._dtypes": (
        "DType bfloat16 bool complex64 complex128 float16 float32 float64 int8 int16 int32 int64 "
        "uint8 uint16 uint32 uint64"
    ),
    "plugin._errors": (
        "AutogradError AxisError BackendError BackendWarning CheckpointError CompileError "
        "DeviceError DistributedError DTypeError FallbackError FallbackWarning ModelFileError "
        "RetraceWarning SettingsError ShapeError StateDictError TenplugError UnknownBackendError"
    ),
    "ops": "Tensor",
    "ops.activations": "relu sigmoid",
    "ops.arithmetic": (
        "abs add ceil divide floor floor_divide multiply negative positive pow reciprocal "
        "remainder round sign square subtract trunc"
    ),
    "ops.bitwise": (
        "bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift "
        "bitwise_xor logical_and logical_not logical_or logical_xor"
    ),
    "ops.comparisons": (
        "clamp clip equal greater greater_equal isfinite isinf isnan less less_equal maximum "
        "minimum not_equal where"
    ),
    "ops.closeness": "allclose isclose nan_to_num",
    "ops.complex_numbers": "complex conj imag real",
    "ops.constants": "e inf nan newaxis pi",
    "ops.contraction": "bmm einsum outer tensordot vecdot",
    "ops.copies": "astype",
    "ops.creation": (
        "arange asarray empty empty_like eye full full_like linspace meshgrid ones ones_like "
        "tril triu zeros zeros_like"
    ),
    "ops.dtypes": "can_cast finfo iinfo isdtype result_type",
    "ops.float_bits": "copysign nextafter signbit",
    "ops.gathering": (
        "gather index_select nonzero one_hot scatter scatter_add take take_along_axis"
    ),
    "ops.inspection": "__array_namespace_info__",
    "ops.interchange": "from_dlpack from_numpy",
    "ops.joining": "cat concat stack",
    "ops.manipulation": (
        "broadcast_arrays broadcast_shapes chunk diag diagonal flatten repeat repeat_interleave "
        "roll split tile unfold"
    ),
    "ops.maths": "erf exp expm1 hypot log log1p log2 log10 logaddexp rsqrt sqrt",
    "ops.matmul": "matmul",
    "ops.padding": "pad",
    "ops.reductions": "all any count_nonzero logsumexp max mean min prod std sum var",
    "ops.sampling": "multinomial",
    "ops.scans": "cumsum cumulative_prod cumulative_sum diff",
    "ops.sets": "isin unique_all unique_counts unique_inverse unique_values",
    "ops.softmax": "log_softmax softmax",
    "ops.sorting": "argmax argmin argsort searchsorted sort topk",
    "ops.trigonometry": "acos acosh asin asinh atan atan2 atanh cos cosh sin sinh tan tanh",
    "ops.views": (
        "broadcast_to expand_dims flip matrix_transpose moveaxis permute_dims reshape squeeze "
        "unstack"
    ),
    "tensor.fallback": "fallbacks",
    "tensor.grad_mode": "enable_grad inference_mode is_grad_enabled no_grad set_grad_enabled",
    "tensor.modes": (
        "are_deterministic_algorithms_enabled get_float32_matmul_precision "
        "is_winograd_convolution_enabled set_float32_matmul_precision "
        "use_deterministic_algorithms use_winograd_convolution"
    ),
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
        raise _missing(name)
    with _turn:
        module = _import(f"tenplug.{_HOME.get(name, name)}")
    value = getattr(module, "bool_" if name == "bool" else name) if name in _HOME else module
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
