"""The backward pass, and the functions that start one."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Collection, Sequence
from typing import Any

from tenplug import ops
from tenplug.hal import _context
from tenplug.hal._lock import ForkSafeLock
from tenplug.plugin import Spec
from tenplug.plugin._errors import AutogradError, DeviceError, DTypeError, ShapeError
from tenplug.tensor.grad_mode import enable_grad
from tenplug.tensor.memory import detach, storage_of
from tenplug.tensor.tape import Argument, Edge, Leaf, Node, edge_of
from tenplug.tensor.tensor import Tensor

_accumulating = ForkSafeLock()


def _fitted(grad: Tensor, spec: Spec) -> Tensor:
    """Undo the broadcasting and promotion that an op applied to an input."""
    if grad._spec.shape != spec.shape:
        grad = ops.reductions.sum_to(grad, spec.shape)
    return grad if grad._spec.dtype is spec.dtype else ops.copies.CAST(grad, spec.dtype)


def _propagate(
    root: Edge, seed: Tensor, *, retain: bool, record: bool, within: Collection[Edge] | None = None
) -> dict[Edge, Tensor]:
    """Return the gradients that reach the leaves, or the ends of the part `within`."""
    grads = {root: seed}
    ready = [(-root.order, root)] if isinstance(root, Node) else []
    _context.enter("grad", record)
    try:
        while ready:
            _, node = heapq.heappop(ready)
            if within is not None and not any(edge in within for edge in node.edges):
                continue
            results = node.step.backward(node, grads.pop(node))
            if node.saved and not retain:
                node.saved = None
            for edge, spec, grad in zip(node.edges, node.inputs, results, strict=True):
                if edge is None or grad is None or (within is not None and edge not in within):
                    continue
                assert spec is not None
                grad = _fitted(grad, spec)
                if edge in grads:
                    grad = grads[edge] + grad
                elif isinstance(edge, Node):
                    heapq.heappush(ready, (-edge.order, edge))
                grads[edge] = grad
            del results, grad
    finally:
        _context.leave("grad")
    return grads


def _seed(function: str, output: Tensor, gradient: Tensor | None) -> Tensor:
    if gradient is None:
        if output.size != 1:
            raise AutogradError(
                f"{function}: the result has shape {output.shape}, not one element. Reduce it, or"
                " pass its gradient to backward."
            )
        return ops.creation.ones_like(output)
    if not isinstance(gradient, Tensor):
        raise TypeError(f"backward: the gradient must be a Tensor, not {type(gradient).__name__}.")
    if gradient.shape != output.shape:
        raise ShapeError(f"backward: the gradient has shape {gradient.shape}, not {output.shape}.")
    if gradient.device is not output.device:
        raise DeviceError(f"backward: the gradient is on {gradient.device}, not {output.device}.")
    return _fitted(detach(gradient).clone(), output._spec)  # It may be a `grad` that is added to.


def backward(output: Tensor, gradient: Tensor | None, retain_graph: bool) -> None:
    """Add the gradient of `output` to the `grad` of each leaf. If the pass fails, none changes."""
    root = edge_of(output)
    if root is None:
        raise AutogradError(
            "backward: this tensor does not depend on one with requires_grad=True, or was computed"
            " under no_grad."
        )
    seed = _seed("backward", output, gradient)
    grads = _propagate(root, seed, retain=retain_graph, record=False)
    with _accumulating.held:
        _accumulate(grads)


def _accumulate(grads: dict[Edge, Tensor]) -> None:
    taken = set()
    while grads:
        leaf, grad = grads.popitem()
        assert isinstance(leaf, Leaf)
        if leaf.frozen:
            continue
        if leaf.grad is not None:
            ops.arithmetic.ADD.into((leaf.grad,), leaf.grad, grad)
            continue
        # Users and optimizers write to `grad`, so it must own its memory. It is cheapest for
        # them in the layout of its leaf.
        storage, spec = storage_of(grad), grad._spec
        owned = storage not in taken and spec.dense and spec.nbytes == storage.nbytes
        if not owned or (leaf.spec.dense and not spec.has_strides(leaf.spec.strides)):
            grad = ops.copies.copy_in_order(grad, leaf.spec.order)
        taken.add(storage_of(grad))
        grad._node = None
        leaf.grad = grad


class _Identity:
    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor]:
        return (grad,)


def _between(root: Edge, starts: Collection[Node]) -> tuple[set[Edge], bool]:
    """Return the nodes on paths from `starts` to `root`, and whether other gradients join them."""
    first = min(start.order for start in starts)
    found: set[Node] = set()
    stack = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node.order >= first and node not in found:
            found.add(node)
            stack.extend(edge for edge in node.edges if edge is not None)
    within: set[Edge] = set(starts)
    for node in sorted(found, key=lambda node: node.order):
        if any(edge in within for edge in node.edges):
            within.add(node)
    edges = [root, *(edge for node in found for edge in node.edges)]
    return within, any(edge is not None and edge not in within for edge in edges)


def value_and_grad(
    function: Callable[..., Tensor], argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Tensor, Any]]:
    """Return a function that gives the one-element result of `function`, and its gradient.

    The gradient is by the argument at `argnums`, or a tuple by each of several. No `grad`
    attribute changes. The results can be differentiated again.
    """
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(function)
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Tensor, Any]:
        arguments, outer = list(args), _context.current().grad
        starts: dict[Node, Tensor] = {}
        for position in positions:
            if not -len(args) <= position < len(args):
                raise TypeError(f"grad: there is no argument {position} among {len(args)}.")
            x = arguments[position]
            if not isinstance(x, Tensor) or not x.dtype.floating:
                found = x.dtype if isinstance(x, Tensor) else type(x).__name__
                raise DTypeError(f"grad: argument {position} is {found}, not a floating Tensor.")
            arguments[position] = traced = detach(x)
            traced._node = start = Argument(_Identity(), (x._spec,), (edge_of(x),))
            starts[start] = x
        with enable_grad():
            value = function(*arguments, **kwargs)
        if not isinstance(value, Tensor):
            raise TypeError(f"grad: the function returned {type(value).__name__}, not a Tensor.")
        seed, grads, nested = _seed("grad", value, None), {}, False
        if (root := edge_of(value)) is not None:
            within, joined = _between(root, starts)
            nested = outer and joined
            grads = _propagate(root, seed, retain=nested, record=nested, within=within)
        results = tuple(
            ops.copies.COPY(grads[start]) if start in grads else ops.creation.zeros_like(x)
            for start, x in starts.items()
        )
        return value if nested else detach(value), results[0] if isinstance(
            argnums, int
        ) else results

    return differentiated


def grad(function: Callable[..., Tensor], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Return a function that gives only the gradient; see `value_and_grad`."""
    both = value_and_grad(function, argnums)
    return functools.wraps(function)(lambda *args, **kwargs: both(*args, **kwargs)[1])
