"""Gathering the gradients of the slices of one tensor.

Taken alone, each would be laid among zeros and added to the rest: a pass over the whole tensor for
each slice, and quadratic time for a loop over `x.unbind()`.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from tenplug import ops
from tenplug.plugin._spec import Shape
from tenplug.tensor.tape import Node
from tenplug.tensor.tensor import Tensor


class _Piece(NamedTuple):
    """The gradient of a run of positions along one axis."""

    start: int
    stop: int
    axis: int
    step: Any
    grad: Tensor


def _piece(step: Any, shape: Shape, grad: Tensor) -> _Piece | None:
    piece = None
    for axis, (pick, size) in enumerate(zip(step.picks, shape, strict=False)):
        run = range(pick, pick + 1) if type(pick) is int else pick
        if type(run) is not range or run.step != 1 or type(size) is not int:
            return None
        if run is not pick or len(run) < size:
            if piece or not run:
                return None
            piece = _Piece(run.start, run.stop, axis, step, grad)
    return piece if len(step.picks) <= len(shape) else None


class Slices:
    """The step of a node that runs after all slices of a tensor, and just before that tensor's.

    Pieces that lie side by side along one axis wait, since they can be joined if they come to cover
    it. Any other is added to a total at once, so no more is held than twice the tensor's size.

    Args:
        in_place: Whether the total may be written to: the pass is neither recorded nor traced.
    """

    def __init__(self, in_place: bool) -> None:
        self._in_place = in_place
        self._pieces: list[_Piece] = []
        self._total: Tensor | None = None

    def add(self, node: Node, grad: Tensor) -> None:
        """Take the gradient of a slice's node."""
        step: Any = node.step
        piece = _piece(step, node.inputs[0].shape, grad)  # type: ignore[union-attr]
        if piece and self._insert(piece):
            return
        if self._total is not None and self._in_place:
            part = step.forward(self._total)
            ops.arithmetic.ADD.into((part,), part, grad)
        else:
            (spread,) = step.backward(node, grad)
            self._total = spread if self._total is None else self._total + spread

    def _insert(self, piece: _Piece) -> bool:
        pieces = self._pieces
        position = bisect.bisect(pieces, piece.start, key=attrgetter("start"))
        for other in pieces[max(position - 1, 0) : position + 1]:
            if other.axis != piece.axis or (other.start < piece.stop and piece.start < other.stop):
                return False
        pieces.insert(position, piece)
        return True

    def backward(self, node: Node, grad: object) -> Sequence[Tensor | None]:
        """Return the gradient of the whole tensor. Its parts have come through `add`."""
        pieces, total = self._pieces, self._total
        self._pieces, self._total = [], None
        if not pieces:
            return (total,)
        joined = _joined(pieces, node.inputs[0].shape)  # type: ignore[union-attr]
        return (joined if total is None else total + joined,)


def _joined(pieces: Sequence[_Piece], shape: Shape) -> Tensor:
    axis, first = pieces[0].axis, pieces[0].grad
    if sum([piece.stop - piece.start for piece in pieces]) < shape[axis]:
        out = ops.creation.zeros(shape, dtype=first.dtype, device=first.device)
        for piece in pieces:
            ops.autograd.assign("index", piece.step.forward(out), piece.grad)
        return out
    parts = [x if x.ndim == len(shape) else x.unsqueeze(axis) for *_, x in pieces]
    return ops.joining.joined("index", parts, axis)
