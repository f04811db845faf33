"""`Tensor`, and how it meets Python and autograd. Its other methods are in `methods`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

from numpy.typing import DTypeLike, NDArray

from tenplug import ops
from tenplug.tensor.base import TensorBase
from tenplug.tensor.methods.copies import Copies
from tenplug.tensor.methods.elementwise import Elementwise
from tenplug.tensor.methods.in_place import InPlace
from tenplug.tensor.methods.indexing import Indexing
from tenplug.tensor.methods.operators import Operators
from tenplug.tensor.methods.products import Products
from tenplug.tensor.methods.reductions import Reductions
from tenplug.tensor.methods.sampling import Sampling
from tenplug.tensor.methods.shapes import Shapes
from tenplug.tensor.numbers import Number


class Tensor(
    Operators,
    Elementwise,
    InPlace,
    Reductions,
    Products,
    Shapes,
    Indexing,
    Copies,
    Sampling,
    TensorBase,
):
    """An n-dimensional array on a device. `tp.asarray` makes one from Python or NumPy data.

    A method means what it means in PyTorch; the function of the same name follows the array API.
    One whose name ends in `_` changes the tensor in place, and returns it.
    """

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

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        return ops.conversion.to_array(self, dtype, copy)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return ops.conversion.namespace(api_version)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        return ops.interchange.to_dlpack(
            self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> Any:
        return ops.interchange.dlpack_device(self)

    def __complex__(self) -> complex:
        return complex(ops.conversion.item("complex", self))

    def __bool__(self) -> bool:
        return bool(ops.conversion.item("bool", self))

    def __int__(self) -> int:
        return int(ops.conversion.item("int", self))

    def __float__(self) -> float:
        return float(ops.conversion.item("float", self))

    def __index__(self) -> int:
        return ops.conversion.to_index(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.shape else repr(self)

    def __repr__(self) -> str:
        return ops.printing.describe(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return ops.conversion.pickled(self)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool(ops.reductions.any(self == value))

    # Autograd

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradient to the `grad` of each leaf; see `tp.autograd.backward`."""
        ops.autograd.backward(self, (gradient,), retain_graph, create_graph, inputs=inputs)

    def detach(self) -> Tensor:
        """Return the same elements, without a gradient."""
        return ops.autograd.detach(self)

    def detach_(self) -> Tensor:
        """Make this tensor a leaf without a gradient, and return it. It must not be a view."""
        return ops.autograd.cut_off(self)

    @property
    def data(self) -> Tensor:
        """The same as `detach()`. Setting it makes a leaf stand for another tensor's elements."""
        return ops.autograd.detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        ops.autograd.rebind(self, value)


Operand = Tensor | Number
