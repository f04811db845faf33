"""What eager code knows of tracing: the calls that a tracer takes over. See `tenplug.compiler`.

While `Context.tracer` is set, ops are recorded instead of run, and their results have no values.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, Protocol

from tenplug.hal._context import current
from tenplug.loader._wording import users_line
from tenplug.plugin import Spec
from tenplug.plugin._errors import CompileError
from tenplug.plugin._spec import Shape

if TYPE_CHECKING:
    from tenplug.tensor.host import Array
    from tenplug.tensor.op import Op
    from tenplug.tensor.plan import Plan
    from tenplug.tensor.routes import Targets
    from tenplug.tensor.tape import Leaf, ViewStep
    from tenplug.tensor.tensor import Tensor


class Traced:
    """The handle of a tensor that has no values, since it was made while tracing."""

    __slots__ = ()


class Tracer(Protocol):
    """Stands in for dispatch, for allocation, and for the `grad` of leaves."""

    def plan(self, op: Op, key: Hashable, args: Sequence[Any], targets: Targets) -> Plan:
        """Return a plan whose route records the call. Calls with equal keys can share one."""

    def view(self, x: Tensor, step: ViewStep, shape: Shape, strides: Shape, shift: int) -> Tensor:
        """Return what `memory.alias` would."""

    def empty(self, spec: Spec) -> Tensor:
        """Return what `memory.empty` would."""

    def upload(self, x: Tensor, array: Array) -> None:
        """Record what `host.write` would do."""

    def call(self, name: str, function: Callable[..., None], tensors: Sequence[Tensor]) -> None:
        """Record what `call_with_values` would do."""

    def tracking(self, base: Tensor) -> None:
        """Take note that autograd is about to give `base` a new history, for a write."""

    def owns(self, x: Tensor) -> bool:
        """Return whether the traced function has made `x`, so that it may become anything."""

    def rebinding(self, x: Tensor) -> None:
        """Take note that `data` is about to be set on a tensor that it does not own."""

    def refused(self, message: str) -> None:
        """Fail in the end, even if the traced function catches the error with this message."""

    def made(self, leaf: Leaf) -> None:
        """Take note of the leaf of a tensor that was made while tracing."""

    def leaf(self, leaf: Leaf, use: Literal["read", "set", "add"]) -> Leaf:
        """Return the leaf whose `grad` to use in the place of this one's."""

    def around(self, scope: Callable[[], AbstractContextManager[Any]]) -> None:
        """Have each replay run inside `scope()`."""

    def forget(self) -> None:
        """Keep later ops from reusing the results of earlier ones, which are meant to be freed."""


def call_with_values(name: str, function: Callable[..., None], tensors: Sequence[Tensor]) -> None:
    """Do `function(*tensors)`, which may read them on the host and overwrite them.

    A trace does not call it, but each replay does: always, and in order with the other such calls.
    Telling autograd of a write, by the storage's version, is the caller's job.
    """
    if (tracer := current().tracer) is None:
        function(*tensors)
    else:
        tracer.call(name, function, tensors)


def refusal(problem: str, fix: str) -> CompileError:
    """Return the error for something that a trace cannot hold, with the line that asked for it."""
    message = f"{problem}, at {users_line()}\n{fix}"
    if (tracer := current().tracer) is not None:
        tracer.refused(message)
    return CompileError(message)
