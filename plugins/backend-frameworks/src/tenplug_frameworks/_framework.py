"""What a framework has to provide: a small vocabulary in which every kernel is written.

The frameworks lack different dtypes, and disagree about NaN, ties, overflow and division by zero.
So the vocabulary asks for little. Tensors have from 1 to `MAX_RANK` axes, are never empty and are
never changed. Elements are moved in the dtypes of `CARRIERS`, and computed in int64, float32 and
float64 alone. Where a framework falls short even of this, its own module works round it.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from tenplug.plugin import DTYPES, DeviceInfo, DType

Native = Any
"""A tensor of the framework."""

Shape = tuple[int, ...]
Reduction = Literal["sum", "prod", "max", "min"]

MAX_RANK = 5
"""TensorFlow broadcasts no more axes than this."""

BOOL, INT8, INT16, INT32, INT64 = (DTYPES[n] for n in ("bool", "int8", "int16", "int32", "int64"))
FLOAT32, FLOAT64 = DTYPES["float32"], DTYPES["float64"]

CARRIERS = (INT8, INT16, INT32, INT64, FLOAT32, FLOAT64)
"""The dtypes of stored tensors. Any other travels as the bits of the integer of its width."""


class Convolution(NamedTuple):
    """The attributes of `conv2d`, and its shapes as (N, C, H, W) and (O, C / groups, KH, KW)."""

    image: Shape
    weight: Shape
    result: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int
    dtype: DType


class Framework(abc.ABC):
    """One framework, on the device that it computes on by default."""

    device: DeviceInfo

    on_host: bool
    """Whether that device is the CPU."""

    subnormals = True
    """Whether arithmetic keeps subnormal floats."""

    image_order: Shape = (0, 1, 2, 3)
    weight_order: Shape = (0, 1, 2, 3)
    """The orders of the axes in which `convolution` takes and gives images and weights."""

    functions: Mapping[str, Callable[..., Native]]
    """Elementwise functions, which broadcast operands of one dtype. Required are:

    - for int64 and floats: add, subtract, multiply, equal, not_equal, less, less_equal;
    - for int64: bitwise_and, bitwise_or, bitwise_xor; left_shift and right_shift by 0 to 63;
      quotient, rounded down or towards zero, by anything but 0 and -1;
    - for floats: isnan, abs, floor, round, sqrt, exp, log, sin, cos, tanh, erf, divide, pow, atan2;
      modulus, the exact remainder of operands that are not negative;
    - for bool: logical_and, logical_or;
    - where(condition, a, b), for int64 and floats.

    Any other elementwise op of the contract that is named here is used for floats as it is.
    """

    def open(self) -> None:  # noqa: B027 (optional by design)
        """Get ready for the first op. Until then no thread may start, as the process may fork."""

    @abc.abstractmethod
    def from_host(self, array: NDArray[Any]) -> Native:
        """Return a tensor with the elements of `array`, which it may keep."""

    @abc.abstractmethod
    def to_host(self, x: Native) -> NDArray[Any]:
        """Wait for `x`, and return its elements."""

    @abc.abstractmethod
    def arange(self, count: int) -> Native:
        """Return 0, 1, 2, ... as int64."""

    @abc.abstractmethod
    def cast(self, x: Native, dtype: DType) -> Native:
        """Convert between carriers and bool, and between float32 and half precision, as C does."""

    @abc.abstractmethod
    def bitcast(self, x: Native, dtype: DType) -> Native:
        """Return the bytes of a vector as another carrier of any width, or as half precision."""

    @abc.abstractmethod
    def reshape(self, x: Native, shape: Shape) -> Native: ...

    @abc.abstractmethod
    def transpose(self, x: Native, order: Shape) -> Native: ...

    @abc.abstractmethod
    def broadcast(self, x: Native, shape: Shape) -> Native: ...

    @abc.abstractmethod
    def rows(self, x: Native, start: int, stop: int) -> Native:
        """Return x[start:stop]."""

    @abc.abstractmethod
    def concat(self, parts: Sequence[Native], axis: int) -> Native: ...

    @abc.abstractmethod
    def take(self, x: Native, index: Native, axis: int) -> Native:
        """Return the slices of `x` along `axis` at a vector of int64, which are all in range."""

    @abc.abstractmethod
    def put(self, x: Native, index: Native, values: Native) -> Native:
        """Return the matrix `x` with its rows at `index` replaced. Repeats bring equal values."""

    @abc.abstractmethod
    def add_at(self, x: Native, index: Native, values: Native) -> Native:
        """Return the matrix `x` with each row of `values` added to its row at `index`."""

    @abc.abstractmethod
    def reduce(self, kind: Reduction, x: Native) -> Native:
        """Reduce (A, N, B) to (A, 1, B). `max` and `min` may give anything where there is a NaN."""

    @abc.abstractmethod
    def scan(self, kind: Literal["sum", "prod"], x: Native) -> Native:
        """Return the running sum or product along the middle of three axes. Never float32."""

    @abc.abstractmethod
    def argsort(self, keys: Native) -> Native:
        """Return the int64 positions that sort each row of an int64 matrix, stably."""

    @abc.abstractmethod
    def matmul(self, a: Native, b: Native, transpose_a: bool, transpose_b: bool) -> Native:
        """Multiply two stacks of equally many matrices of floats."""

    def convolution(self, op: str, geometry: Convolution) -> Callable[..., Native] | None:
        """Return `conv2d` without its bias, or a backward op, as a function of its two inputs.

        With None, the windows are gathered and multiplied instead.
        """
        return None

    def is_out_of_memory(self, error: Exception) -> bool:
        """Return whether `error` is the framework's own word for a `MemoryError`."""
        return False
