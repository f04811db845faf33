"""Activation checkpointing (Chen et al., 2016): computing twice what would otherwise be kept.

The function is recorded as usual, and then its nodes give up what they saved. The first of them
that a backward pass reaches runs the function again, and each takes what its twin has saved. The
graph stays the original one, so all that works on a graph works on a checkpointed one.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from tenplug import ops
from tenplug.autograd._nests import tensors_in
from tenplug.hal import _context, _device
from tenplug.ops import Tensor
from tenplug.ops.random import Generator
from tenplug.plugin._errors import AutogradError
from tenplug.tensor.grad_mode import Scope, enable_grad, is_grad_enabled
from tenplug.tensor.gradient import Saved, save
from tenplug.tensor.rules import integer
from tenplug.tensor.tape import Node, clock, edge_of, history

Result = TypeVar("Result")


class _Dropped:
    """Stands in for what a node had saved, and gets it back when it is first asked for."""

    def __init__(self, node: Node, segment: _Segment) -> None:
        self.outline = _outline(node)
        self.segment: _Segment | None = segment
        self.values: Any = None

    def __getitem__(self, name: object) -> Any:
        if self.segment is not None:
            self.segment.recompute()
        return self.values[name]


def _outline(node: Node) -> list[Any]:
    """Return what must be the same in both runs. Versions give away a weight that has changed."""
    if isinstance(node.saved, _Dropped):  # By a checkpoint inside this one.
        return node.saved.outline
    saved = node.saved.items() if node.saved else ()
    return [(name, x.spec.shape, x.spec.dtype, x.version) for name, x in saved if type(x) is Saved]


def _recorded(call: Callable[[], Result]) -> tuple[Result, list[Node]]:
    """Return the result of `call`, and the nodes that it made which hold tensors."""
    since = next(clock)
    result = call()
    return result, list(filter(_outline, history(map(edge_of, tensors_in(result)), since)))


@contextlib.contextmanager
def _replaying(states: Mapping[Generator, Tensor]) -> Iterator[None]:
    """Return a scope in which generators are back at `states`, and after which they go on."""
    later = {generator: generator.get_state() for generator in states}
    try:
        for generator, state in states.items():
            generator._rewind(state)
        yield
    finally:
        for generator, state in later.items():
            generator._rewind(state)


class _Segment:
    """A call, with all that it takes to repeat it."""

    def __init__(self, call: partial[Any], preserve_rng_state: bool) -> None:
        given = [*call.args, *call.keywords.values()]
        tensors = tensors_in(given)
        self.call, self.inputs = call, [save(x) for x in tensors]
        self.device, self.autocast = _device.device(), _context.current().autocast
        self.states: dict[Generator, Tensor] = {}
        if preserve_rng_state:
            devices = dict.fromkeys([self.device, *(x.device for x in tensors)])
            passed = [each for each in given if isinstance(each, Generator)]
            generators = [*map(ops.random.default_generator, devices), *passed]
            self.states = {generator: generator.get_state() for generator in generators}
        self.dropped: list[tuple[weakref.ref[_Dropped], list[Any]]] = []

    def drop(self, node: Node) -> None:
        node.saved = dropped = _Dropped(node, self)
        self.dropped.append((weakref.ref(dropped), dropped.outline))

    def recompute(self) -> None:
        for saved in self.inputs:
            saved.restore("checkpoint", "an argument")
        if (tracer := _context.current().tracer) is not None:
            tracer.forget()
        with (
            _replaying(self.states),
            enable_grad(),
            Scope("device", self.device),
            Scope("autocast", self.autocast),
        ):
            _, twins = _recorded(self.call)
        if [outline for _, outline in self.dropped] != list(map(_outline, twins)):
            raise AutogradError(
                "checkpoint: the function ran other ops the second time, or on a tensor that has"
                " been changed in place since. It must do the same each time that it is called."
            )
        for (reference, _), twin in zip(self.dropped, twins, strict=True):
            if (dropped := reference()) is not None:
                dropped.values, dropped.segment = twin.saved, None


def checkpoint(
    function: Callable[..., Result],
    /,
    *args: Any,
    preserve_rng_state: bool = True,
    use_reentrant: bool | None = None,
    **kwargs: Any,
) -> Result:
    """Return `function(*args, **kwargs)`, which backward runs again instead of keeping its values.

    Gradients are the same as without it, those of the parameters that it uses included. Side
    effects, such as the running statistics of a batch norm, happen twice.

    Args:
        preserve_rng_state: Draw the same random numbers again: from the default generators of the
            current device and the arguments' devices, and from generators among the arguments.
        use_reentrant: PyTorch's choice of method. Both give the results of the one used here.
    """
    call = partial(function, *args, **kwargs)
    if not is_grad_enabled():
        return call()
    segment = _Segment(call, preserve_rng_state)
    result, nodes = _recorded(call)
    for node in nodes:
        segment.drop(node)
    return result


def _through(functions: Sequence[Callable[[Any], Any]], x: Any) -> Any:
    for function in functions:
        x = function(x)
    return x


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Apply `functions` in turn, as `segments` runs, with a `checkpoint` round all but the last."""
    layers = list(functions)
    if not 1 <= integer("checkpoint_sequential", "segments", segments) <= len(layers):
        raise ValueError(
            f"checkpoint_sequential: cannot cut {len(layers)} functions into {segments} segments."
        )
    length = len(layers) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        run = layers[start : start + length]
        input = checkpoint(_through, run, input, preserve_rng_state=preserve_rng_state)
    return _through(layers[last:], input)
