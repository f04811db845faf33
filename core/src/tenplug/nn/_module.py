"""`Module`: a tree of parameters, buffers and other modules."""

from __future__ import annotations

import reprlib
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tenplug import ops
from tenplug.hal._device import DeviceLike
from tenplug.nn import _loading
from tenplug.nn._hooks import Hook, RemovableHandle, call_with_hooks, register_hook
from tenplug.nn._loading import IncompatibleKeys
from tenplug.nn._parameter import Buffer, Parameter
from tenplug.ops import Tensor
from tenplug.plugin import DType, _dtypes
from tenplug.plugin._errors import DTypeError
from tenplug.tensor.grad_mode import no_grad

Member = TypeVar("Member")


class Module:
    """The base of all layers and models. Subclasses set attributes and define `forward`.

    Members are ordinary attributes, so reading one costs nothing extra. They are listed in the
    order in which they were first assigned.
    """

    training: bool = True
    _buffers: Mapping[str, bool] = {}  # By name, whether it is persistent. Replaced, never changed.
    _hooks: tuple[Hook, ...] = ()
    _optional: tuple[str, ...] = ()  # The members that a state dict may leave out.

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the module's result. Call the module itself rather than this."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward().")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        old = self.__dict__.get(name)
        kind: type | None = Tensor if name in self._buffers else None
        if kind is None and isinstance(old, Parameter | Module):
            kind = Parameter if isinstance(old, Parameter) else Module
        if kind and value is not None and not isinstance(value, kind):
            raise TypeError(
                f"{type(self).__name__}.{name} must stay a {kind.__name__} or None, but got"
                f" {type(value).__name__}. To replace it all the same, `del` it first."
            )
        object.__setattr__(self, name, value)
        if isinstance(value, Buffer):
            self._buffers = {**self._buffers, name: value.persistent}
        elif isinstance(value, Parameter):
            self._forget_buffer(name)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._forget_buffer(name)

    def _forget_buffer(self, name: str) -> None:
        if name in self._buffers:
            self._buffers = {key: kept for key, kept in self._buffers.items() if key != name}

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

    def register_module(self, name: str, module: Module | None) -> None:
        """The same as `add_module`."""
        self.add_module(name, module)

    def get_submodule(self, target: str) -> Module:
        """Return the module with a dotted name; this one for the empty name."""
        module = self
        for name in target.split(".") if target else ():
            module = module._named("get_submodule", "submodule", module._own(Module), name)
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Replace the module with a dotted name or, unless `strict`, add it to its parent."""
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or vars(parent).get(name) is not None:
            parent._named("set_submodule", "submodule", parent._own(Module), name)
        parent.add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter with a dotted name."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        return owner._named("get_parameter", "parameter", owner._own_parameters(), name)

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer with a dotted name."""
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        return owner._named("get_buffer", "buffer", owner._own_buffers(), name)

    def _named(self, op: str, kind: str, own: list[tuple[str, Member]], name: str) -> Member:
        if name not in (members := dict(own)):
            others = f", only {', '.join(members)}" if members else ""
            raise AttributeError(f"{op}: {type(self).__name__} has no {kind} {name!r}{others}.")
        return members[name]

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

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yield this module and all under it, with their dotted names; by default each once."""
        return _once(self._walk(prefix), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """Yield this module and all under it."""
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted names; by default a shared one once."""
        return _once(self._members(Module._own_parameters, prefix, recurse), remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield the parameters; a shared one once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their dotted names; by default a shared one once."""
        return _once(self._members(Module._own_buffers, prefix, recurse), remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield the buffers; a shared one once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Hooks. Those of one kind run in the order of registration, unless one asks to `prepend`.

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Have `hook(module, args)` called before `forward`. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return both.
        """
        return register_hook(self, Hook("forward_pre", hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Have `hook(module, args, output)` called after `forward`. It may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it also
        runs if the call fails, when the output may be None.
        """
        return register_hook(self, Hook("forward", hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Have `hook(module, grad_output)` called when a backward pass reaches a call's result.

        `grad_output` is a tuple with None for what has no gradient. The hook may return another.
        """
        return register_hook(self, Hook("backward_pre", hook), prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Have `hook(module, grad_input, grad_output)` called when a backward pass leaves a call.

        `grad_input` has an entry for each positional argument. The hook may return another.
        """
        return register_hook(self, Hook("backward", hook), prepend)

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
        """Thaw or freeze all parameters. Those that are not floating stay frozen."""
        for parameter in self.parameters():
            if parameter.dtype.floating:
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
        non_blocking: bool = False,
    ) -> Self:
        """Move all parameters and buffers to a device, and cast the floating ones, in place.

        A transfer is always ordered on the current stream, whatever `non_blocking` allows.
        """
        device, dtype = ops.copies.destination(args, device, dtype)
        if dtype and not dtype.floating:
            raise DTypeError(f"to: a module's dtype must be floating point, not {dtype}.")
        self._rebind(lambda x: ops.copies.convert(x, device, dtype if x.dtype.floating else None))
        return self

    def _rebind(self, replacement: Callable[[Tensor], Tensor | None]) -> None:
        """Give each parameter and buffer the elements that `replacement` returns for it, if any."""
        # An optimizer holds the parameters, so they keep their identity. A buffer may be a tensor
        # that the caller still uses, so it is replaced.
        buffers: dict[Tensor, Tensor | None] = {}
        for parameter in self.parameters():
            buffers[parameter] = None
            if (value := replacement(parameter)) is not None:
                parameter.data = value
        for module in self.modules():
            for name, buffer in module._own_buffers():
                if buffer not in buffers:
                    buffers[buffer] = replacement(buffer)
                if (value := buffers[buffer]) is not None and value is not buffer:
                    setattr(module, name, value)

    def cpu(self) -> Self:
        """Move all parameters and buffers to the CPU."""
        return self.to("cpu")

    def cuda(self, device: DeviceLike | int = None) -> Self:
        """Move all parameters and buffers to an NVIDIA GPU, as `Tensor.cuda` does."""
        return self.to(ops.copies.gpu(device))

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

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """Return the parameters and persistent buffers, uncopied, by `prefix` and dotted name.

        They are detached, unless `keep_vars` asks for the very objects.
        """
        return {prefix + name: x if keep_vars else x.detach() for name, x in self._state().items()}

    @no_grad()
    def load_state_dict(
        self, state_dict: Mapping[str, Tensor], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy values into the parameters and buffers, converting their dtype and device.

        With `assign` the module takes the given tensors instead, uncopied and with their dtype and
        device. Either way parameters keep their identity, so ties and optimizers stay valid.

        Every key is checked before anything changes. Without `strict`, missing and unexpected
        keys are returned instead of raised.
        """
        return _loading.load(self, state_dict, strict, assign)

    # Printing

    def extra_repr(self) -> str:
        """Return the settings to show between the parentheses of `repr`."""
        return ""

    @reprlib.recursive_repr()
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


def _once(
    named: Iterable[tuple[str, Member]], remove_duplicate: bool = True
) -> Iterator[tuple[str, Member]]:
    seen = set()
    for name, member in named:
        if id(member) not in seen or not remove_duplicate:
            seen.add(id(member))
            yield name, member
