"""Recording the ops of a call instead of running them. Autograd runs as usual, on top of that."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, cast

import numpy as np

from tenplug.compiler._arguments import traced_spec
from tenplug.compiler._gradients import Gradients
from tenplug.compiler._recording import Cell, Recording, TracedHandle
from tenplug.compiler.passes.repeats import FORGET
from tenplug.hal import _device
from tenplug.hal._context import current
from tenplug.hal._device import Device
from tenplug.ops import Tensor
from tenplug.ops.views import STEPS
from tenplug.plugin import DType, NativeStream, Node, Span, Spec, Value
from tenplug.plugin._dtypes import uint8
from tenplug.plugin._errors import CompileError
from tenplug.plugin._spec import Shape
from tenplug.runtime._nodes import CALL
from tenplug.runtime._shadow import on, recording, shadow_of, stand_in
from tenplug.tensor import host
from tenplug.tensor.grad_mode import Scope
from tenplug.tensor.memory import (
    Storage,
    adopt,
    alias,
    detach,
    same_elements,
    storage_of,
    tensor_over,
)
from tenplug.tensor.numbers import Symbolic
from tenplug.tensor.op import Op
from tenplug.tensor.plan import Plan
from tenplug.tensor.routes import Outputs, Route, Targets
from tenplug.tensor.rules import Typing
from tenplug.tensor.tape import Leaf, ViewStep, edge_of
from tenplug.tensor.tracing import Traced, refusal
from tenplug.tensor.writes import assign

_VIEW_NAMES = {step: name for name, step in STEPS.items()}

Scoping = Callable[[], AbstractContextManager[Any]]


class Tracer:
    """Takes over what `tenplug.tensor.tracing` lists.

    Args:
        following: The scope for all code that is traced; see `Watch`.

    Attributes:
        passed: This call's tensors that another call may have others for: arguments and `grad`s.
        ties: For each of those that is the same elements as an earlier one, or as a tensor that the
            function found by itself, the position of that one, or that tensor.
        scopes: What a replay must run inside.
        cut: Whether an outside tensor was written a value with a history, which it will not keep.
    """

    def __init__(self, following: Scoping = contextlib.nullcontext) -> None:
        self.recording = Recording()
        self.gradients = Gradients()
        self.device: Device | None = None
        self.passed: list[Tensor] = []
        self.ties: dict[int, int | Tensor] = {}
        self.scopes: dict[Scoping, None] = {}
        self.cut = False
        self._following = following
        self._token = object()  # Cells hold this, since a cycle would keep the arguments alive.
        self._refusal: str | None = None
        self._given: set[Tensor] = set()
        self._rebound: dict[int, tuple[weakref.ref[Tensor], Tensor]] = {}
        self._outside: dict[Hashable, TracedHandle] = {}
        self._placeholders: dict[Cell, Tensor] = {}
        self._histories: dict[Tensor, Any] = {}
        self._plans: dict[tuple[Op, Hashable], Plan] = {}
        self._turn: Tensor | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Return the scope in which ops are recorded."""
        self._refusal = None
        try:
            with Scope("observer", None), Scope("tracer", self), self._following():
                yield
                self._write_back()
            if self._refusal is not None:
                raise CompileError(self._refusal)
        finally:
            self._unbind()
            while self._histories:
                x, history = self._histories.popitem()
                x._node = history

    def refused(self, message: str) -> None:
        self._refusal = self._refusal or message

    # Tensors

    def fresh(self, spec: Spec) -> Tensor:
        """Return a traced tensor over a new cell, which is an input until it is defined."""
        return _over(TracedHandle(Cell(self._token, spec)))

    def placeholder(self, x: Tensor) -> Tensor:
        """Return a traced tensor for `x`, and for whatever later calls have in its place."""
        position, key = len(self.passed), _elements(x)
        self.passed.append(x)
        if (known := self._outside.get(key)) is not None:
            cell = known.cell
            self.ties[position] = detach(x) if cell.position is None else cell.position
        else:
            cell = Cell(self._token, traced_spec(x._spec), x, position)
            handle = self._outside[key] = TracedHandle(cell)
            self._placeholders[cell] = _over(handle)
        out = object.__new__(type(x))  # Such as `Parameter`.
        adopt(out, self._placeholders.get(cell, x))
        getattr(out, "__dict__", {}).update(getattr(x, "__dict__", {}))
        out._node = None
        self._given.add(out)
        return out

    def handle(self, x: Tensor) -> TracedHandle:
        """Return the handle of any tensor. One from outside becomes an input when it is read."""
        if isinstance(handle := x._handle, TracedHandle):
            if handle.cell.owner is not self._token:
                raise refusal(
                    "compile: a tensor that an earlier trace left behind has no values",
                    "Return it from the function that made it, instead of storing it.",
                )
            return handle
        key = _elements(x)
        if key not in self._outside:
            self._outside[key] = TracedHandle(Cell(self._token, x._spec, x))
        elif (position := self._outside[key].cell.position) is not None:
            self.ties[position] = detach(x)
        return self._outside[key]

    def uses(self, x: Tensor) -> bool:
        """Return whether the elements or the `grad` of a tensor from outside have been touched."""
        return _elements(x) in self._outside or getattr(x, "_leaf", None) in self.gradients.slots

    def owns(self, x: Tensor) -> bool:
        return isinstance(x._handle, Traced) and x not in self._given and not self._is_rebound(x)

    def _is_rebound(self, x: Tensor) -> bool:
        return id(x) in self._rebound and self._rebound[id(x)][0]() is x

    def rebinding(self, x: Tensor) -> None:
        if not self._is_rebound(x):
            self._rebound[id(x)] = weakref.ref(x), detach(x)

    def _unbind(self) -> list[tuple[Tensor, Tensor]]:
        """Give rebound tensors their own memory again. Return it, with what they had come to be."""
        pairs = []
        while self._rebound:
            reference, own = self._rebound.popitem()[1]
            if (x := reference()) is not None:  # Otherwise it was a local alias.
                pairs.append((own, detach(x)))
                adopt(x, own)
        return pairs

    def _write_back(self) -> None:
        pairs = [(own, x.clone()) for own, x in self._unbind() if not same_elements(own, x)]
        for own, x in pairs:
            assign("data", own, x)

    def read(self, x: Tensor) -> Value:
        """Return the value that `x` has now."""
        return self.recording.read(self.handle(x))

    def _write(self, x: Tensor, value: Value) -> None:
        handle = self.handle(x)
        self.recording.write(handle, value)
        cell = handle.cell
        if cell.position in self.ties and cell.tensor is not None:  # It goes by two names.
            storage_of(cell.tensor).version += 1
            storage_of(self._placeholders[cell]).version += 1

    def _defined(self, spec: Spec, value: Value) -> Tensor:
        out = self.fresh(spec)
        self.recording.define(out._handle.cell, value)
        return out

    # Ops

    def plan(self, op: Op, key: Hashable, args: Sequence[Any], targets: Targets) -> Plan:
        if (op, key) not in self._plans:
            plan = _RecordingPlan.checked(op, args, targets)
            self.device = self.device or plan.device
            if plan.device is not self.device:
                raise refusal(
                    f"compile: {op.name} runs on {plan.device}, and earlier ops on {self.device}",
                    "A graph runs on one device. Compile a function for each.",
                )
            self._plans[op, key] = plan
        return self._plans[op, key]

    def layouts(self, plan: Plan, args: Sequence[Any]) -> list[Spec | None]:
        """Return the specs that an eager call's results would have.

        They decide whether a reshape is a view, and so which tensors a write reaches.
        """
        shadow = shadow_of(plan.device)
        given = [stand_in(x._spec) if isinstance(x, Tensor) else x for x in args]
        with recording():
            results = plan.op.run([shadow if x is plan.device else x for x in given])
        return [None if x is None else on(plan.device, x._spec) for x in results]

    def record(
        self, op: Op, specs: Sequence[Spec | None], args: Sequence[Any], targets: Targets
    ) -> Outputs:
        """Add a node, and return its results, which have `specs` unless there are `targets`."""
        count, scalars = len(args) - op.trailing, len(args) - len(op.attrs)
        inputs = tuple([self.read(x) if isinstance(x, Tensor) else x for x in args[:count]])
        attrs = dict(zip(op.attrs, args[scalars:], strict=True))
        attrs.pop("device", None)
        values = tuple([None if s is None else Value(s.shape, s.dtype) for s in specs])
        self.recording.nodes.append(
            Node(op.name, inputs, values, tuple(args[count:scalars]), attrs)
        )
        if not targets:
            return [s and v and self._defined(s, v) for s, v in zip(specs, values, strict=True)]
        for target, value in zip(targets, values, strict=False):
            if target is not None and value is not None:
                self._write(target, self._cast(value, target.dtype))
        return list(targets)

    def _cast(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        out = Value(value.shape, dtype)
        self.recording.nodes.append(Node("cast", (value,), (out,), attrs={"dtype": dtype}))
        return out

    def view(self, x: Tensor, step: ViewStep, shape: Shape, strides: Shape, shift: int) -> Tensor:
        attrs = cast(Any, step)._asdict()
        if "picks" in attrs:
            picks = attrs["picks"]
            attrs["picks"] = tuple([_span(pick) if type(pick) is range else pick for pick in picks])
        handle = self.handle(x).view(_VIEW_NAMES[type(step)], attrs, shape, shift)
        return alias(x, shape, strides, shift, handle)

    def empty(self, spec: Spec) -> Tensor:
        value, attrs = Value(spec.shape, spec.dtype), {"shape": spec.shape, "dtype": spec.dtype}
        self.recording.nodes.append(Node("empty", (), (value,), attrs=attrs))
        return self._defined(spec, value)

    def upload(self, x: Tensor, array: host.Array) -> None:
        with Scope("tracer", None):
            constant = host.upload(array, x.dtype, x.device)
        self._write(x, self.read(constant))

    def call(self, name: str, function: Callable[..., None], tensors: Sequence[Tensor]) -> None:
        # Each call overwrites one byte from outside, so no pass drops, merges or reorders them.
        if self._turn is None:
            device = tensors[0].device if tensors else self.device or _device.device()
            with Scope("tracer", None):
                self._turn = host.upload(np.zeros((), np.uint8), uint8, device)
        written = self._turn, *tensors
        inputs = tuple(map(self.read, written))
        outputs = tuple([Value(x.shape, x.dtype) for x in written])
        attrs = {"name": name, "function": function}
        self.recording.nodes.append(Node(CALL, inputs, outputs, attrs=attrs))
        for x, value in zip(written, outputs, strict=True):
            self._write(x, value)

    def forget(self) -> None:
        self.recording.nodes.append(FORGET)

    def around(self, scope: Scoping) -> None:
        self.scopes[scope] = None

    # Autograd

    def tracking(self, base: Tensor) -> None:
        if self.handle(base).cell.tensor is None or base in self._histories:
            return
        if edge_of(base) is not None:
            raise refusal(
                "compile: a tensor with a history from outside the function is changed in place",
                "Change a clone of it.",
            )
        self._histories[base], self.cut = base._node, True

    def made(self, leaf: Leaf) -> None:
        self.gradients.local.add(leaf)

    def leaf(self, leaf: Leaf, use: Literal["read", "set", "add"]) -> Leaf:
        return self.gradients.stand_in(leaf, use, self.placeholder)


class _RecordingPlan(Plan):
    """Checks and casts as an eager plan does, but records where that would choose a kernel."""

    __slots__ = ()

    def __init__(self, op: Op, args: Sequence[Any], targets: Targets) -> None:
        super().__init__(op, args, targets)
        self.numbers = [each for each in self.numbers if not isinstance(args[each[0]], Symbolic)]

    def _on_device(
        self,
        typing: Typing,
        attrs: Sequence[Any],
        targets: Targets,
        wide: Sequence[DType | None] | None,
    ) -> tuple[str, Route]:
        specs = self.outputs if targets else None

        def route(args: Sequence[Any], targets: Targets, stream: NativeStream) -> Outputs:
            nonlocal specs
            tracer = cast(Tracer, current().tracer)
            specs = specs or tracer.layouts(self, args)
            return tracer.record(self.op, specs, args, targets)

        return "traced", route


def _over(handle: TracedHandle) -> Tensor:
    spec = handle.cell.spec
    return tensor_over(handle, spec, Storage(handle, spec.nbytes), 0)


def _elements(x: Tensor) -> Hashable:
    return storage_of(x), x._offset, x._spec


def _span(pick: range) -> Span:
    return Span(pick.start, len(pick), pick.step if len(pick) > 1 else 1)
