"""Casting the inputs of ops to the precision that suits each."""

from __future__ import annotations

from typing import Any, NamedTuple

from tenplug import ops
from tenplug.hal import _context, _device
from tenplug.hal._device import Device, DeviceLike
from tenplug.ops import Tensor, arguments
from tenplug.plugin import DTYPES, DType
from tenplug.plugin._dtypes import bfloat16, float16, float32
from tenplug.plugin._errors import DTypeError
from tenplug.tensor.grad_mode import Scope
from tenplug.tensor.op import Op
from tenplug.tensor.routes import Outputs

_NARROW = frozenset(
    "matmul linear attention conv2d conv2d_backward_input".split()  # noqa: SIM905
)
"""Products, which gain the most from half precision. The last is a transposed convolution."""

_WIDE = frozenset(
    """
    softmax log_softmax cross_entropy layer_norm rms_norm sum prod cumulative_sum cumulative_prod
    exp expm1 log log1p log2 log10 logaddexp pow rsqrt sinh cosh tan asin acos
    """.split()  # noqa: SIM905
)
"""Ops whose results need the range or the digits of float32."""

_CASTABLE = (float32, float16, bfloat16)


class _Policy(NamedTuple):
    dtype: DType
    device: Device | None

    def apply(self, op: Op, args: tuple[Any, ...]) -> Outputs:
        _context.enter("autocast", None)  # What the op is made of follows the op.
        try:
            if op.name in _NARROW or op.name in _WIDE:
                dtype = self.dtype if op.name in _NARROW else float32
                args = tuple([self._cast(x, dtype) for x in args])
            return op.apply(*args)
        finally:
            _context.leave("autocast")

    def widen(self, x: Any) -> Any:
        return self._cast(x, float32)

    def _cast(self, x: Any, dtype: DType) -> Any:
        if not isinstance(x, Tensor) or x.dtype is dtype or x.dtype not in _CASTABLE:
            return x
        if self.device is not None and x.device._backend is not self.device._backend:
            return x
        return ops.copies.CAST(x, dtype)


class autocast(Scope):
    """A scope, or a decorator, in which float32 models compute in mixed precision.

    Matrix products, convolutions and attention take their inputs as `dtype`. Softmax, losses, layer
    and RMS norms, sums, powers and logarithms take theirs as float32. Other ops, in-place ops and
    float64 are left alone. Weights do not change, and their gradients keep the weights' dtype.

    Args:
        device_type: Cast only on the devices of this backend, not on all. A dtype may stand here.
        dtype: bfloat16, the default, or float16, which needs a `GradScaler` for training.
        enabled: False turns casting off, inside another `autocast` too.
    """

    def __init__(
        self,
        device_type: DeviceLike | DType = None,
        dtype: DType | None = None,
        enabled: bool = True,
    ) -> None:
        named: Any = device_type
        if dtype is None and (isinstance(named, DType) or str(named) in DTYPES):
            named, dtype = None, named
        half = arguments.dtype("autocast", dtype, bfloat16)
        if enabled and half not in (bfloat16, float16):
            raise DTypeError(f"autocast: dtype must be bfloat16 or float16, not {half}.")
        device = _device.device(named) if enabled and named is not None else None
        super().__init__("autocast", _Policy(half, device) if enabled else None)
