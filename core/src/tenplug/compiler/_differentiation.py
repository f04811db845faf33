"""Letting autograd outside a compiled function go through it, by a second graph."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from functools import partial
from typing import Any, cast

from tenplug import ops, plugin
from tenplug.compiler._recording import Cell, Recording
from tenplug.compiler._tracer import Tracer
from tenplug.compiler.passes import optimize
from tenplug.compiler.passes.rewriting import Rewriter
from tenplug.hal._context import current
from tenplug.ops import Tensor
from tenplug.plugin import Graph, Modes, Spec, Value
from tenplug.plugin._errors import AutogradError, TenplugError
from tenplug.runtime._executable import Executable
from tenplug.tensor.backward import Pass, leading_to
from tenplug.tensor.function import Port, Result
from tenplug.tensor.gradient import Saved, released, save
from tenplug.tensor.hooks import Hooked, retaining
from tenplug.tensor.memory import dense_spec, empty
from tenplug.tensor.modes import numeric_modes
from tenplug.tensor.tape import Bundle, Edge, Joint, Leaf, Node, edge_of, history

_NAME = "compiled function"


class Refusal:
    """The step of a result whose gradient cannot be had. Only a pass that reaches it fails."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor | None]:
        raise AutogradError(self.reason)


_RELEASED = Refusal(str(released(_NAME)))
_TWICE = Refusal(f"{_NAME}: it has no second derivative from outside. Take both inside it.")
_CUT = Refusal(
    f"{_NAME}: it writes values that have gradients to a tensor from outside, which does not keep"
    " their history. Write to a clone and return that, or call backward inside the function."
)


def _missing(observer: str) -> AutogradError:
    return AutogradError(
        f"{_NAME}: {observer} one result would miss the gradient that another sends through it."
        " Take the gradient inside the function, or compile the parts before and after that result"
        " separately."
    )


class _Feeding(Port):
    """The node of a result that `later` ones were computed from, which the tape does not show."""

    __slots__ = ("later",)
    later: list[weakref.ref[Port]]

    def check_goal(self, roots: Sequence[Edge]) -> None:
        behind = set(history(roots, since=cast(Joint, self.edges[0]).order))
        if any(port() in behind for port in self.later):
            raise _missing("differentiating by")


class _Inner(Pass):
    """A pass that stops at the nodes from before the trace.

    Attributes:
        makers: The node that first gave each gradient.
    """

    def __init__(self, tracer: Tracer, older: Set[Edge]) -> None:
        super().__init__(retain=True, record=False, watched=older)
        self.makers: dict[Value, Node] = {}
        self._inspector = partial(_noted, tracer, self.makers)

    def _visit(self, node: Node, grad: Any) -> Sequence[Tensor | None]:
        if node not in self.watched:
            return super()._visit(node, grad)
        self._found[node] = grad
        return ()


def _noted(tracer: Tracer, makers: dict[Value, Node], node: Node, grad: Tensor) -> Any:
    results = node.step.backward(node, grad)
    for each in results:
        if isinstance(each, Tensor):
            makers.setdefault(tracer.read(each), node)
    return results


class Derivative:
    """The gradient of a trace's results by all that it took from outside.

    Args:
        results: The traced tensors that have a history, by their number among all results.
        since: The first number on the clock that belongs to the trace.
        lasting: The leaves that were made while tracing, and outlive it.

    Attributes:
        cells: What the second graph reads of the first.
        edges: Where each gradient goes: an edge, or the position of an argument.
    """

    def __init__(
        self, tracer: Tracer, results: Mapping[int, Tensor], since: int, lasting: set[Leaf]
    ) -> None:
        self.cells: list[Cell] = []
        self.edges: list[Edge | int] = []
        self._seeds: dict[int, Spec] = {}
        roots = {number: cast(Edge, edge_of(x)) for number, x in results.items()}
        nodes = history(roots.values(), since)
        spent = leading_to([node for node in nodes if node.saved is None], nodes)
        self._refusals = {number: _RELEASED for number in roots if roots[number] in spent}
        roots = {number: root for number, root in roots.items() if root not in spent}
        if roots and tracer.cut:
            self._refusals.update(dict.fromkeys(roots, _CUT))
        elif roots:
            try:
                self._trace(tracer, results, roots, history(roots.values(), since), lasting)
            except (TenplugError, NotImplementedError) as error:
                # Eager code would raise no sooner than in the backward pass.
                self._seeds = {}
                self._refusals.update(dict.fromkeys(roots, Refusal(str(error))))

    def _trace(
        self,
        tracer: Tracer,
        results: Mapping[int, Tensor],
        roots: Mapping[int, Edge],
        nodes: list[Node],
        lasting: set[Leaf],
    ) -> None:
        reached = _reached(roots, nodes)
        older = {edge for edge in reached if isinstance(edge, Node)}.difference(nodes)
        specs = {
            n: dense_spec(x.shape, x.dtype, x.device, x._spec.order) for n, x in results.items()
        }
        self._seeds = {number: specs[number] for number in roots}
        forward, tracer.recording = tracer.recording, (recording := Recording())
        try:
            with tracer.active():
                seeds = list(map(tracer.fresh, self._seeds.values()))
                for seed in seeds:
                    tracer.read(seed)
                walk = _Inner(tracer, older)
                grads = walk.run(zip(roots.values(), seeds, strict=True), whole=False)
        finally:
            tracer.recording = forward
        positions, passing = tracer.gradients.positions, tracer.gradients.local - lasting
        grads = {e: grad for e, grad in grads.items() if e in positions or e not in passing}
        if any(tracer.gradients.has_new_hooks(e) for e in grads if e in positions):
            raise AutogradError(
                f"{_NAME}: it puts a hook on an argument, which a backward pass from outside does"
                " not call. Put it on a clone, or call backward inside the function."
            )
        outputs = [recording.read(tracer.handle(grad)) for grad in grads.values()]
        self.edges = [positions.get(cast(Leaf, edge), edge) for edge in grads]
        self.cells = list(recording.first)[len(seeds) :]
        self._sources = [reached[edge] for edge in grads]
        feeding = {number: reached[root] - {number} for number, root in roots.items()}
        self._feeding = {number: later for number, later in feeding.items() if later}
        self._origins = {value: reached[node] for value, node in walk.makers.items()}
        self._executables: dict[tuple[frozenset[int], Modes], Executable] = {}
        self._specs = tuple([grad._spec for grad in grads.values()])
        self._inputs = [cell.spec for cell in recording.first]
        self._written = [recording.written(cell) for cell in self.cells]
        self._graph, self._device = recording.graph(outputs, ()), seeds[0].device

    def _executable(self, used: frozenset[int]) -> Executable:
        """Return the second graph for the results that have been given a gradient."""
        key = used, numeric_modes()
        if key not in self._executables:
            absent = {value for value, sources in self._origins.items() if sources.isdisjoint(used)}
            graph = optimize(_with_zeros(self._graph, absent))
            self._executables[key] = Executable(graph, self._device, self._inputs)
        return self._executables[key]

    def attach(
        self, results: Sequence[Tensor], passed: Sequence[Tensor], kept: list[Tensor]
    ) -> None:
        """Give the results of one replay their history. `kept` has a tensor for each of `cells`."""
        for number, refusal in self._refusals.items():
            results[number]._node = Node(refusal, (), ())
        if self._seeds:
            edges = tuple([edge_of(passed[e]) if isinstance(e, int) else e for e in self.edges])
            saved: dict[Any, Any] = {
                i: x if self._written[i] else save(x) for i, x in enumerate(kept)
            }
            node = Joint(self, self._specs, edges, saved)
            ports = {
                n: (_Feeding if n in self._feeding else Port)(Result(_NAME, n), (None,), (node,))
                for n in self._seeds
            }
            saved["ports"] = {number: weakref.ref(ports[number]) for number in self._feeding}
            for number, port in ports.items():
                results[number]._node = port
                if isinstance(port, _Feeding):
                    port.later = [weakref.ref(ports[n]) for n in self._feeding[number]]

    name = _NAME

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor | None]:
        arrived = cast(Bundle, grad)
        if node.saved is None:
            raise released(_NAME)
        for number, later in self._feeding.items():
            if not later.isdisjoint(arrived) and _is_observed(node.saved["ports"][number]()):
                raise _missing("a hook or retain_grad on")
        kept = [node.saved[position] for position in range(len(self._written))]
        kept = [x.restore(_NAME, "a value") if type(x) is Saved else x for x in kept]
        seeds = [_seed(arrived.get(number), spec) for number, spec in self._seeds.items()]
        grads = self._executable(frozenset(arrived))([*seeds, *kept])
        if current().grad:
            edges = (*node.edges, *map(edge_of, arrived.values()))
            for each in grads:
                each._node = Node(_TWICE, (None,) * len(edges), edges)
        pairs = zip(grads, self._sources, strict=True)
        return [None if sources.isdisjoint(arrived) else each for each, sources in pairs]


def _reached(roots: Mapping[int, Edge], nodes: list[Node]) -> dict[Edge, set[int]]:
    """Return, for each edge, the results whose gradients reach it."""
    reached: defaultdict[Edge, set[int]] = defaultdict(set)
    for number, root in roots.items():
        reached[root].add(number)
    for node in reversed(nodes):
        for edge in filter(None, node.edges):
            reached[edge] |= reached[node]
    return reached


def _is_observed(node: Node | None) -> bool:
    if node is None:
        return False
    hooked = isinstance(node.step, Hooked) and bool(node.step.hooks)
    return hooked or any(x._node is node for x in retaining())


def _with_zeros(graph: Graph, absent: Set[Value]) -> Graph:
    """Skip the gradients that eager code would not compute: from zeros, they could be NaN."""
    rewriter = Rewriter(graph)
    for node in rewriter:
        rewriter.keep(node)
        for value in absent & set(node.results):
            zeros = Value(value.shape, value.dtype)
            attrs = {"shape": value.shape, "dtype": value.dtype}
            rewriter.keep(plugin.Node("fill", (), (zeros,), (0.0,), attrs))
            rewriter.replace(value, zeros)
    return rewriter.finish()


def _seed(grad: Tensor | None, spec: Spec) -> Tensor:
    if grad is not None and grad._spec is spec:
        return grad
    out = empty(spec, cast(Any, spec.device)._stream())
    ops.copies.overwrite(out, 0.0 if grad is None else grad)
    return out
