"""One launch for a chain of elementwise ops, alone or after a product, a norm or a loss."""

from __future__ import annotations

import itertools
from collections.abc import Sequence, Set
from typing import NamedTuple

from tenplug.plugin import Call, Node, Prepared, Subgraph, Value
from tenplug_cuda import _chains, _products
from tenplug_cuda._chains import Views
from tenplug_cuda._cublas import Epilogue
from tenplug_cuda._cudnn_convolution import Fused, convolve
from tenplug_cuda._library_calls import is_dense
from tenplug_cuda._recipe import MOST_ARGUMENTS, Recipe, View, is_half
from tenplug_cuda._tables import JOINED


def prepare(subgraph: Subgraph) -> Prepared | None:
    """Return one launch for the subgraph, or None to have it run in parts."""
    graph = subgraph.graph
    values = [value for node in graph.nodes for value in (*node.reads, *node.results)]
    # The scratch counts too.
    if not graph.inputs or len(graph.inputs) + len(graph.outputs) >= MOST_ARGUMENTS:
        return None
    if graph.nodes[-1].out not in graph.outputs or any(value.dtype.complex for value in values):
        return None
    # Like a copy, the launch takes only its inputs and its outputs.
    call = Call("copy", subgraph.device, subgraph.inputs, subgraph.outputs, {}, subgraph.modes)
    recipe, nodes = Recipe(call), graph.nodes
    views = dict(zip((*graph.inputs, *graph.outputs), recipe.views, strict=True))
    if any(node.op in JOINED for node in nodes):
        done = _joined(recipe, nodes, views)
    elif len(graph.outputs) > 1:
        done = False
    elif nodes[0].op in ("matmul", "linear"):
        done = _product(recipe, nodes, views)
    elif nodes[0].op == "conv2d":
        done = _convolution(recipe, nodes, views, graph.constants)
    elif done := _chains.has_formulas(nodes):
        _chains.add(recipe, nodes, views)
    return recipe.finish() if done else None


def _joined(recipe: Recipe, nodes: Sequence[Node], views: Views) -> bool:
    """Add a norm or a loss, which reads through the casts before it, and the chain after it."""
    position = next(i for i, node in enumerate(nodes) if node.op in JOINED)
    casts, head, tail = nodes[:position], nodes[position], nodes[position + 1 :]
    if not head.out.dtype.floating or not _chains.has_formulas(tail):
        return False
    views |= {cast.out: views[cast.inputs[0]] for cast in casts}
    last, extra = nodes[-1].out, list[object]()
    narrows = [node.op for node in tail] == ["cast"] and is_half(last.dtype)
    if not tail or (narrows and head.out.dtype.itemsize == 4):
        views[head.out] = views[last]
    elif head.op.startswith("batch_norm"):
        views |= {x: recipe.lay_out(view) for x, view in views.items() if len(x.shape) == 1}
        views[head.out] = views[last]

        def finish(recipe: Recipe, name: str, out: View, *operands: View) -> None:
            _chains.add(recipe, tail, views | {last: out}, (head.out, name, operands))

        extra.append(finish)
    elif head.op.endswith("norm_backward") and (others := _addend(recipe, head, tail, views)):
        views[head.out] = views[last]
        extra.append(others)
    else:
        return False
    recipe.focus(head, views)
    JOINED[head.op](recipe, *extra)
    return True


def _addend(recipe: Recipe, head: Node, tail: Sequence[Node], views: Views) -> View | None:
    """Return the whole input that `tail` adds to the first result of `head`, if that is all."""
    others = [views[x] for x in tail[0].reads if x not in head.results]
    if [node.op for node in tail] != ["add"] or len(others) != 1:
        return None
    return others[0] if _is_whole(recipe, others[0], head.out) else None


def _is_whole(recipe: Recipe, x: View, like: View | Value) -> bool:
    alike = x.shape == like.shape and x.dtype is like.dtype
    return alike and is_dense(x) and recipe.is_aligned(x)


class _Tail(NamedTuple):
    """The nodes after a product or a convolution, as the libraries have them."""

    addends: list[Value]
    activation: str | None


def _tail_of(nodes: Sequence[Node], views: Views) -> _Tail | None:
    """Return what follows the first node, if that adds tensors and then applies one function."""
    addends: list[Value] = []
    for before, node in itertools.pairwise(nodes):
        if node is nodes[-1] and node.inputs == (before.out,):
            return _Tail(addends, node.op)
        others = [x for x in node.reads if x is not before.out]
        if node.op != "add" or before.out not in node.reads or len(others) != 1:
            return None
        if others[0] not in views or others[0].dtype is not before.out.dtype:
            return None
        addends += others
    return _Tail(addends, None)


def _product(recipe: Recipe, nodes: Sequence[Node], views: Views) -> bool:
    """Add a product with any of a bias, a residual and a GELU.

    The library's ReLU may lose a NaN, and its GELU is only as accurate as half precision needs.
    """
    head, out, tail = nodes[0], views[nodes[-1].out], _tail_of(nodes, views)
    allowed = None, is_half(out.dtype) and "gelu_tanh"
    if len(nodes) == 1 or not tail or tail.activation not in allowed:
        return False
    a, b, *addends = (views[value] for value in (*head.reads, *tail.addends))
    biases = [x for x in addends if x.shape == out.shape[-1:]]
    wholes = [x for x in addends if _is_whole(recipe, x, out)]
    if len(biases) > 1 or len(wholes) > 1 or len(biases) + len(wholes) != len(addends):
        return False
    if head.op == "linear":
        b = b.transposed()
    a, b = (x.stretched((*out.shape[:-2], *x.shape[-2:])) for x in (a, b))
    epilogue = Epilogue(next(iter(biases), None), next(iter(wholes), None), bool(tail.activation))
    return _products.by_library(recipe, a, b, recipe.lay_out(out), epilogue)


def _convolution(recipe: Recipe, nodes: Sequence[Node], views: Views, steady: Set[Value]) -> bool:
    """Add a convolution with its bias and any residual.

    Of cuDNN's engines with a ReLU, only the slowest promises to keep NaN.
    """
    head, tail = nodes[0], _tail_of(nodes, views)
    if not tail or tail.activation:
        return False
    if [x.shape for x in tail.addends] not in ([], [head.out.shape]):
        return False
    views[head.out] = views[nodes[-1].out]
    recipe.focus(head, views)
    residual = views[tail.addends[0]] if tail.addends else None
    x, weight = head.inputs[:2]
    rearranged = weight in steady and weight not in (x, *tail.addends)
    return convolve(recipe, Fused(residual, rearranged))
