"""Checking gradients against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tenplug import ops
from tenplug.autograd._nests import tensors_in
from tenplug.ops import Tensor, arguments
from tenplug.plugin._dtypes import float64
from tenplug.plugin._errors import AutogradError
from tenplug.tensor.backward import grad
from tenplug.tensor.grad_mode import enable_grad
from tenplug.tensor.host import Array


class GradcheckError(AutogradError):
    """A gradient differs from its finite difference."""


def _arguments(op: str, inputs: Any) -> tuple[tuple[Any, ...], dict[int, Tensor]]:
    """Return the arguments, and by position those that require a gradient."""
    args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    tracked = {p: x for p, x in enumerate(args) if isinstance(x, Tensor) and x.requires_grad}
    if not tracked:
        raise ValueError(f"{op}: none of the inputs is a tensor that requires a gradient.")
    return args, tracked


def _floats(result: Any) -> list[Tensor]:
    return [x for x in tensors_in(result) if x.dtype.floating]


def _flat(tensors: Sequence[Tensor]) -> Array:
    return np.concatenate([x.detach().to(float64).numpy().ravel() for x in tensors])


def _by_autograd(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Array:
    """Return the Jacobian: a row for each element of `outputs`, a column for each of `inputs`."""
    rows = []
    for out in outputs:
        for index in np.ndindex(out.shape):
            grads = [ops.creation.zeros_like(x) for x in inputs]
            if out.requires_grad:
                seed = ops.creation.zeros_like(out)
                seed[index] = 1
                grads = list(grad(out, inputs, seed, retain_graph=True, materialize_grads=True))
            rows.append(_flat(grads))
    return np.reshape(rows, (len(rows), sum(x.size for x in inputs)))


def _column(call: Callable[[], Any], element: Tensor, eps: float) -> Array:
    """Return a central difference. The element itself moves, so the function may close over it."""
    original, sides = element.clone(), []
    try:
        for shift in (eps, -eps):
            element.copy_(original + shift)
            sides.append(_flat(_floats(call())))
    finally:
        element.copy_(original)
    with np.errstate(invalid="ignore"):
        return np.asarray((sides[0] - sides[1]) / (2 * eps))


def _elements(tensors: dict[int, Tensor]) -> list[tuple[int, tuple[int, ...]]]:
    return [(position, index) for position, x in tensors.items() for index in np.ndindex(x.shape)]


@enable_grad
def _check(
    op: str, func: Callable[..., Any], inputs: Any, eps: float, atol: float, rtol: float, loud: bool
) -> bool:
    if not arguments.number(op, "eps", eps, 0):
        raise ValueError(f"{op}: eps must be positive.")
    args, tracked = _arguments(op, inputs)
    for position, x in tracked.items():
        if x._spec.repeats:
            raise ValueError(f"{op}: the elements of input {position} share memory; clone it.")
        if x.dtype is not float64:
            message = f"{op}: input {position} is {x.dtype}; finite differences need float64."
            warnings.warn(message, stacklevel=4)
    if not (outputs := _floats(func(*args))):
        raise ValueError(f"{op}: the function returned no floating tensor.")
    found, columns = _by_autograd(outputs, list(tracked.values())), _elements(tracked)
    expected = np.empty_like(found)
    for column, (position, index) in enumerate(columns):
        expected[:, column] = _column(lambda: func(*args), tracked[position].detach()[index], eps)
    wrong = np.argwhere(~np.isclose(found, expected, rtol, atol))
    if len(wrong) and loud:
        row, column = wrong[0]
        (output, at), (position, index) = _elements(dict(enumerate(outputs)))[row], columns[column]
        raise GradcheckError(
            f"{op}: the derivative of output {output} at {at} by input {position} at {index} is"
            f" {found[row, column]:.8g}, but finite differences give {expected[row, column]:.8g}."
            f" {len(wrong)} of {found.size} derivatives differ."
        )
    return not len(wrong)


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Return True if each derivative of `func(*inputs)` agrees with a central difference.

    It is checked by every input that requires a gradient, which should be float64. These are moved
    in place by `eps` and put back. A mismatch raises `GradcheckError`, or else gives False.
    """
    return _check("gradcheck", func, inputs, eps, atol, rtol, raise_exception)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Do `gradcheck` on the gradient of `func`, by `inputs` and by the gradients of its outputs.

    Without `grad_outputs`, fixed random ones are used.
    """
    args, tracked = _arguments("gradgradcheck", inputs)
    seeds = tensors_in(grad_outputs)
    if grad_outputs is None:
        draw = np.random.default_rng(0).normal
        for out in _floats(enable_grad(func)(*args)):
            seed = ops.creation.asarray(draw(size=out.shape), dtype=out.dtype, device=out.device)
            seeds.append(seed.requires_grad_(out.requires_grad))

    def gradients(*_: Any) -> Sequence[Tensor]:
        outputs, given = [], []
        for out, seed in zip(_floats(func(*args)), seeds, strict=True):
            if out.requires_grad:
                outputs.append(out)
                given.append(seed)
        return grad(outputs, tracked.values(), given, create_graph=True, materialize_grads=True)

    return _check("gradgradcheck", gradients, (*args, *seeds), eps, atol, rtol, raise_exception)
