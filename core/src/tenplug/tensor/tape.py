"""The autograd graph. A tensor's `_node` is None, a `Leaf`, a `Node` or a `View`.

Nodes point at earlier nodes and at memory, never at tensors, so nothing here forms a cycle and a
graph is freed as soon as its last tensor is.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from tenplug import ops
from tenplug.plugin import Spec

if TYPE_CHECKING:
    from tenplug.tensor.hooks import Hooks
    from tenplug.tensor.tensor import Tensor

clock = itertools.count()
"""Numbers the nodes. A node comes after all that it depends on, so backward counts down."""


class Step(Protocol):
    """The kind of a node: what knows its gradient."""

    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor | None]:
        """Return a gradient for each of the node's edges that is not None.

        It may still have the shape and dtype that the input was broadcast and promoted to.
        """


class Node:
    """One recorded operation.

    Attributes:
        inputs: The spec of each input, which its gradient is reduced and cast to.
        edges: Where each input's gradient goes; None if nobody needs it.
        saved: What the gradient needs, by name; None once a backward pass has released it.
    """

    __slots__ = ("edges", "inputs", "order", "saved", "step")

    def __init__(
        self,
        step: Step,
        inputs: tuple[Spec | None, ...],
        edges: tuple[Edge | None, ...],
        saved: Any = (),
    ) -> None:
        self.step = step
        self.inputs = inputs
        self.edges = edges
        self.saved = saved
        self.order = next(clock)

    def edge(self) -> Node:
        return self

    def check_goal(self, roots: Sequence[Edge]) -> None:
        """Raise if a pass from `roots` would find only a part of this node's gradient."""


class Argument(Node):
    """Where `tp.grad` takes a gradient. Like a leaf, its tensor must not be written to."""

    __slots__ = ()


class Joint(Node):
    """An operation with several results. Each has a node of its own, with one edge to this one.

    Those edges have no spec, and carry a `Bundle` in place of a tensor.
    """

    __slots__ = ()


class Bundle(dict[int, "Tensor"]):
    """The gradients that have reached a `Joint`, by the position of the result."""

    def __add__(self, other: Bundle) -> Bundle:
        for position, grad in other.items():
            self[position] = self[position] + grad if position in self else grad
        return self


class Leaf:
    """Where the gradient of a tensor that no op produced ends up."""

    __slots__ = ("frozen", "grad", "hooks", "spec")

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.frozen = False  # Set when `requires_grad` goes off, for the graphs already recorded.
        self.grad: Tensor | None = None
        self.hooks: Hooks | None = None

    def edge(self) -> Leaf:
        return self


Edge = Node | Leaf


class ViewStep(Step, Protocol):
    """One way to make a view, which can be applied to any tensor of the same shape."""

    def forward(self, x: Tensor) -> Tensor: ...


class View:
    """How a view was made from its base.

    A recorded write gives the base a new node. Its views notice that when they are next used, and
    derive their own nodes from it again. A view taken of a tracked tensor under `no_grad` has no
    base: it has no gradient, and refuses recorded writes, which its base would never learn of.
    """

    __slots__ = ("base", "depth", "node", "parent", "seen", "source", "step", "storage")

    def __init__(self, base: Tensor | None, parent: View | None, step: ViewStep, source: Spec):
        self.base = base
        self.storage = None if base is None else base._storage
        self.parent = parent
        self.depth: int = 1 if parent is None else parent.depth + 1
        self.step = step
        self.source = source
        self.seen: Edge | None = None
        self.node: Edge | None = None

    def edge(self) -> Edge | None:
        if self.base is None or self.base._storage is not self.storage:
            self.base = None  # It has been given other elements, as by `Module.to`.
            return None
        root: Edge | None = self.base._node  # type: ignore[assignment]  # A base is no view.
        if root is None:
            return None
        if root is not self.seen:
            if self.parent is None:
                alone = self.base._spec.shape == self.source.shape
            else:
                alone = self.parent.seen is root
            stale = [self]
            if not alone:
                stale = list(
                    itertools.takewhile(lambda link: link.seen is not root, self.ancestry())
                )
            for link in reversed(stale):
                before = root if link.parent is None else link.parent.node
                link.node = Node(link.step, (link.source,), (before,))
                link.seen = root
        return self.node

    def ancestry(self) -> Iterator[View]:
        """Yield this view and those that it was made from, back to the base."""
        link: View | None = self
        while link is not None:
            base = link.base
            if link.parent is None and base is not None and base._spec.shape != link.source.shape:
                # The base has changed its shape, as by `unsqueeze_`, so the chain starts anew.
                step = ops.views.STEPS["reshape"](link.source.shape)
                link.parent = View(base, None, step, base._spec)
            yield link
            link = link.parent


def edge_of(x: Tensor) -> Edge | None:
    """Return where the gradient of `x` goes, or None if it has none."""
    return None if x._node is None else x._node.edge()


def history(roots: Iterable[Edge | None], since: int) -> list[Node]:
    """Return the nodes behind `roots` whose order is at least `since`, the earliest first."""
    found: set[Node] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node.order >= since and node not in found:
            found.add(node)
            stack.extend(node.edges)
    return sorted(found, key=lambda node: node.order)
