"""`Tensor`: the operators and methods, each a line that leads to `tenplug.ops`.

A method means what it means in PyTorch; the function of the same name follows the array API.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, Self, Unpack

from numpy.typing import DTypeLike, NDArray

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.plugin import DType, _dtypes
from tenplug.tensor.base import TensorBase
from tenplug.tensor.numbers import Number
from tenplug.tensor.rules import Axes
from tenplug.tensor.spelling import StandardNames, refuse_standard

Sizes = builtins.int | Sequence[builtins.int]


class Tensor(TensorBase):
    """An n-dimensional array on a device. `tp.asarray` makes one from Python or NumPy data."""

    __slots__ = ()

    __hash__ = object.__hash__
    __array_priority__ = 1000  # So that NumPy leaves `np.float32(2) * x` to `__rmul__`.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("Tensor: use tp.asarray(data), or a function such as tp.zeros(shape).")

    # To and from Python

    def numpy(self) -> NDArray[Any]:
        """Return the elements as a NumPy array, which shares them if they are in host memory."""
        return ops.conversion.to_numpy(self)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return ops.conversion.to_list(self)

    def item(self) -> Any:
        """Return the only element as a Python number."""
        return ops.conversion.item("item", self)

    def __array__(self, dtype: DTypeLike | None = None, copy: builtins.bool | None = None) -> Any:
        return ops.conversion.to_array(self, dtype, copy)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return ops.conversion.namespace(api_version)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[builtins.int, builtins.int] | None = None,
        dl_device: Any = None,
        copy: builtins.bool | None = None,
    ) -> Any:
        return ops.interchange.to_dlpack(
            self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> Any:
        return ops.interchange.dlpack_device(self)

    def __complex__(self) -> complex:
        return complex(ops.conversion.item("complex", self))

    def __bool__(self) -> builtins.bool:
        return builtins.bool(ops.conversion.item("bool", self))

    def __int__(self) -> builtins.int:
        return builtins.int(ops.conversion.item("int", self))

    def __float__(self) -> builtins.float:
        return builtins.float(ops.conversion.item("float", self))

    def __index__(self) -> builtins.int:
        return ops.conversion.to_index(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.shape else repr(self)

    def __repr__(self) -> str:
        return ops.conversion.describe(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return ops.conversion.pickled(self)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Operand) -> builtins.bool:
        return builtins.bool(ops.reductions.any(self == value))

    # Autograd

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradient to the `grad` of each leaf; see `tp.autograd.backward`."""
        ops.autograd.backward(self, (gradient,), retain_graph, create_graph, inputs=inputs)

    def detach(self) -> Tensor:
        """Return the same elements, without a gradient."""
        return ops.autograd.detach(self)

    @property
    def data(self) -> Tensor:
        """The same as `detach()`. Setting it makes a leaf stand for another tensor's elements."""
        return ops.autograd.detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        ops.autograd.rebind(self, value)

    # Copies and casts

    def to(
        self,
        *args: DeviceLike | DType | Tensor,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> Tensor:
        """Return this tensor on a device, in a dtype, or like another; itself if it already is."""
        return ops.copies.convert(self, *ops.copies.destination(args, device, dtype))

    def to_device(self, device: DeviceLike, /, *, stream: Any = None) -> Tensor:
        """Return this tensor on a device."""
        return ops.conversion.to_device(self, device, stream)

    def cpu(self) -> Tensor:
        """Return this tensor on the CPU."""
        return self.to("cpu")

    def clone(self) -> Tensor:
        """Return a copy, through which gradients flow."""
        return ops.copies.COPY(self)

    def contiguous(self) -> Tensor:
        """Return this tensor in row-major order; itself if it already is."""
        return ops.copies.contiguous(self)

    def copy_(self, source: Tensor) -> Self:
        """Overwrite the elements with those of `source`, from any device and dtype."""
        moved = source.to(self.device) if isinstance(source, Tensor) else source
        ops.autograd.assign("copy_", self, moved)
        return self

    def fill_(self, value: Tensor | Number) -> Self:
        """Set every element to `value`."""
        ops.autograd.assign("fill_", self, value)
        return self

    def zero_(self) -> Self:
        """Set every element to zero."""
        return self.fill_(0)

    # Views and indexing

    def __getitem__(self, key: Any) -> Tensor:
        return ops.indexing.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        ops.indexing.write(self, key, value)

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix."""
        return ops.views.transpose_2d(self)

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        return ops.views.matrix_transpose(self)

    def reshape(self, *shape: Sizes) -> Tensor:
        """Return the elements in another shape: a view if the strides allow, else a copy."""
        return ops.views.reshape(self, _sizes(shape))

    def view(self, *shape: Sizes) -> Tensor:
        """Return a view in another shape, or raise if the strides allow none."""
        return ops.views.reshape(self, _sizes(shape), copy=False)

    def permute(self, *dims: Sizes) -> Tensor:
        """Return a view with the axes in another order."""
        return ops.views.permute_dims(self, _sizes(dims))

    def transpose(self, dim0: builtins.int, dim1: builtins.int) -> Tensor:
        """Return a view with two axes swapped."""
        return ops.views.swap_axes(self, dim0, dim1)

    def expand(self, *shape: Sizes) -> Tensor:
        """Return a broadcast view; -1 keeps a size."""
        return ops.views.expand(self, _sizes(shape))

    def unsqueeze(self, dim: builtins.int) -> Tensor:
        """Return a view with a new axis of size 1."""
        return ops.views.expand_dims(self, dim)

    def squeeze(self, dim: Axes = None, *, axis: Axes = None) -> Tensor:
        """Return a view without the axes of size 1, among all or those given."""
        return ops.views.drop_ones(self, axis if dim is None else dim)

    def flatten(self, start_dim: builtins.int = 0, end_dim: builtins.int = -1) -> Tensor:
        """Return the axes from `start_dim` to `end_dim` merged into one."""
        return ops.views.flatten(self, start_dim, end_dim)

    def split(self, size: Sizes, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Return views of `size` elements along `dim`, or of each of several sizes."""
        return ops.views.split(self, size, dim)

    def chunk(self, chunks: builtins.int, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Return at most `chunks` views of equal size along `dim`; the last may be smaller."""
        return ops.views.chunk(self, chunks, dim)

    def unbind(self, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """Return a view for each position along `dim`."""
        return ops.views.unstack(self, axis=dim)

    # Operators

    def __add__(self, other: Operand) -> Tensor:
        return ops.arithmetic.quick_add(self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return ops.arithmetic.quick_add(other, self)

    def __iadd__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.ADD, self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return ops.arithmetic.quick_subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return ops.arithmetic.quick_subtract(other, self)

    def __isub__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.SUBTRACT, self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return ops.arithmetic.quick_multiply(self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return ops.arithmetic.quick_multiply(other, self)

    def __imul__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return ops.arithmetic.quick_divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return ops.arithmetic.quick_divide(other, self)

    def __itruediv__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.DIVIDE, self, other)

    def __floordiv__(self, other: Operand) -> Tensor:
        return ops.arithmetic.floor_divide(self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return ops.arithmetic.floor_divide(other, self)

    def __ifloordiv__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.FLOOR_DIVIDE, self, other)

    def __mod__(self, other: Operand) -> Tensor:
        return ops.arithmetic.remainder(self, other)

    def __rmod__(self, other: Operand) -> Tensor:
        return ops.arithmetic.remainder(other, self)

    def __imod__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.REMAINDER, self, other)

    def __pow__(self, other: Operand) -> Tensor:
        return ops.arithmetic.pow(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return ops.arithmetic.pow(other, self)

    def __ipow__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.arithmetic.POW, self, ops.arithmetic.exponent(self, other))

    def __and__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_and(self, other)

    def __rand__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_and(other, self)

    def __iand__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.AND, self, other)

    def __or__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_or(self, other)

    def __ror__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_or(other, self)

    def __ior__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.OR, self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_xor(self, other)

    def __rxor__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_xor(other, self)

    def __ixor__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.XOR, self, other)

    def __lshift__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_left_shift(self, other)

    def __rlshift__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_left_shift(other, self)

    def __ilshift__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.LEFT_SHIFT, self, other)

    def __rshift__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_right_shift(self, other)

    def __rrshift__(self, other: Operand) -> Tensor:
        return ops.bitwise.bitwise_right_shift(other, self)

    def __irshift__(self, other: Operand) -> Tensor:
        return ops.autograd.update(ops.bitwise.RIGHT_SHIFT, self, other)

    def __matmul__(self, other: Tensor) -> Tensor:
        return ops.matmul.matmul(self, other)

    def __rmatmul__(self, other: Tensor) -> Tensor:
        return ops.matmul.matmul(other, self)

    def __imatmul__(self, other: Tensor) -> Tensor:
        return ops.autograd.assign("matmul", self, self.clone() @ other)

    def __neg__(self) -> Tensor:
        return ops.arithmetic.negative(self)

    def __pos__(self) -> Tensor:
        return ops.arithmetic.positive(self)

    def __abs__(self) -> Tensor:
        return ops.arithmetic.abs(self)

    def __invert__(self) -> Tensor:
        return ops.bitwise.bitwise_invert(self)

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ops.comparisons.equal(self, other) if _comparable(other) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ops.comparisons.not_equal(self, other) if _comparable(other) else NotImplemented

    def __lt__(self, other: Operand) -> Tensor:
        return ops.comparisons.less(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return ops.comparisons.less_equal(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return ops.comparisons.greater(self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return ops.comparisons.greater_equal(self, other)

    # Elementwise

    def abs(self) -> Tensor:
        """Return `tp.abs(self)`."""
        return ops.arithmetic.abs(self)

    def floor(self) -> Tensor:
        """Return `tp.floor(self)`."""
        return ops.arithmetic.floor(self)

    def ceil(self) -> Tensor:
        """Return `tp.ceil(self)`."""
        return ops.arithmetic.ceil(self)

    def round(self) -> Tensor:
        """Return `tp.round(self)`."""
        return ops.arithmetic.round(self)

    def square(self) -> Tensor:
        """Return `tp.square(self)`."""
        return ops.arithmetic.square(self)

    def sqrt(self) -> Tensor:
        """Return `tp.sqrt(self)`."""
        return ops.maths.sqrt(self)

    def rsqrt(self) -> Tensor:
        """Return `tp.rsqrt(self)`."""
        return ops.maths.rsqrt(self)

    def exp(self) -> Tensor:
        """Return `tp.exp(self)`."""
        return ops.maths.exp(self)

    def log(self) -> Tensor:
        """Return `tp.log(self)`."""
        return ops.maths.log(self)

    def sin(self) -> Tensor:
        """Return `tp.sin(self)`."""
        return ops.maths.sin(self)

    def cos(self) -> Tensor:
        """Return `tp.cos(self)`."""
        return ops.maths.cos(self)

    def tanh(self) -> Tensor:
        """Return `tp.tanh(self)`."""
        return ops.maths.tanh(self)

    def erf(self) -> Tensor:
        """Return `tp.erf(self)`."""
        return ops.maths.erf(self)

    def relu(self) -> Tensor:
        """Return `F.relu(self)`."""
        return ops.activations.relu(self)

    def sigmoid(self) -> Tensor:
        """Return `F.sigmoid(self)`."""
        return ops.activations.sigmoid(self)

    def add(self, other: Operand, *, alpha: Number = 1) -> Tensor:
        """Return `self + alpha * other`."""
        return self + (other if alpha == 1 else other * alpha)

    def add_(self, other: Operand, *, alpha: Number = 1) -> Tensor:
        """Do `self += alpha * other`."""
        return self.__iadd__(other if alpha == 1 else other * alpha)

    def sub(self, other: Operand, *, alpha: Number = 1) -> Tensor:
        """Return `self - alpha * other`."""
        return self - (other if alpha == 1 else other * alpha)

    def sub_(self, other: Operand, *, alpha: Number = 1) -> Tensor:
        """Do `self -= alpha * other`."""
        return self.__isub__(other if alpha == 1 else other * alpha)

    mul, mul_ = __mul__, __imul__
    div, div_ = __truediv__, __itruediv__
    pow, pow_ = __pow__, __ipow__

    def clamp(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """Return the elements limited to a range."""
        return ops.comparisons.clip(self, min, max)

    def clamp_(self, min: Operand | None = None, max: Operand | None = None) -> Tensor:
        """Limit the elements to a range, in place."""
        return ops.autograd.assign("clamp_", self, self.clone().clamp(min, max))

    def masked_fill(self, mask: Tensor, value: Operand) -> Tensor:
        """Return the elements, with `value` where `mask` holds."""
        return ops.comparisons.masked_fill(self, mask, value)

    def matmul(self, other: Tensor) -> Tensor:
        """Return `self @ other`."""
        return ops.matmul.matmul(self, other)

    def softmax(self, dim: builtins.int) -> Tensor:
        """Return the softmax along `dim`."""
        return ops.softmax.softmax(self, dim)

    def log_softmax(self, dim: builtins.int) -> Tensor:
        """Return the logarithm of the softmax along `dim`."""
        return ops.softmax.log_softmax(self, dim)

    # Reductions

    def sum(
        self,
        dim: Axes = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
        **names: Unpack[StandardNames],
    ) -> Tensor:
        """Return the sum, over all axes or along `dim`."""
        return ops.reductions.sum(self, dim=dim, keepdim=keepdim, dtype=dtype, **names)

    def prod(
        self,
        dim: Axes = None,
        keepdim: builtins.bool = False,
        *,
        dtype: DType | None = None,
        **names: Unpack[StandardNames],
    ) -> Tensor:
        """Return the product, over all axes or along `dim`."""
        return ops.reductions.prod(self, dim=dim, keepdim=keepdim, dtype=dtype, **names)

    def mean(
        self, dim: Axes = None, keepdim: builtins.bool = False, **names: Unpack[StandardNames]
    ) -> Tensor:
        """Return the mean, over all axes or along `dim`."""
        return ops.reductions.mean(self, dim=dim, keepdim=keepdim, **names)

    def all(
        self, dim: Axes = None, keepdim: builtins.bool = False, **names: Unpack[StandardNames]
    ) -> Tensor:
        """Return whether all elements are true, over all axes or along `dim`."""
        return ops.reductions.all(self, dim=dim, keepdim=keepdim, **names)

    def any(
        self, dim: Axes = None, keepdim: builtins.bool = False, **names: Unpack[StandardNames]
    ) -> Tensor:
        """Return whether any element is true, over all axes or along `dim`."""
        return ops.reductions.any(self, dim=dim, keepdim=keepdim, **names)

    def argmax(
        self,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        **names: Unpack[StandardNames],
    ) -> Tensor:
        """Return the position of the first largest element, over all axes or along `dim`."""
        return ops.sorting.argmax(self, dim=dim, keepdim=keepdim, **names)

    def argmin(
        self,
        dim: builtins.int | None = None,
        keepdim: builtins.bool = False,
        **names: Unpack[StandardNames],
    ) -> Tensor:
        """Return the position of the first smallest element, over all axes or along `dim`."""
        return ops.sorting.argmin(self, dim=dim, keepdim=keepdim, **names)

    def cumsum(self, dim: builtins.int) -> Tensor:
        """Return the running sum along `dim`."""
        return ops.reductions.cumulative_sum(self, axis=dim)

    def max(self, dim: Any = None, keepdim: builtins.bool = False, **foreign: Any) -> Any:
        """Return the largest element or, along `dim`, the pair (values, indices)."""
        refuse_standard("max", foreign)
        return ops.sorting.extreme(self, dim, keepdim, largest=True)

    def min(self, dim: Any = None, keepdim: builtins.bool = False, **foreign: Any) -> Any:
        """Return the smallest element or, along `dim`, the pair (values, indices)."""
        refuse_standard("min", foreign)
        return ops.sorting.extreme(self, dim, keepdim, largest=False)

    def sort(
        self, dim: builtins.int = -1, descending: builtins.bool = False, **foreign: Any
    ) -> Any:
        """Return the pair (values, indices), sorted stably along `dim`."""
        foreign.pop("stable", None)
        refuse_standard("sort", foreign)
        return ops.sorting.sorted_with_indices(self, dim, descending)

    def var(
        self,
        dim: Axes = None,
        *,
        correction: builtins.float = 1,
        keepdim: builtins.bool = False,
        **foreign: Any,
    ) -> Tensor:
        """Return the variance, by default with Bessel's correction."""
        correction = foreign.pop("unbiased", correction)
        refuse_standard("var", foreign)
        return ops.reductions.var(self, axis=dim, correction=correction, keepdims=keepdim)

    def std(
        self,
        dim: Axes = None,
        *,
        correction: builtins.float = 1,
        keepdim: builtins.bool = False,
        **foreign: Any,
    ) -> Tensor:
        """Return the standard deviation, by default with Bessel's correction."""
        correction = foreign.pop("unbiased", correction)
        refuse_standard("std", foreign)
        return ops.reductions.std(self, axis=dim, correction=correction, keepdims=keepdim)

    # Casts. Their names hide the built-in types in this class, hence `builtins` above.

    def half(self) -> Tensor:
        """Return this tensor as float16."""
        return self.to(_dtypes.float16)

    def bfloat16(self) -> Tensor:
        """Return this tensor as bfloat16."""
        return self.to(_dtypes.bfloat16)

    def double(self) -> Tensor:
        """Return this tensor as float64."""
        return self.to(_dtypes.float64)

    def long(self) -> Tensor:
        """Return this tensor as int64."""
        return self.to(_dtypes.int64)

    def float(self) -> Tensor:
        """Return this tensor as float32."""
        return self.to(_dtypes.float32)

    def int(self) -> Tensor:
        """Return this tensor as int32."""
        return self.to(_dtypes.int32)

    def bool(self) -> Tensor:
        """Return this tensor as bool."""
        return self.to(_dtypes.bool_)


Operand = Tensor | Number


def _sizes(sizes: tuple[Any, ...]) -> Any:
    """Take `f(2, 3)` and `f((2, 3))` alike."""
    return sizes[0] if len(sizes) == 1 else sizes


def _comparable(other: object) -> bool:
    """Return False for what is plainly not data, so that `x == None` is False, not an error."""
    return isinstance(other, Tensor | Number | list | tuple) or hasattr(other, "dtype")
