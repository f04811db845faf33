"""`tp.grad` and `tp.value_and_grad`: gradients as functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tenplug import ops
from tenplug.autograd._nests import mapped, tensors_in
from tenplug.ops import Tensor
from tenplug.plugin._errors import DTypeError
from tenplug.tensor.backward import Pass, leading_to, seed_for
from tenplug.tensor.grad_mode import enable_grad, is_grad_enabled
from tenplug.tensor.memory import detach
from tenplug.tensor.rules import integers, several
from tenplug.tensor.tape import Argument, Edge, Node, clock, edge_of, history


class _Identity:
    def backward(self, node: Node, grad: Tensor) -> Sequence[Tensor]:
        return (grad,)


def _variable(position: int, starts: dict[Tensor, Edge], x: object) -> Tensor:
    """Return `x` with a node of its own, so that each level of nesting has its own variable."""
    if not isinstance(x, Tensor) or not x.dtype.floating:
        found = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise DTypeError(f"grad: argument {position} is or holds {found}, not a floating Tensor.")
    variable = detach(x)
    variable._node = starts[variable] = Argument(_Identity(), (x._spec,), (edge_of(x),))
    return variable


def _positions(argnums: Sequence[int], count: int) -> list[int]:
    for position in argnums:
        if not -count <= position < count:
            raise TypeError(f"grad: there is no argument {position} among {count}.")
    positions = [position % count for position in argnums]
    if len(set(positions)) < len(positions):
        raise ValueError(f"grad: argnums {argnums} names one argument twice.")
    return positions


def _value_in(result: Any, has_aux: bool) -> Tensor:
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("grad: with has_aux, the function must return a pair (value, aux).")
    value = result[0] if has_aux else result
    if not isinstance(value, Tensor):
        hint = " For a pair (value, aux), pass has_aux=True." * isinstance(value, tuple)
        raise TypeError(f"grad: the function returned {type(value).__name__}, not a Tensor.{hint}")
    if not value.dtype.floating:
        raise DTypeError(f"grad: the function returned {value.dtype}, which has no gradient.")
    return value


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Return a function that gives the one-element result of `function`, and its gradient.

    No `grad` attribute changes, and the results can be differentiated again.

    Args:
        argnums: The argument to differentiate by, or several for a tuple of gradients. Each is a
            tensor, or lists, tuples, dicts and dataclasses of tensors; its gradient nests alike.
        has_aux: `function` returns a pair (value, aux), which then takes the value's place.
    """
    if not callable(function):
        raise TypeError(f"grad: expected a function, not {type(function).__name__}.")
    numbers = integers("grad", "argnums", argnums)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        since, positions = next(clock), _positions(numbers, len(args))
        starts: dict[Tensor, Edge] = {}
        variables = {p: mapped(functools.partial(_variable, p, starts), args[p]) for p in positions}
        # The function gets containers of its own, since it may empty or refill them.
        given = [
            mapped(lambda x: x, variables[p]) if p in variables else x for p, x in enumerate(args)
        ]
        with enable_grad():
            result = function(*given, **kwargs)
        value = _value_in(result, has_aux)

        ends = [edge_of(x) for x in tensors_in(result)]
        nodes, goals = history(ends, since), set(starts.values())
        within = leading_to(goals, nodes)
        # If other gradients join these, an outer level may want to differentiate the results.
        edges = {*ends, *(edge for node in nodes for edge in node.edges)}
        nested = is_grad_enabled() and bool(edges - within - {None})
        walk, seed = Pass(nested, nested, within, goals), seed_for("grad", value, None, False)
        grads = walk.run([(root, seed)] if (root := edge_of(value)) else [])

        def gradient(x: Tensor) -> Tensor:
            found = grads.get(starts[x])
            return ops.creation.zeros_like(x) if found is None else walk.owned(found, x._spec)

        gradients = mapped(gradient, tuple(variables.values()))
        if not nested:
            result = mapped(lambda x: detach(x) if isinstance(x, Tensor) else x, result)
        return result, gradients if several(argnums) else gradients[0]

    return differentiated


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Return a function that gives the gradient, or (gradient, aux); see `value_and_grad`."""
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        result, gradients = both(*args, **kwargs)
        return (gradients, result[1]) if has_aux else gradients

    return differentiated
