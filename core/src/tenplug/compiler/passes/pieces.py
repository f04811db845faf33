"""The gradient of a tensor that was cut into pieces, as by `chunk` or `unbind`.

Autograd pads the gradient of each piece with zeros, and adds them all up.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tenplug.compiler.passes.rewriting import Rewriter
from tenplug.plugin import Graph, Node, Span, Value
from tenplug.runtime._nodes import readers

_LONGEST = 2**20


class _Padded(NamedTuple):
    """Zeros, but for pieces along one axis. Bit i of `taken` is set if position i is in one."""

    axis: int
    taken: int
    last: Node
    earlier: _Padded | None = None

    def writes(self) -> Iterator[Node]:
        each: _Padded | None = self
        while each:
            yield each.last
            each = each.earlier


def join_pieces(graph: Graph) -> Graph:
    """Turn sums of padded pieces that do not overlap into writes to one tensor."""
    rewriter, padded, read_by = Rewriter(graph), dict[Value, _Padded](), readers(graph)
    for node in rewriter:
        terms = node.reads if node.op == "add" else ()
        pair = [padded[x] for x in terms if x in padded and x.shape == node.out.shape]
        if len(pair) < 2 or pair[0].taken & pair[1].taken:
            rewriter.keep(node)
            if node.op == "write" and (piece := _piece(rewriter, node)):
                padded[node.out] = piece
            continue
        (whole, piece), (base, other) = pair, node.inputs
        if piece.earlier:
            whole, piece, base = piece, whole, other
        if piece.earlier or piece.axis != whole.axis:
            rewriter.keep(node)
            continue
        both = padded[node.out] = piece._replace(taken=whole.taken | piece.taken, earlier=whole)
        writes, last = list[Node](), piece.last
        if both.taken.bit_count() == node.out.shape[both.axis]:  # No zero is left.
            base, (*writes, last) = _empty(rewriter, node.out, read_by[node.out]), both.writes()
        for write in writes:
            base = rewriter.add(
                "write", (base, write.inputs[1]), base.shape, base.dtype, **write.attrs
            )
        rewriter.keep(last._replace(inputs=(base, last.inputs[1]), outputs=node.outputs))
    return rewriter.finish()


def _piece(rewriter: Rewriter, write: Node) -> _Padded | None:
    """Return what a write makes, if it puts one slice of one axis into zeros."""
    fill, path, shape = (
        rewriter.made_by(write.inputs[0], "fill"),
        write.attrs["path"],
        write.out.shape,
    )
    if not fill or fill.scalars != (0,) or [view for view, _ in path] != ["select"]:
        return None
    picks = path[0][1]["picks"]
    if None in picks or any(type(size) is not int for size in shape):
        return None
    spans = [pick if isinstance(pick, Span) else Span(pick, 1) for pick in picks]
    if any(type(number) is not int for span in spans for number in span):
        return None
    cut = [axis for axis, span in enumerate(spans) if span != (0, shape[axis], 1)]
    if len(cut) != 1 or shape[cut[0]] > _LONGEST or spans[cut[0]].step != 1:
        return None
    start, length, _ = spans[cut[0]]
    return _Padded(cut[0], (1 << length) - 1 << start, write)


def _empty(rewriter: Rewriter, like: Value, users: list[Node | None]) -> Value:
    """Return a new tensor. If it is only going to be permuted, that makes it contiguous."""
    user = users[0] if len(users) == 1 else None
    if not user or user.op != "permute":
        return _new(rewriter, like)
    axes = tuple(map(user.attrs["axes"].index, range(len(like.shape))))
    return rewriter.add("permute", (_new(rewriter, user.out),), like.shape, like.dtype, axes=axes)


def _new(rewriter: Rewriter, like: Value) -> Value:
    out = Value(like.shape, like.dtype)
    rewriter.keep(Node("empty", (), (out,), attrs={"shape": like.shape, "dtype": like.dtype}))
    return out
