"""`Op`: a schema, a shape rule, a gradient and a decomposition, behind a cache of plans."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tenplug import ops
from tenplug.hal._context import Context, current
from tenplug.hal._device import after_fork_loss
from tenplug.plugin import ARRAY_OPS, NN_OPS, Modes, Spec
from tenplug.plugin._errors import AutogradError
from tenplug.tensor import modes
from tenplug.tensor.gradient import Gradient, GradientFunctions, complex_gradient
from tenplug.tensor.memory import allocate, may_overlap, same_elements, storage_of
from tenplug.tensor.plan import Plan
from tenplug.tensor.routes import Outputs, Targets, as_outputs
from tenplug.tensor.rules import Typing
from tenplug.tensor.tape import Edge, Node, View, clock
from tenplug.tensor.tensor import Tensor

PLANS_PER_OP = 512
"""A ResNet-50 training step needs about 50 for its busiest op; a plan takes about 3 kB."""

ALL_OPS: list[Op] = []

Key = tuple[Any, ...]
"""The spec or the class of each input, then the attributes, then the spec of each target."""

# `object.__new__` wants its arguments in a tuple, and building one is a fifth of its cost.
_new, _TENSOR, _NODE = object.__new__, (Tensor,), (Node,)


class Op:
    """One operation. Call it with its inputs, scalars and attributes, in the schema's order.

    Attributes must be hashable and of one type each, since `1`, `1.0` and `True` are one key.

    Args:
        name: The name of its schema in the contract.
        rule: See `tenplug.tensor.rules`.
        gradient: See `Gradient`. An op without one is differentiated through its decomposition.
        decomposition: The same result from other ops, for backends without a kernel.
        extra: The attributes that the rule takes after the schema's, which kernels do not see.
        identity: The value of each output element when an input is empty.
        row_major: Make the output contiguous, where it would keep the input's order.
        only_moves: The decomposition computes nothing, so half precision need not be widened.
        weights: The inputs that the rule lets stay float32 beside half precision.
    """

    def __init__(
        self,
        name: str,
        rule: Callable[..., Typing],
        gradient: GradientFunctions | None = None,
        decomposition: Callable[..., Any] | None = None,
        *,
        extra: str = "",
        identity: int = 0,
        row_major: bool = False,
        only_moves: bool = False,
        weights: slice = slice(0),
    ) -> None:
        self.name = name
        self.schema = schema = ARRAY_OPS.get(name) or NN_OPS[name]
        if (schema.primitive or schema.host) == (decomposition is not None):
            raise TypeError(f"{name}: all ops but primitives and host ops have decompositions.")
        self.rule = rule
        self.decomposition = decomposition
        self.attrs = (*schema.attrs, *extra.split())
        self.gradient = None if gradient is None else Gradient(schema, self.attrs, gradient)
        self.identity = identity
        self.only_moves = only_moves
        self.weights = weights
        self.keeps_order = schema.elementwise and not row_major
        self.trailing = len(schema.scalars) + len(self.attrs)
        self.plans: dict[Key, Plan] = {}
        self.shelved: dict[Modes, dict[Key, Plan]] = {}  # The plans of other modes.
        self.misses = self.evicted_hits = 0
        self._scalars, self._scatters = len(schema.scalars), name.startswith("scatter")
        # For an elementwise op, a native plan for each combination of dtypes: see `Plan.resized`.
        self._patterns: dict[tuple[Any, ...], Plan] = {}
        # Some of `plans` again, for `binary`: two lookups take half the time of one with a tuple.
        self._pairs: dict[Any, dict[Any, Plan]] = {}
        ALL_OPS.append(self)

    def __call__(self, *args: Any) -> Tensor:
        """Return the first output, recorded for autograd.

        This is `apply` in one pass, for a hit whose route is one launch. Here and in what it calls,
        loops stand for comprehensions, each of which costs a call before Python 3.12.
        """
        context, trailing = current(), self.trailing
        key, operands, tracked = [], [], False
        for x in args[:-trailing] if trailing else args:
            if isinstance(x, Tensor):
                key.append(x._spec)
                operands.append(x._handle)
                tracked = tracked or x._node is not None
            else:
                key.append(x.__class__)
                operands.append(x)
        if trailing:
            first_attr = len(args) - len(self.attrs)
            operands += args[-trailing:first_attr]
            key += args[first_attr:]
        plan = self.plans.get(tuple(key))
        if plan and (launch := plan.launch) and context.plain and context.autocast is None:
            edges = _edges(args, plan) if tracked and context.grad else None
            if edges is None or (self.gradient is not None and not plan.complex):
                plan.hits += 1
                for position, convert in plan.numbers:
                    operands[position] = convert(operands[position])
                out = _new(*_TENSOR)
                out._spec = spec = plan.spec
                out._node = out._storage = None
                try:
                    out._handle = handle = plan.allocate(plan.stream, spec.nbytes)
                except MemoryError:
                    out._handle = handle = allocate(plan.device, plan.stream, spec.nbytes)
                launch(plan.stream, *operands, handle)
                if edges is not None and self.gradient is not None:
                    out._node = self.gradient.record(plan.inputs, edges, args, (out,))
                return out
        return self._apply(tuple(key), args, context)[0]  # type: ignore[no-any-return]

    def apply(self, *args: Any) -> Outputs:
        """Return all outputs. Only the first is differentiable."""
        return self._apply(self._key(args, ()), args, current())

    def _apply(self, key: Key, args: tuple[Any, ...], context: Context) -> Outputs:
        if context.autocast is not None:
            return context.autocast.apply(self, args)  # type: ignore[no-any-return]
        return self._follow(self._find(key, args, (), context), args, context)

    def _follow(self, plan: Plan, args: tuple[Any, ...], context: Context) -> Outputs:
        if not context.grad or (edges := _edges(args, plan)) is None:
            return _execute(plan, args, (), context)
        if plan.complex:
            raise complex_gradient(self.name)
        if self.gradient is None:
            if self.decomposition is None:
                raise AutogradError(f"{self.name}: it has no gradient. Detach its inputs.")
            return as_outputs(self.decomposition(*args))
        outputs = _execute(plan, args, (), context)
        outputs[0]._node = self.gradient.record(plan.inputs, edges, args, outputs)
        return outputs

    def run(self, args: Sequence[Any], targets: Targets = ()) -> Outputs:
        """Run outside autograd. `targets` must overlap no input, except by being it."""
        context = current()
        plan = self._find(self._key(args, targets), args, targets, context)
        return _execute(plan, args, targets, context)

    def into(self, targets: Targets, *args: Any) -> None:
        """Write the outputs to `targets`, outside autograd, as if the inputs were copied first.

        Optimizers call this for every parameter, so like `__call__` it makes one pass.
        """
        context, count = current(), len(args) - self.trailing
        key: list[Any] = []
        operands, written = [], {}
        for target in targets:
            if target is not None:
                storage = target._storage or storage_of(target)
                written[storage] = None if storage in written else target
        for x in args[:count]:
            if not isinstance(x, Tensor):
                key.append(x.__class__)
                operands.append(x)
                continue
            if x._storage in written and (x is not written[x._storage] or self._scatters):
                for target in targets:
                    if target is not None and self._clash(position := len(key), x, target):
                        (x,) = ops.copies.COPY.run((x,))
                        args = (*args[:position], x, *args[position + 1 :])
                        break
            key.append(x._spec)
            operands.append(x._handle)
        operands += args[count : count + self._scalars]
        key += args[count + self._scalars :]
        for target in targets:
            key.append(None if target is None else target._spec)
            operands.append(None if target is None else target._handle)
        plan = self._find(tuple(key), args, targets, context)
        for storage in written:
            storage.version += 1
        if not context.plain or (launch := plan.direct) is None:
            _execute(plan, args, targets, context)
            return
        for position, convert in plan.numbers:
            operands[position] = convert(operands[position])
        launch(plan.stream, *operands)

    def _clash(self, position: int, x: Tensor, target: Tensor) -> bool:
        """Return whether writing `target` could change the input `x` before it is read."""
        if x._storage is not target._storage:
            return False
        # A scatter may write over its first input, but reads the others out of step.
        in_step = position == 0 or not self._scatters
        return not (in_step and (x is target or same_elements(x, target))) and may_overlap(
            x, target
        )

    def _key(self, args: Sequence[Any], targets: Targets) -> Key:
        count = len(args) - self.trailing
        key: list[Any] = []
        for x in args[:count]:
            key.append(x._spec if isinstance(x, Tensor) else x.__class__)
        key += args[count + self._scalars :]
        for target in targets:
            key.append(None if target is None else target._spec)
        return tuple(key)

    def _plan(self, args: Sequence[Any], targets: Targets, context: Context) -> Plan:
        return self._find(self._key(args, targets), args, targets, context)

    def _find(self, key: Key, args: Sequence[Any], targets: Targets, context: Context) -> Plan:
        if context.tracer is not None:
            return context.tracer.plan(self, key, args, targets)
        plan = self.plans.get(key)
        if plan is not None:
            plan.hits += 1
            return plan
        made_under = modes.numeric_modes()
        if self.schema.elementwise and not (targets or self.trailing):
            plan = self._plan_elementwise(key, args, made_under)
        else:
            plan = Plan.checked(self, args, targets)
        self.misses += 1
        if len(self.plans) >= PLANS_PER_OP:
            self.forget(PLANS_PER_OP // 4)
        with modes.lock.held:
            if made_under is modes.numeric_modes():  # Another thread may have changed them.
                self.plans[key] = plan
        return plan

    def _find_pair(self, key: Key, args: Sequence[Any], context: Context) -> Plan:
        plan = self._find(key, args, (), context)
        if plan.hits:  # A shape that comes only once is not worth a dict.
            with modes.lock.held:
                if self.plans.get(key) is plan:
                    self._pairs.setdefault(key[0], {})[key[1]] = plan
        return plan

    def _plan_elementwise(self, key: Key, args: Sequence[Any], numeric: Modes) -> Plan:
        parts = []
        for part in key:
            parts.append((part.dtype, part.device) if type(part) is Spec else part)
        pattern = self._patterns.get(dtypes := tuple(parts))
        plan = pattern and pattern.resized(key, numeric)
        if plan is None:
            plan = Plan.checked(self, args, ())
            if plan.kind == "native":
                self._patterns[dtypes] = plan
        return plan

    def forget(self, count: int | None = None) -> None:
        """Drop the oldest `count` plans, or all."""
        for key in list(self.plans)[:count]:
            if plan := self.plans.pop(key, None):
                self.evicted_hits += plan.hits
        self._pairs.clear()

    def binary(self) -> Callable[[Any, Any], Tensor]:
        """Return `__call__` for an elementwise op of two inputs, unrolled for small tensors.

        A hit costs half of what it does through `__call__`. Autocast must have no rule for the op.
        """
        pairs, gradient = self._pairs, self.gradient
        saves = gradient is not None and gradient.wanted

        def call(a: Any, b: Any) -> Tensor:
            if isinstance(a, Tensor):
                a_key, left, a_node = a._spec, a._handle, a._node
            else:
                a_key, left, a_node = a.__class__, a, None
            if isinstance(b, Tensor):
                b_key, right, b_node = b._spec, b._handle, b._node
            else:
                b_key, right, b_node = b.__class__, b, None
            context = current()
            if not context.plain:
                return self._apply((a_key, b_key), (a, b), context)[0]  # type: ignore[no-any-return]
            try:
                plan: Plan | None = pairs[a_key][b_key]
            except KeyError:
                plan = None  # Planning here would chain its errors to this one.
            if plan is None:
                plan = self._find_pair((a_key, b_key), (a, b), context)
            else:
                plan.hits += 1
            if (launch := plan.launch) is None:
                return self._follow(plan, (a, b), context)[0]  # type: ignore[no-any-return]
            if plan.numbers:
                ((position, convert),) = plan.numbers
                left, right = (left, convert(b)) if position else (convert(a), right)
            spec, stream, allocator = plan.spec, plan.stream, plan.allocate
            try:
                handle = allocator(stream, spec.nbytes)
            except MemoryError:
                handle = allocate(plan.device, stream, spec.nbytes)
            launch(stream, left, right, handle)
            out = _new(*_TENSOR)
            out._handle = handle
            out._spec = spec
            out._node = out._storage = None
            if (a_node is None and b_node is None) or gradient is None or not context.grad:
                return out
            if type(a_node) is View or type(b_node) is View:
                a_node, b_node = a_node and a_node.edge(), b_node and b_node.edge()
                if a_node is None and b_node is None:
                    return out
            edges: Any = a_node, b_node
            if saves:
                out._node = gradient.record(plan.inputs, edges, (a, b), (out,))
                return out
            out._node = node = _new(*_NODE)
            node.step = gradient
            node.inputs = plan.inputs
            node.edges = edges
            node.saved = ()
            node.order = next(clock)
            return out

        return call


def _edges(args: Sequence[Any], plan: Plan) -> tuple[Edge | None, ...] | None:
    """Return where the gradient of each input goes, or None if the call need not be recorded."""
    if not plan.differentiable:
        return None
    edges, tracked = [], False
    for x in args[: len(plan.inputs)]:
        edge = x._node if isinstance(x, Tensor) else None
        if isinstance(edge, View):
            edge = edge.edge()
        edges.append(edge)
        tracked = tracked or edge is not None
    return tuple(edges) if tracked else None


def _execute(plan: Plan, args: Sequence[Any], targets: Targets, context: Context) -> Outputs:
    if plan.numbers:
        args = list(args)
        for position, convert in plan.numbers:
            args[position] = convert(args[position])
    if context.plain:
        return plan.route(args, targets, plan.stream)
    stream = plan.device._stream()
    if context.observer is None:
        return plan.route(args, targets, stream)
    run = partial(plan.route, args, targets, stream)
    outputs: Outputs = context.observer._observe(plan, targets, run)
    return outputs


class CacheInfo(NamedTuple):
    """Calls that found a plan, calls that had to make one, and the plans now kept."""

    hits: int
    misses: int
    size: int
    max_size: int


def dispatch_cache_info() -> CacheInfo:
    """Return the figures of the dispatch cache, over all ops and devices."""
    with modes.lock.held:
        caches = [cache for op in ALL_OPS for cache in (op.plans, *op.shelved.values())]
        plans = [plan for cache in caches for plan in list(cache.values())]
    hits = sum(plan.hits for plan in plans) + sum(op.evicted_hits for op in ALL_OPS)
    return CacheInfo(hits, sum(op.misses for op in ALL_OPS), len(plans), PLANS_PER_OP * len(caches))


def forget_plans() -> None:
    """Empty the dispatch cache."""
    for op in ALL_OPS:
        op.forget()
        op.shelved.clear()
        op._patterns.clear()


def _swap_plans(old: Modes, new: Modes) -> None:
    # The old ones are kept, since a vendor's plan can take a second to make.
    for op in ALL_OPS:
        op._pairs.clear()
        if op.plans:
            op.shelved[old] = op.plans.copy()
            op.plans.clear()
        op.plans.update(op.shelved.pop(new, ()))


after_fork_loss.append(forget_plans)
modes.on_change.append(_swap_plans)
