"""One traced call, and replaying it: its graph, and all that Python must do around the graph."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tenplug.autograd._nests import mapped
from tenplug.compiler._differentiation import Derivative
from tenplug.compiler._effects import Store
from tenplug.compiler._gradients import Slot
from tenplug.compiler._recording import Cell
from tenplug.compiler._tracer import Tracer
from tenplug.compiler.passes import optimize
from tenplug.hal import _device
from tenplug.ops import Tensor
from tenplug.plugin import Spec
from tenplug.plugin._errors import CompileError
from tenplug.runtime._executable import Executable
from tenplug.runtime._overlap import by_storage, collision
from tenplug.runtime._text import graph_text
from tenplug.tensor.backward import accumulate, backward
from tenplug.tensor.grad_mode import Scope
from tenplug.tensor.hooks import Hooked, retaining
from tenplug.tensor.memory import adopt, alias, same_elements, storage_of
from tenplug.tensor.tape import Leaf, Node, View, ViewStep, edge_of
from tenplug.tensor.tracing import Traced


class _Source(NamedTuple):
    """Where a replay finds a tensor.

    Attributes:
        among: 0 for the tensors passed, 1 for those that the function found, 2 for the outputs.
        view: The spec and the shift of the view to take, or None for that very tensor.
    """

    among: int
    position: int
    view: tuple[Spec, int] | None = None


class _Returned:
    """Stands for a tensor in the function's result."""

    def __init__(self, number: int) -> None:
        self.number = number


class _Gradient(NamedTuple):
    """What a replay does with one `grad`. See `Slot`."""

    owner: Leaf | int
    read: bool
    spec: Spec | None
    action: str  # "keep", "set" or "add".
    number: int | None


class Trace:
    """Made from a tracer that has recorded a call. It keeps nothing of that call's arguments.

    Args:
        placeholders: What the function was given for its tensor arguments.
        escaped: Traced tensors that it stored.
        since: The first number on autograd's clock that belongs to the call.
    """

    def __init__(
        self,
        tracer: Tracer,
        placeholders: Sequence[Tensor],
        result: Any,
        escaped: Sequence[Tensor],
        since: int,
    ) -> None:
        self._numbers: dict[Tensor, int] = {}
        self._result = mapped(
            lambda x: _Returned(self._number(x)) if isinstance(x, Tensor) else x, result
        )
        self._escaped = list(map(self._number, escaped))
        self._stores: list[tuple[Callable[[Sequence[Tensor]], None], list[int]]] = []
        self._views = {} if tracer.cut else self._shared_views(placeholders)
        visible = list(self._numbers)
        self._note_gradients(tracer, placeholders, visible)

        own = {n: x for n, x in enumerate(visible) if _is_new(x, placeholders) and not x.is_leaf}
        own = {number: x for number, x in own.items() if number not in self._views}
        lasting = {x._leaf for x in escaped if x.requires_grad and x.is_leaf}
        self._derivative = Derivative(tracer, own, since, lasting) if own else None

        self._found: list[Tensor] = []
        outputs: dict[Cell, int] = {}
        self._sources = [self._source(tracer, x, placeholders, outputs) for x in self._numbers]
        cells = self._derivative.cells if self._derivative else []
        self._kept = [self._whole(cell, outputs) for cell in cells]
        self._build(tracer, list(outputs))
        self._ties, self._scopes = dict(tracer.ties), list(tracer.scopes)
        if self._derivative:
            self._derivative.cells = []
        del self._numbers

    def _number(self, x: Tensor) -> int:
        return self._numbers.setdefault(x, len(self._numbers))

    def _shared_views(
        self, placeholders: Sequence[Tensor]
    ) -> dict[int, tuple[int, list[ViewStep]]]:
        """Return the base and the steps of each result that is a view of what the caller also has.

        A replay takes those views anew, so that autograd follows a write from one to the other.
        """
        views = {}
        for x in self._numbers:
            if _is_new(x, placeholders) and type(x._node) is View and x._node.base is not None:
                links = list(x._node.ancestry())[::-1]
                nodes = [link.node for link in links if isinstance(link.node, Node)]
                if not any(isinstance(node.step, Hooked) for node in nodes):
                    views[x] = x._node.base, [link.step for link in links]
        counts = Counter(base for base, _ in views.values())
        return {
            self._number(x): (self._number(base), steps)
            for x, (base, steps) in views.items()
            if counts[base] > 1 or base in self._numbers or not _is_new(base, placeholders)
        }

    def repeat(self, stores: Sequence[Store], escaped: Sequence[Tensor]) -> None:
        """Have every replay store its results where the function stored the `escaped` tensors."""
        numbers = dict(zip(escaped, self._escaped, strict=True))
        self._stores = [(assign, [numbers[x] for x in tensors]) for assign, tensors in stores]

    def _note_gradients(
        self, tracer: Tracer, placeholders: Sequence[Tensor], visible: Sequence[Tensor]
    ) -> None:
        gradients = tracer.gradients
        slots = gradients.slots.values()
        self._learning = bool(slots)
        self._set, self._gradients = [], []  # Those of a usual training step need no checks.
        for each in map(self._gradient, slots):
            if isinstance(each.owner, Leaf) and each.action == "set" and not each.read:
                self._set.append((each.owner, each.number))
            else:
                self._gradients.append(each)
        self._named = {slot.leaf for slot in slots if slot.argument is None}
        self._pinned = [(s.argument, s.leaf) for s in slots if s.argument is not None and s.named]
        self._ports = [
            (i, self._number(p.grad)) for i, p in gradients.ports.items() if p.grad is not None
        ]
        self._flags = [
            (position, x.requires_grad)
            for position, x in enumerate(placeholders)
            if x.is_leaf and x.requires_grad != tracer.passed[position].requires_grad
        ]
        # New tensors with a `grad`, such as an input that the function takes the gradient by.
        retained = set(retaining())
        self._graded = [
            (
                number,
                x.is_leaf,
                None if (grad := x._own_leaf().grad) is None else self._number(grad),
            )
            for number, x in enumerate(visible)
            if _is_new(x, placeholders) and x.requires_grad and (x.is_leaf or x in retained)
        ]

    def _gradient(self, slot: Slot) -> _Gradient:
        grad = slot.stand_in.grad
        action = "add" if not slot.known else "keep" if slot.read and grad is slot.found else "set"
        number = None if grad is None or action == "keep" else self._number(grad)
        owner = slot.leaf if slot.argument is None else slot.argument
        return _Gradient(owner, slot.read, slot.spec, action, number)

    def _whole(self, cell: Cell, outputs: dict[Cell, int]) -> _Source:
        if cell.position is not None:
            return _Source(0, cell.position)
        if cell.tensor is None:
            return _Source(2, outputs.setdefault(cell, len(outputs)))
        self._found.append(cell.tensor)
        return _Source(1, len(self._found) - 1)

    def _source(
        self, tracer: Tracer, x: Tensor, placeholders: Sequence[Tensor], outputs: dict[Cell, int]
    ) -> _Source:
        for position, placeholder in enumerate(placeholders):
            if x is placeholder:
                return _Source(0, position)
        if not isinstance(x._handle, Traced):
            tracer.handle(x)  # It may be tied to an argument.
            self._found.append(x)
            return _Source(1, len(self._found) - 1)
        handle = tracer.handle(x)
        plain = handle.parent is None and handle.cell.tensor is None and handle.cell not in outputs
        source = self._whole(handle.cell, outputs)
        return source if plain else source._replace(view=(x._spec, handle.shift))

    def _build(self, tracer: Tracer, outputs: Sequence[Cell]) -> None:
        recording = tracer.recording
        values = list(map(recording.value_of, outputs))
        uses = {
            c: (c.tensor, recording.written(c)) for c in recording.first if c.tensor is not None
        }
        for group in by_storage(uses.values()).values():
            if (x := collision(group)) is not None:
                raise CompileError(
                    f"compile: the function writes to memory that two tensors from outside share,"
                    f" one of them of shape {x.shape}. Take the views inside it, or clone one."
                )
        found = {cell: x for cell, (x, _) in uses.items() if cell.position is None}
        learning = self._learning or self._derivative is not None
        constants = [cell for cell, x in found.items() if not (learning and x.requires_grad)]
        self._traced = recording.graph(values, constants)
        self._optimized = optimize(self._traced)
        self._passed = [cell.position for cell in uses if cell.position is not None]
        self._writes = [uses[cell][1] for cell in uses if cell.position is not None]
        self._shared = by_storage(uses[cell] for cell in found)
        specs = [cell.spec for cell in (*uses, *outputs)]
        device = tracer.device or (specs[0].device if specs else _device.device())
        if other := next((spec.device for spec in specs if spec.device is not device), None):
            raise CompileError(f"compile: a graph runs on one device, not on {device} and {other}.")
        inputs = [found.get(cell, cell.spec) for cell in uses]
        layouts = [cell.spec for cell in outputs]
        self._executable = Executable(self._optimized, device, inputs, layouts)  # type: ignore[arg-type]

    def accept(self, arguments: list[Tensor]) -> list[Tensor] | str:
        """Return the tensors to replay on, or else why this trace does not fit them."""
        passed = arguments
        for owner, read, spec, _, _ in self._gradients:
            if isinstance(owner, int):
                owner = arguments[owner]._own_leaf()
                if owner in self._named:
                    return "an argument is a tensor whose grad the function also uses by name"
            if read:
                if (grad := owner.grad) is not None:
                    passed = [*passed] if passed is arguments else passed
                    passed.append(grad)
                if spec is not (None if grad is None else grad._spec):
                    return "a grad that it reads is None in some calls, or has another layout"
        for position, leaf in self._pinned:
            if arguments[position]._own_leaf() is not leaf:
                return "an argument is no longer the tensor whose grad the function uses by name"
        for position, other in self._ties.items():
            twin = passed[other] if isinstance(other, int) else other
            if not same_elements(passed[position], twin):
                return "tensors that shared their memory no longer do"
        if self._traced.updates and self._collides(passed):
            return "tensors that it writes to now share their memory"
        return passed

    def _collides(self, passed: list[Tensor]) -> bool:
        storages = set(map(storage_of, passed))
        if len(storages) == len(passed) and self._shared.keys().isdisjoint(storages):
            return False
        groups = by_storage(zip(map(passed.__getitem__, self._passed), self._writes, strict=True))
        uses = (group + self._shared.get(storage, []) for storage, group in groups.items())
        return any(collision(group) is not None for group in uses)

    def replay(self, passed: list[Tensor], escaped: Sequence[Tensor] = ()) -> Any:
        """Do what the function would on the tensors that `accept` gave, and return its result.

        The first replay is given the `escaped` tensors, which get their values.
        """
        inputs = [passed[position] for position in self._passed]
        for leaf, _ in self._set:  # As `zero_grad` does, so that the new ones can have the memory.
            leaf.grad = None
        if self._scopes:
            with contextlib.ExitStack() as stack:
                for scope in self._scopes:
                    stack.enter_context(scope())
                outputs = self._executable(inputs)
        else:
            outputs = self._executable(inputs)
        pools = passed, self._found, outputs
        results = _find(self._sources, pools)
        for position, flag in self._flags:
            passed[position].requires_grad = flag
        if self._derivative:
            self._derivative.attach(results, passed, _find(self._kept, pools))
        for number, (base, steps) in self._views.items():
            with Scope("grad", True):
                results[number] = functools.reduce(_viewed, steps, results[base])
        self._hand_over(passed, results, escaped)
        if type(self._result) is _Returned:
            return results[0]
        return mapped(lambda x: results[x.number] if type(x) is _Returned else x, self._result)

    def _hand_over(
        self, passed: list[Tensor], results: list[Tensor], escaped: Sequence[Tensor]
    ) -> None:
        """Put results where the function left them: in `grad`s, and wherever it stored tensors."""
        for x, number in zip(escaped, self._escaped, strict=True) if escaped else ():
            adopt(x, results[number])
            argument = self._sources[number] == _Source(0, self._sources[number].position)
            if argument or not isinstance(x._node, Leaf):
                x._node = edge_of(results[number])
            if not argument:
                results[number] = x
        for assign, numbers in self._stores:
            assign([results[number] for number in numbers])
        for number, is_leaf, grad in self._graded:
            x = results[number]
            x.requires_grad_() if is_leaf else x.retain_grad()
            x._own_leaf().grad = None if grad is None else results[grad]
        for leaf, grad in self._set:
            leaf.grad = None if grad is None else results[grad]
        added = []
        for owner, _, _, action, grad in self._gradients:
            leaf_ = passed[owner]._leaf if isinstance(owner, int) else owner
            if action == "set":
                leaf_.grad = None if grad is None else results[grad]
            elif grad is not None:
                added.append((leaf_, results[grad]))
        if added:
            accumulate(added)
        if self._ports:
            backward([passed[i] for i, _ in self._ports], [results[n] for _, n in self._ports])

    def explain(self) -> str:
        return "\n".join(
            [
                f"As traced: {len(self._traced.nodes)} nodes",
                graph_text(self._traced),
                f"After the passes: {len(self._optimized.nodes)} nodes",
                graph_text(self._optimized),
                self._executable.describe(),
            ]
        )


def _is_new(x: Tensor, placeholders: Sequence[Tensor]) -> bool:
    return isinstance(x._handle, Traced) and not any(x is each for each in placeholders)


def _viewed(x: Tensor, step: ViewStep) -> Tensor:
    return step.forward(x)


def _find(sources: Sequence[_Source], pools: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    found = []
    for among, position, view in sources:
        x = pools[among][position]
        found.append(x if view is None else alias(x, view[0].shape, view[0].strides, view[1]))
    return found
