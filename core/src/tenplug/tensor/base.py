"""What a tensor is, apart from the ops that it offers as methods."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, cast

from tenplug.hal._context import current
from tenplug.hal._device import Device
from tenplug.plugin import Buffer, DType, Spec
from tenplug.plugin._errors import AutogradError, DeviceError, DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor import hooks
from tenplug.tensor.rules import axis_of
from tenplug.tensor.tape import Leaf, Node, View
from tenplug.tensor.tracing import Traced

if TYPE_CHECKING:
    from tenplug.tensor.memory import Storage
    from tenplug.tensor.tensor import Tensor


class TensorBase:
    """A buffer handle, the `Spec` that says how to read it, and a place in the autograd graph.

    Making a tensor is on the path of every op, so only the first four slots are always set.
    """

    __slots__ = ("__weakref__", "_handle", "_leaf", "_node", "_offset", "_spec", "_storage")

    _handle: Buffer
    _spec: Spec
    _node: Leaf | Node | View | None
    _storage: Storage | None
    _offset: int  # Set together with a storage.
    _leaf: Leaf  # Set once there is, or may be, a `grad`.

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._spec.dtype

    @property
    def device(self) -> Device:
        """Where the elements are."""
        return self._spec.device  # type: ignore[return-value]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        """The number of elements. PyTorch's `size()` is `shape` here."""
        return self._spec.size

    def numel(self) -> int:
        """Return the number of elements."""
        return self._spec.size

    def dim(self) -> int:
        """Return the number of axes."""
        return len(self._spec.shape)

    nelement, ndimension = numel, dim

    def element_size(self) -> int:
        """Return the size of one element in bytes."""
        return self._spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The size of all elements in bytes."""
        return self._spec.nbytes

    def stride(self, dim: int | None = None) -> Any:
        """Return how many elements lie between neighbours along each axis, or along `dim`."""
        strides = self._spec.strides
        return strides if dim is None else strides[axis_of("stride", dim, len(strides))]

    def is_contiguous(self) -> bool:
        """Return whether the elements lie in row-major order without gaps."""
        return self._spec.contiguous

    def is_floating_point(self) -> bool:
        """Return whether the dtype is a floating one."""
        return self._spec.dtype.floating

    def is_complex(self) -> bool:
        """Return whether the dtype is a complex one."""
        return self._spec.dtype.complex

    def __len__(self) -> int:
        if not self._spec.shape:
            raise TypeError("len: a 0-d tensor has no length.")
        return self._spec.shape[0]

    @property
    def requires_grad(self) -> bool:
        """Whether gradients are computed for this tensor. It can be set on a leaf."""
        return self._node is not None and self._node.edge() is not None

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        if not isinstance(value, bool):
            raise TypeError(f"requires_grad must be True or False, not {value!r}.")
        if value == self.requires_grad:
            return
        if not self.is_leaf:
            raise AutogradError("requires_grad: only a leaf can be switched off; use detach().")
        if value and not self.dtype.floating:
            raise DTypeError(f"requires_grad: a tensor of {self.dtype} cannot have a gradient.")
        self._own_leaf().frozen = not value
        self._node = self._leaf if value else None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Set `requires_grad`, and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op produced this tensor. Only leaves get a `grad`."""
        return isinstance(self._node, Leaf) or not self.requires_grad

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients from backward passes since it was last set to None."""
        leaf = getattr(self, "_leaf", None)
        if (tracer := current().tracer) is not None:
            leaf = tracer.leaf(self._own_leaf(), "read")
        return None if leaf is None else cast("Tensor | None", leaf.grad)

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            self._check_twin("grad", value)
        leaf, tracer = self._own_leaf(), current().tracer
        (leaf if tracer is None else tracer.leaf(leaf, "set")).grad = value

    def retain_grad(self) -> None:
        """Let backward passes fill in `grad` although this tensor is not a leaf."""
        hooks.retain(cast("Tensor", self))

    def register_hook(self, hook: hooks.Hook) -> hooks.HookHandle:
        """Call `hook(grad)` with each gradient of this tensor. It may return one to use instead.

        The result's `remove()` takes the hook off again.
        """
        return hooks.register(cast("Tensor", self), hook)

    def _own_leaf(self) -> Leaf:
        if not hasattr(self, "_leaf"):
            self._leaf = Leaf(self._spec)
            if isinstance(self._handle, Traced) and (tracer := current().tracer) is not None:
                tracer.made(self._leaf)
        return self._leaf

    def _check_twin(self, name: str, other: Any) -> None:
        if not isinstance(other, TensorBase):
            raise TypeError(f"{name}: expected a Tensor, not {type(other).__name__}.")
        for error, field in ((ShapeError, "shape"), (DTypeError, "dtype"), (DeviceError, "device")):
            mine, theirs = getattr(self, field), getattr(other, field)
            if mine != theirs:
                raise error(f"{name}: expected {field} {mine}, as the tensor has, not {theirs}.")
