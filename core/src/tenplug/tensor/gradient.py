"""An op's gradient functions, and saving what they ask for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenplug.hal._context import current
from tenplug.plugin import Buffer, Schema, Spec
from tenplug.plugin._errors import AutogradError
from tenplug.tensor.memory import Storage, storage_of, tensor_over
from tenplug.tensor.tape import Edge, Node, clock
from tenplug.tensor.tensor import Tensor

GradientFunction = Callable[..., Any]
GradientFunctions = GradientFunction | tuple[GradientFunction | None, ...]

_new, _new_tuple = object.__new__, tuple.__new__  # They skip a constructor written in Python.

_FROM_NODE: dict[str, Callable[[Node], Any]] = {
    "needs": lambda node: tuple([edge is not None for edge in node.edges]),
    "shapes": lambda node: [spec and spec.shape for spec in node.inputs],
    "transposed": lambda node: [spec and _transposed(spec) for spec in node.inputs],
}


def _transposed(spec: Spec) -> bool:
    return len(spec.strides) > 1 and spec.strides[-2] == 1 and spec.strides[-1] != 1


def complex_gradient(op: str) -> AutogradError:
    """Return the error for a complex result of a tensor that requires a gradient."""
    return AutogradError(
        f"{op}: the result is complex, and gradients do not flow through complex tensors. Detach"
        " the inputs or use tp.no_grad(); to train, keep the two parts in real tensors."
    )


class Saved(NamedTuple):
    """A tensor without its node, which would make a cycle if it is the output."""

    handle: Buffer
    spec: Spec
    storage: Storage
    offset: int
    version: int

    def restore(self, op: str, name: str) -> Tensor:
        """Return the tensor, outside autograd, unless it has been written to."""
        handle, spec, storage, offset, version = self
        if storage.version != version:
            raise AutogradError(
                f"{op}: its gradient needs `{name}`, a {spec.dtype} tensor of shape"
                f" {spec.shape}, which has been changed in place since. Change a clone instead."
            )
        return tensor_over(handle, spec, storage, offset)


def save(x: Tensor) -> Saved:
    """Return the elements of `x` as they are now, for a node to keep."""
    storage = x._storage or storage_of(x)
    return _new_tuple(Saved, (x._handle, x._spec, storage, x._offset, storage.version))


def released(op: str) -> AutogradError:
    """Return the error for a second pass through a node that the first has emptied."""
    return AutogradError(
        f"{op}: an earlier backward pass released what its gradient needs. Pass"
        " retain_graph=True to that pass to go through the same graph again."
    )


class Gradient:
    """The gradient of an op: one function for all inputs, or a tuple with one for each.

    A function takes the output's gradient first. Its other parameters say what it needs, by the
    schema's names for inputs, scalars, attributes and outputs, and nothing else is kept. It may
    also ask, of the inputs, for their `shapes`, whether each `needs` a gradient, and whether its
    matrices lie `transposed`. Undoing broadcasting and promotion is left to the backward pass.
    """

    def __init__(self, schema: Schema, attrs: Sequence[str], functions: GradientFunctions) -> None:
        self.name = schema.name
        self.joint = not isinstance(functions, tuple)
        # For each function: the input that it is for, and the names of its other parameters.
        self.functions = [
            (number, f, f.__code__.co_varnames[1 : f.__code__.co_argcount] if f else ())
            for number, f in enumerate(functions if isinstance(functions, tuple) else (functions,))
        ]
        # Positions in (*args, *outputs). All but inputs count from the end, as inputs may be many.
        tail = [*schema.scalars, *attrs, *schema.outputs]
        self.position = {name.strip("*?"): i for i, name in enumerate(schema.inputs)}
        self.position |= {name: i - len(tail) for i, name in enumerate(tail)}
        self.first_output = -len(schema.outputs)
        self.keeps = [
            (number, name, self.position[name])
            for number, _, names in self.functions
            for name in names
            if name not in _FROM_NODE
        ]
        self.wanted = bool(self.keeps)

    def record(
        self,
        inputs: tuple[Spec | None, ...],
        edges: tuple[Edge | None, ...],
        args: Sequence[Any],
        outputs: Sequence[Tensor | None],
    ) -> Node:
        """Return the node of one call."""
        values = (*args, *outputs)
        saved: dict[str, Any] = {}
        for number, name, position in self.keeps:
            if self.joint or edges[number] is not None:
                value = values[position]
                saved[name] = save(value) if isinstance(value, Tensor) else value
        node = _new(Node)
        node.step, node.inputs, node.edges, node.saved = self, inputs, edges, saved
        node.order = next(clock)
        return node

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor | None]:
        grads: list[Any] = []
        for number, function, names in self.functions:
            if function is None or not (self.joint or node.edges[number] is not None):
                grads.append(None)
                continue
            values = [grad]
            for name in names:
                values.append(self._value(node, name))
            grads.append(function(*values))
        return grads[0] if self.joint and not isinstance(grads[0], Tensor) else grads

    def _value(self, node: Node, name: str) -> Any:
        if name in _FROM_NODE:
            return _FROM_NODE[name](node)
        if node.saved is None:
            raise released(self.name)
        value = node.saved[name]
        if type(value) is not Saved:
            return value
        tensor = value.restore(self.name, name)
        if current().grad:  # This backward pass is itself being recorded.
            position = self.position[name]
            if position >= 0:
                tensor._node = node.edges[position]
            elif position == self.first_output:
                tensor._node = node
        return tensor
