"""`Function`: an operation whose gradient the user writes."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, cast

from tenplug import ops
from tenplug.hal._context import current
from tenplug.plugin import Spec
from tenplug.plugin._errors import AutogradError, DeviceError, ShapeError
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.gradient import released, save
from tenplug.tensor.memory import detach, storage_of
from tenplug.tensor.rules import stretches
from tenplug.tensor.tape import Bundle, Edge, Joint, Node, edge_of
from tenplug.tensor.tensor import Tensor
from tenplug.tensor.writes import assign


class FunctionCtx:
    """What one call of a `Function` hands from `forward` to `backward`. It takes any attribute.

    Attributes:
        needs_input_grad: For each argument of `forward`, whether its gradient is wanted.
    """

    def __init__(self, name: str, edges: tuple[Edge | None, ...]) -> None:
        self.needs_input_grad = tuple([edge is not None for edge in edges])
        self._name, self._edges = name, edges
        self._tensors: tuple[Tensor | None, ...] = ()
        self._dirty: set[Tensor] = set()
        self._constant: set[Tensor] = set()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, which fails if one has been changed in place by then."""
        self._checked("save_for_backward", [x for x in tensors if x is not None])
        self._tensors = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What was given to `save_for_backward`."""
        return self._tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the arguments that `forward` has changed in place. It must return them."""
        self._dirty = self._checked("mark_dirty", tensors)

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the results that have no gradient."""
        self._constant = self._checked("mark_non_differentiable", tensors)

    def set_materialize_grads(self, value: bool) -> None:
        """Say whether `backward` gets zeros for an unused result (the default), or None."""
        self._materialize = value

    def _checked(self, method: str, tensors: Sequence[Tensor]) -> set[Tensor]:
        return {ops.arguments.tensor(method, x, "each argument") for x in tensors}


class Function:
    """The base of an operation with a gradient of your own. Call it as `MyFunction.apply(...)`.

    A subclass has two static methods. `forward(ctx, *args)` runs under `no_grad`, and returns a
    tensor or a tuple. `backward(ctx, *grads)` takes a gradient for each result, and returns one
    for each argument, or None where there is none. If it is written in ops, on saved arguments
    and results, it can be differentiated in turn; otherwise, mark it `once_differentiable`.

    With a third method, `setup_context(ctx, inputs, output)`, `forward` takes no `ctx`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Return the result. Only tensors that are arguments themselves get gradients."""
        raise NotImplementedError("apply: a subclass of Function must define forward().")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Save what `backward` needs, for a `forward` that takes no `ctx`."""

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """Return the gradient of each argument, given that of each result."""
        raise NotImplementedError(f"{ctx._name}: it does not define backward().")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Return what `forward` does, recorded for autograd."""
        recording = current().grad
        edges = tuple([edge_of(x) if recording and isinstance(x, Tensor) else None for x in args])
        ctx = FunctionCtx(cls.__name__, edges)
        with no_grad():
            if cls.setup_context is Function.setup_context:
                output = cls.forward(ctx, *args)
            else:
                output = cls.forward(*args)
                cls.setup_context(ctx, args, output)
        if not any(edges):
            return output
        if isinstance(output, list | dict):
            raise TypeError(f"{cls.__name__}: forward must return a tensor or a tuple of results.")
        if not isinstance(output, tuple):
            return _Call(cls, ctx).record(args, [output])[0]
        results = _Call(cls, ctx).record(args, output)
        return type(output)(*results) if hasattr(output, "_fields") else tuple(results)


class Port(Node):
    """The node of one result of a call."""

    __slots__ = ("__weakref__",)


class Result:
    """The step from one result of a call to the `Joint` of the call."""

    def __init__(self, name: str, position: int) -> None:
        self.name, self.position = name, position

    def backward(self, node: Node, grad: Tensor) -> Sequence[Any]:
        return (Bundle({self.position: grad}),)


class _Call:
    """The step of one call. Its node holds it, so it refers to later nodes only weakly."""

    def __init__(self, function: type[Function], ctx: FunctionCtx) -> None:
        self.name, self.function, self.ctx = ctx._name, function, ctx
        self.results: list[Spec | None] = []
        self.ports: weakref.WeakValueDictionary[int, Port] = weakref.WeakValueDictionary()
        # Where the gradient of each saved tensor goes: an edge, or the position of a result.
        self.origins: list[Edge | int | None] = []

    def port(self, node: Node, position: int) -> Node:
        fresh = Port(Result(self.name, position), (None,), (node,))
        return self.ports.setdefault(position, fresh)

    def record(self, args: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        ctx = self.ctx
        given = {x for x in args if isinstance(x, Tensor)}
        if not ctx._dirty <= given & {x for x in outputs if isinstance(x, Tensor)}:
            raise AutogradError(f"{self.name}: a dirty tensor must be an argument and a result.")
        specs = tuple([x._spec if isinstance(x, Tensor) else None for x in args])
        node = Joint(self, specs, ctx._edges)
        self.results = [x._spec if isinstance(x, Tensor) else None for x in outputs]
        results, taken = list(outputs), set(map(storage_of, given))
        positions: dict[Tensor, int] = {}
        for position, x in enumerate(outputs):
            if not isinstance(x, Tensor):
                continue
            out = results[position] = detach(x)
            if x in ctx._constant or not x.dtype.floating:
                continue
            if x not in ctx._dirty and storage_of(x) in taken:
                # Autograd could not follow a write to memory that is shared without a view.
                out = results[position] = out.clone()
            taken.add(storage_of(out))
            out._node = self.port(node, position)
            if x in ctx._dirty:
                results[position] = assign(self.name, x, out)
            if x in ctx._dirty or x not in given:
                positions.setdefault(x, position)
        kept = list(enumerate(ctx._tensors))
        node.saved = {number: None if x is None else save(x) for number, x in kept}
        self.origins = [None if x is None else positions.get(x, edge_of(x)) for _, x in kept]
        ctx._tensors, ctx._dirty, ctx._constant = (), set(), set()
        return results

    def _restored(self, node: Node, number: int) -> Tensor | None:
        if node.saved is None:
            raise released(self.name)
        if (saved := node.saved[number]) is None:
            return None
        x: Tensor = saved.restore(self.name, f"saved_tensors[{number}]")
        origin = self.origins[number]
        x._node = self.port(node, origin) if isinstance(origin, int) else origin
        return x

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor | None]:
        ctx, arrived = self.ctx, cast(Bundle, grad)
        grads = [arrived.get(position) for position in range(len(self.results))]
        for position, spec in enumerate(self.results):
            if ctx._materialize and spec is not None and position not in arrived:
                device: Any = spec.device
                grads[position] = ops.creation.zeros(spec.shape, dtype=spec.dtype, device=device)
        ctx._tensors = tuple([self._restored(node, number) for number in range(len(self.origins))])
        try:
            returned = self.function.backward(ctx, *grads)
        finally:
            ctx._tensors = ()
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        count = len(node.inputs)
        if len(results) < count or any(surplus is not None for surplus in results[count:]):
            raise AutogradError(
                f"{self.name}: backward returned {len(results)} gradients for {count} arguments."
            )
        for position, (spec, result) in enumerate(zip(node.inputs, results, strict=False)):
            if result is not None:
                _check_gradient(f"{self.name}: the gradient of argument {position}", result, spec)
        return results[:count]


def _check_gradient(subject: str, grad: object, spec: Spec | None) -> None:
    if spec is None:
        raise AutogradError(f"{subject} must be None, since that is not a tensor.")
    if not isinstance(grad, Tensor):
        raise TypeError(f"{subject} must be a Tensor or None, not {type(grad).__name__}.")
    if not stretches(spec.shape, grad.shape):
        raise ShapeError(f"{subject} has shape {grad.shape}, not {spec.shape}.")
    if grad.device is not spec.device:
        raise DeviceError(f"{subject} is on {grad.device}, not {spec.device}.")


class _Refusal:
    def __init__(self, name: str) -> None:
        self.name = name

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor | None]:
        raise AutogradError(f"{self.name}: it is once_differentiable, so has no second derivative.")


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Mark the `backward` of a `Function`, so that differentiating it is an error."""

    @functools.wraps(backward)
    def guarded(ctx: FunctionCtx, *grads: Tensor | None) -> Any:
        returned = no_grad(backward)(ctx, *grads)
        if not current().grad:
            return returned
        edges = (*ctx._edges, *[edge_of(grad) for grad in grads if grad is not None])
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        for position, result in enumerate(results):
            if isinstance(result, Tensor):
                results[position] = result = detach(result)
                result._node = Node(_Refusal(ctx._name), (None,) * len(edges), edges)
        return tuple(results)

    return guarded
