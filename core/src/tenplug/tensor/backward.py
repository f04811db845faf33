"""The backward pass, and the two ways to start one: into `grad` attributes, or for a result."""

from __future__ import annotations

import copy
import heapq
from collections.abc import Callable, Collection, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

from tenplug import ops
from tenplug.hal import _context
from tenplug.hal._lock import ForkSafeLock
from tenplug.plugin import Spec
from tenplug.plugin._errors import AutogradError, DeviceError, ShapeError
from tenplug.tensor import followers
from tenplug.tensor.grad_mode import Scope
from tenplug.tensor.hooks import Hooked, Hooks, retaining
from tenplug.tensor.memory import detach, storage_of
from tenplug.tensor.slices import Slices
from tenplug.tensor.tape import Edge, Joint, Leaf, Node, edge_of, history
from tenplug.tensor.tensor import Tensor

Tensors = Tensor | Iterable[Tensor]
Seeds = Tensor | Iterable[Tensor | None] | None

inspector: ContextVar[Callable[[Node, Any], Sequence[Tensor | None]] | None] = ContextVar(
    "tenplug.inspector", default=None
)
"""What runs each node in place of its step, inside `detect_anomaly`."""

_accumulating = ForkSafeLock()


def _fitted(grad: Tensor, spec: Spec) -> Tensor:
    """Undo the broadcasting and promotion that an op applied to an input."""
    if grad._spec.shape != spec.shape:
        grad = ops.reductions.sum_to(grad, spec.shape)
    return grad if grad._spec.dtype is spec.dtype else ops.copies.CAST(grad, spec.dtype)


class Pass:
    """One walk back through a graph.

    Args:
        retain: Leave the nodes what they saved, for another pass.
        record: Record the pass, so that the gradients can be differentiated.
        within: The only edges to follow, if not all are needed.
        watched: The nodes whose gradients are wanted, besides those of the leaves.
    """

    def __init__(
        self,
        retain: bool,
        record: bool,
        within: Collection[Edge] | None = None,
        watched: Collection[Edge | None] = (),
    ) -> None:
        self.retain, self.record, self.within, self.watched = retain, record, within, watched
        self._inspector = inspector.get()
        self._found: dict[Edge, Tensor] = {}
        # Storages that a user may hold. Ids keep no memory alive; a reused one costs only a copy.
        self._shared: set[int] = set()

    def run(self, roots: Iterable[tuple[Edge, Tensor]], whole: bool = True) -> dict[Edge, Tensor]:
        """Return the gradients that reach leaves and watched nodes from the seeded `roots`.

        Unless this pass is `whole`, it is part of another, which will run the hooks of leaves.
        """
        casting = _context.current().autocast is not None
        _context.enter("grad", self.record)
        try:
            if casting:  # Gradients take their dtypes from the forward pass.
                _context.enter("autocast", None)
            grads: dict[Edge, Tensor] = {}
            for root, seed in roots:
                if self.within is None or root in self.within:
                    grads[root] = grads[root] + seed if root in grads else seed
            self._propagate(grads)
            for leaf, grad in grads.items():
                assert isinstance(leaf, Leaf)
                if not leaf.frozen:
                    hooks = leaf.hooks if whole else None
                    self._found[leaf] = self._hooked(hooks, grad) if hooks else grad
        finally:
            if casting:
                _context.leave("autocast")
            _context.leave("grad")
        return self._found

    def _propagate(self, grads: dict[Edge, Any]) -> None:
        within, retain = self.within, self.retain
        plain = within is None and not self.watched and self._inspector is None
        ready: list[tuple[float, Node]] = [(-x.order, x) for x in grads if isinstance(x, Node)]
        ready.sort()
        slicing = None if self._inspector else ops.views.STEPS["select"]
        sliced: dict[Edge | None, Slices] = {}
        while ready:
            _, node = heapq.heappop(ready)
            kind = type(node.step)
            if kind is slicing and node not in self.watched:
                if (whole := node.edges[0]) not in sliced:
                    sliced[whole] = Slices(not self.record and _context.current().tracer is None)
                    joining = Node(sliced[whole], node.inputs, node.edges)
                    # Leaves have no turn, so theirs come after all others.
                    turn = whole.order + 0.5 if isinstance(whole, Node) else -joining.order
                    heapq.heappush(ready, (-turn, joining))
                    grads[joining] = None
                sliced[whole].add(node, grads.pop(node))
                continue
            if plain and type(node) is Node and kind is not Hooked:
                results = node.step.backward(node, grads.pop(node))
            elif not (results := self._visit(node, grads.pop(node))):
                continue
            if node.saved and not retain:
                node.saved = None
            for position, edge in enumerate(node.edges):
                grad, spec = results[position], node.inputs[position]
                if edge is None or grad is None or (within is not None and edge not in within):
                    continue
                if spec is not None and grad._spec is not spec:
                    grad = _fitted(grad, spec)
                if edge in grads:
                    grad = grads[edge] + grad
                elif isinstance(edge, Node):
                    heapq.heappush(ready, (-edge.order, edge))
                grads[edge] = grad
            results, grad = (), None

    def _visit(self, node: Node, grad: Any) -> Sequence[Tensor | None]:
        """Run a node with all that the common case leaves out. Return nothing if it is not run."""
        if isinstance(node.step, Hooked):
            grad = self._hooked(node.step.hooks, grad)
        if node in self.watched:
            self._found[node] = grad
        if self.within is not None:
            needed = tuple([edge if edge in self.within else None for edge in node.edges])
            if not any(needed):
                return ()
            if needed != node.edges and not self.record:  # A recorded pass builds on all edges.
                node = copy.copy(node)
                node.edges = needed
        results = (self._inspector or node.step.backward)(node, grad)
        if isinstance(node, Joint):
            self._share(*grad.values(), *results)
        return results

    def _hooked(self, hooks: Hooks, grad: Tensor) -> Tensor:
        for hook in list(hooks.values()):
            grad = self.owned(grad)  # The hook may write to it, or keep it.
            if (result := hook(grad)) is not None:
                grad._check_twin("register_hook", result)
                self._share(grad := result)
        return grad

    def _share(self, *tensors: Tensor | None) -> None:
        self._shared.update([id(storage_of(x)) for x in tensors if x is not None])

    def owned(self, grad: Tensor, layout: Spec | None = None) -> Tensor:
        """Return a gradient to hand out: in memory of its own, and perhaps in a given layout.

        With a layout, the pass must be over; without, others may still be waiting to read it.
        """
        storage, spec = storage_of(grad), grad._spec
        if self.record:
            with Scope("grad", True):
                grad = ops.copies.COPY(grad)
        elif (
            layout is None
            or id(storage) in self._shared
            or not (spec.dense and spec.nbytes == storage.nbytes)
            or (spec is not layout and layout.dense and not spec.has_strides(layout.strides))
        ):
            grad = ops.copies.copy_in_order(grad, (layout or spec).order)
        else:
            grad._node = None
        self._shared.add(id(grad._storage or storage_of(grad)))
        return grad


def leading_to(goals: Collection[Edge], nodes: Iterable[Node]) -> set[Edge]:
    """Return `goals`, and those of `nodes`, which come earliest first, that depend on one."""
    within = set(goals)
    for node in nodes:
        if not within.isdisjoint(node.edges):
            within.add(node)
    return within


def seed_for(function: str, output: Tensor, gradient: Tensor | None, record: bool) -> Tensor:
    """Return the gradient of `output` that a pass starts from."""
    if gradient is None:
        if output.size != 1:
            raise AutogradError(
                f"{function}: the result has shape {output.shape}, not one element. Reduce it, or"
                " pass its gradient to backward."
            )
        spec = output._spec
        return ops.creation.FILL(1.0, spec.shape, spec.dtype, spec.device)
    if not isinstance(gradient, Tensor):
        raise TypeError(
            f"{function}: the gradient must be a Tensor, not {type(gradient).__name__}."
        )
    if gradient.shape != output.shape:
        raise ShapeError(
            f"{function}: the gradient has shape {gradient.shape}, not {output.shape}."
        )
    if gradient.device is not output.device:
        raise DeviceError(f"{function}: the gradient is on {gradient.device}, not {output.device}.")
    # A copy, since it may be a `grad` that the pass adds to.
    return _fitted((gradient if record else detach(gradient)).clone(), output._spec)


def _listed(given: Any) -> Sequence[Any]:
    """Return one value or several as a sequence. An array of any library is one."""
    if type(given) is tuple:
        return given
    return (given,) if hasattr(given, "dtype") or not isinstance(given, Iterable) else list(given)


def _tracked(function: str, role: str, given: Tensors) -> list[tuple[Edge, Tensor]]:
    tensors = _listed(given)
    if not tensors:
        raise ValueError(f"{function}: there must be at least one {role}.")
    found = []
    for position, x in enumerate(tensors):
        if (edge := edge_of(ops.arguments.tensor(function, x, f"each {role}"))) is None:
            which = "this tensor" if (role, len(tensors)) == ("result", 1) else f"{role} {position}"
            raise AutogradError(
                f"{function}: {which} does not depend on one with requires_grad=True, or was"
                " computed under no_grad."
            )
        found.append((edge, x))
    return found


def _roots(
    function: str, outputs: Tensors, seeds: Seeds, record: bool
) -> list[tuple[Edge, Tensor]]:
    tracked = _tracked(function, "result", outputs)
    given = [None] * len(tracked) if seeds is None else _listed(seeds)
    if len(given) != len(tracked):
        raise TypeError(
            f"{function}: expected a gradient, as a Tensor, for each of {len(tracked)} results,"
            f" not {len(given)} values."
        )
    return [
        (edge, seed_for(function, output, seed, record))
        for (edge, output), seed in zip(tracked, given, strict=True)
    ]


def _towards(goals: Collection[Edge], roots: Iterable[tuple[Edge, Tensor]]) -> set[Edge]:
    starts = [root for root, _ in roots]
    for goal in goals:
        if isinstance(goal, Node):
            goal.check_goal(starts)
    since = min(goal.order if isinstance(goal, Node) else 0 for goal in goals)
    return leading_to(goals, history(starts, since))


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of `tensors` to the `grad` of each leaf. If the pass fails, none changes.

    Args:
        grad_tensors: The gradient of each of `tensors`; None stands for 1 if it has one element.
        retain_graph: Keep the graph for another pass. The default is `create_graph`.
        create_graph: Record the pass, so that each `grad` can be differentiated in turn.
        inputs: Fill in the `grad` of these tensors alone, be they leaves or not.
    """
    roots = _roots("backward", tensors, grad_tensors, create_graph)
    if inputs is None:
        named, within = {edge_of(x): x for x in retaining()}, None
    else:
        goals = dict(_tracked("backward", "input", inputs))
        named, within = dict(goals.items()), _towards(goals, roots)
    retain = create_graph if retain_graph is None else retain_graph
    walk = Pass(retain, create_graph, within, named)
    grads = walk.run(roots)
    reached = set(grads) if followers.living else None
    with _accumulating.held:
        while grads:
            edge, grad = grads.popitem()
            _accumulate(walk, edge if isinstance(edge, Leaf) else named[edge]._own_leaf(), grad)
    if reached:
        followers.tell(reached)


def accumulate(grads: Iterable[tuple[Leaf, Tensor]]) -> None:
    """Add gradients that nothing else holds to the `grad` of their leaves."""
    walk = Pass(retain=False, record=False)
    with _accumulating.held:
        for leaf, grad in grads:
            _accumulate(walk, leaf, grad)


def _accumulate(walk: Pass, leaf: Leaf, grad: Tensor) -> None:
    if (tracer := _context.current().tracer) is not None:
        leaf = tracer.leaf(leaf, "add")
    if leaf.grad is None:
        # Users and optimizers write to `grad`. That is cheapest in the layout of its leaf.
        leaf.grad = walk.owned(grad, leaf.spec)
    elif walk.record or leaf.grad.requires_grad:  # A graph may have saved the old sum.
        with Scope("grad", walk.record):
            leaf.grad = leaf.grad + grad
    else:
        ops.arithmetic.ADD.into((leaf.grad,), leaf.grad, grad)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    only_inputs: bool = True,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """Return the gradient of `outputs` by each of `inputs`. No `grad` attribute changes.

    Args:
        grad_outputs: The gradient of each output; None stands for 1 if it has one element.
        retain_graph: Keep the graph for another pass. The default is `create_graph`.
        create_graph: Record the pass, so that the results can be differentiated in turn.
        only_inputs: Must be true. Older PyTorch code often says so.
        allow_unused: Give None for an input that the outputs do not depend on, not an error.
        materialize_grads: Give zeros for such an input.
    """
    if not only_inputs:
        raise ValueError("grad: only_inputs must be true; backward() fills in `grad` attributes.")
    roots, wanted = (
        _roots("grad", outputs, grad_outputs, create_graph),
        _tracked("grad", "input", inputs),
    )
    goals = dict(wanted)
    retain = create_graph if retain_graph is None else retain_graph
    walk = Pass(retain, create_graph, _towards(goals, roots), goals)
    grads = walk.run(roots)
    results: list[Tensor | None] = []
    for position, (edge, x) in enumerate(wanted):
        if edge in grads:
            results.append(walk.owned(grads[edge], x._spec))
        elif allow_unused or materialize_grads:
            results.append(ops.creation.zeros_like(x) if materialize_grads else None)
        else:
            raise AutogradError(
                f"grad: the outputs do not depend on input {position}. Pass allow_unused=True to"
                " get None for it."
            )
    return tuple(results)
