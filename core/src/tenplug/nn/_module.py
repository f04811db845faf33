"""`Module`: a tree of parameters, buffers and other modules."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn._parameter import Parameter
from tenplug.ops import Tensor
from tenplug.plugin import DType, _dtypes
from tenplug.plugin._errors import DTypeError, StateDictError
from tenplug.tensor.grad_mode import no_grad

Member = TypeVar("Member")


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """The base of all layers and models. Subclasses set attributes and define `forward`.

    Members are ordinary attributes, so reading one costs nothing extra. They are listed in the
    order in which they were first assigned.
    """

    training: bool = True
    _buffers: Mapping[str, bool] = {}  # By name, whether it is persistent. Replaced, never changed.
    _optional: tuple[str, ...] = ()  # The members that a state dict may leave out.

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the module's result. Call the module itself rather than this."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__dict__.get(name)
        kind = (
            Tensor if name in self._buffers else Parameter if isinstance(old, Parameter) else None
        )
        if kind and not isinstance(value, kind | None):
            raise TypeError(
                f"{type(self).__name__}.{name} must stay a {kind.__name__} or None, but got"
                f" {type(value).__name__}."
            )
        object.__setattr__(self, name, value)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _register(self, name: str, value: Any, kind: type) -> None:
        if not isinstance(name, str) or not name or "." in name or hasattr(type(self), name):
            raise KeyError(f"{name!r} cannot name a member of {type(self).__name__}.")
        if not isinstance(value, kind | None):
            raise TypeError(
                f"{name} must be a {kind.__name__} or None, not {type(value).__name__}."
            )
        setattr(self, name, value)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, as assigning it does."""
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module and, if `persistent`, is in its state dict."""
        self._register(name, tensor, Tensor)
        self._buffers = {**self._buffers, name: persistent}

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child, as assigning it does."""
        self._register(name, module, Module)

    # Walking the tree

    def _own(self, kind: type[Member]) -> list[tuple[str, Member]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, kind)]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        return [(name, value) for name, value in self._own(Tensor) if name in self._buffers]

    def _own_parameters(self) -> list[tuple[str, Parameter]]:
        return [(name, value) for name, value in self._own(Parameter) if name not in self._buffers]

    def _walk(self, path: str, above: tuple[Module, ...] = ()) -> Iterator[tuple[str, Module]]:
        """Yield each module under every name that it has, without following a link back up."""
        yield path, self
        for name, child in self._own(Module):
            if not any(child is module for module in (*above, self)):
                yield from child._walk(_joined(path, name), (*above, self))

    def _members(
        self, own: Callable[[Module], Iterable[tuple[str, Member]]], prefix: str, recurse: bool
    ) -> Iterator[tuple[str, Member]]:
        for path, module in self._walk(prefix) if recurse else [(prefix, self)]:
            for name, member in own(module):
                yield _joined(path, name), member

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the modules directly under this one, with their names."""
        return _once(self._own(Module))

    def children(self) -> Iterator[Module]:
        """Yield the modules directly under this one."""
        return (module for _, module in self.named_children())

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """Yield this module and all under it, with their dotted names."""
        return _once(self._walk(prefix))

    def modules(self) -> Iterator[Module]:
        """Yield this module and all under it."""
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted names; a shared one once."""
        return _once(self._members(Module._own_parameters, prefix, recurse))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield the parameters; a shared one once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their dotted names; a shared one once."""
        return _once(self._members(Module._own_buffers, prefix, recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield the buffers; a shared one once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes, devices and dtypes

    def train(self, mode: bool = True) -> Self:
        """Switch this module and all under it to training or, with False, to evaluation."""
        if not isinstance(mode, bool):
            raise TypeError(f"train: the mode must be True or False, not {mode!r}.")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switch this module and all under it to evaluation."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Thaw or freeze all parameters."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of all parameters, or set them to zero."""
        ops.autograd.clear_grads(self.parameters(), set_to_none)

    @no_grad()
    def to(
        self,
        *args: DeviceLike | DType | Tensor,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> Self:
        """Move all parameters and buffers to a device, and cast the floating ones, in place."""
        device, dtype = ops.copies.destination(args, device, dtype)
        if dtype and not dtype.floating:
            raise DTypeError(f"to: a module's dtype must be floating point, not {dtype}.")

        def moved(x: Tensor) -> Tensor:
            return ops.copies.convert(x, device, dtype if x.dtype.floating else None)

        # An optimizer holds the parameters, so they keep their identity. A buffer may be a tensor
        # that the caller still uses, so it is replaced.
        for parameter in self.parameters():
            parameter.data = moved(parameter)
        buffers = {buffer: moved(buffer) for buffer in self.buffers()}
        for module in self.modules():
            for name, buffer in module._own_buffers():
                setattr(module, name, buffers[buffer])
        return self

    def cpu(self) -> Self:
        """Move all parameters and buffers to the CPU."""
        return self.to("cpu")

    def half(self) -> Self:
        """Cast the floating parameters and buffers to float16."""
        return self.to(_dtypes.float16)

    def bfloat16(self) -> Self:
        """Cast the floating parameters and buffers to bfloat16."""
        return self.to(_dtypes.bfloat16)

    def double(self) -> Self:
        """Cast the floating parameters and buffers to float64."""
        return self.to(_dtypes.float64)

    def float(self) -> Self:
        """Cast the floating parameters and buffers to float32."""
        return self.to(_dtypes.float32)

    # State

    def _state(self) -> dict[str, Tensor]:
        def own(module: Module) -> list[tuple[str, Tensor]]:
            kept = [each for each in module._own_buffers() if module._buffers[each[0]]]
            return [*module._own_parameters(), *kept]

        return dict(self._members(own, "", recurse=True))

    def state_dict(self) -> dict[str, Tensor]:
        """Return the parameters and persistent buffers by dotted name, detached but not copied."""
        return {name: tensor.detach() for name, tensor in self._state().items()}

    @no_grad()
    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers, converting their dtype and device.

        Every key is checked before anything changes. Without `strict`, missing and unexpected
        keys are returned instead of raised.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, not {type(state_dict).__name__}.")
        own = self._state()
        given = {name: state_dict[name] for name in own if name in state_dict}
        # Writers of safetensors files keep one name of a tied weight, which then serves for all.
        covered = {id(own[name]) for name in given}
        covered |= {id(getattr(each, name)) for each in self.modules() for name in each._optional}
        keys = IncompatibleKeys(
            [name for name, tensor in own.items() if id(tensor) not in covered],
            [name for name in state_dict if name not in own],
        )
        problems = [f"{name} is missing" for name in keys.missing_keys if strict]
        problems += [f"{name} is unexpected" for name in keys.unexpected_keys if strict]
        for name, value in given.items():
            if not isinstance(value, Tensor):
                problems.append(f"{name} is a {type(value).__name__}, not a Tensor")
            elif value.shape != own[name].shape:
                problems.append(f"{name} has shape {value.shape}, not {own[name].shape}")
            elif own[name]._spec.repeats:
                problems.append(f"{name} is a broadcast view in the module, and cannot be written")
        if problems:
            listed = "".join(f"\n  {problem}" for problem in problems)
            raise StateDictError(
                f"load_state_dict: {type(self).__name__} is unchanged, because{listed}"
            )
        # A value may be another of this module's own tensors, which is about to be overwritten.
        storages = {tensor._storage for tensor in own.values()} - {None}
        given = {name: x.clone() if x._storage in storages else x for name, x in given.items()}
        for name, value in given.items():
            own[name].copy_(value)
        return keys

    # Printing

    def extra_repr(self) -> str:
        """Return the settings to show between the parentheses of `repr`."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._own(Module)]
        if not lines:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = textwrap.indent("\n".join(filter(None, [self.extra_repr(), *lines])), "  ")
        return f"{type(self).__name__}(\n{body}\n)"


def shown(module: Module, *names: str) -> str:
    """Return some attributes of a module as keyword arguments."""
    return ", ".join(f"{name}={getattr(module, name)!r}" for name in names)


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _once(named: Iterable[tuple[str, Member]]) -> Iterator[tuple[str, Member]]:
    seen = set()
    for name, member in named:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
