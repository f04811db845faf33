"""The weights of an exported graph, with the work that depends on them alone already done."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping

from tenplug.compiler.passes.dead import remove_dead
from tenplug.ops import Tensor
from tenplug.ops.views import STEPS
from tenplug.plugin import Graph, Node, Value
from tenplug.runtime._nodes import evaluate
from tenplug.tensor.grad_mode import no_grad
from tenplug.tensor.numbers import Symbolic

Weights = dict[Value, tuple[str, Tensor]]


def with_weights_evaluated(
    graph: Graph, weights: Mapping[Value, tuple[str, Tensor]]
) -> tuple[Graph, Weights]:
    """Return the graph with folded batch norms and the like as weights, and all its weights."""
    tensors = {value: x for value, (_, x) in weights.items()}
    names = {value: name for value, (name, _) in weights.items()}
    stored, nodes = list(weights), []
    for node in graph.nodes:
        if _foldable(node, tensors):
            with no_grad():
                evaluate([node], tensors, tensors[node.reads[0]].device)
            names.update(dict.fromkeys(node.results, names[node.reads[0]]))
            if node.op not in STEPS:  # A view costs nothing at run time, and a copy in the file.
                stored += node.results
                continue
        nodes.append(node)
    graph = remove_dead(graph._replace(nodes=tuple(nodes)))
    used = {*graph.needed, *(value for node in graph.nodes for value in node.reads)}
    kept, counts = Weights(), Counter[str]()
    for value in filter(used.__contains__, stored):
        counts[name := names[value]] += 1
        kept[value] = name if counts[name] == 1 else f"{name} ({counts[name]})", tensors[value]
    inputs = (*(value for value in graph.inputs if value not in weights), *kept)
    return graph._replace(inputs=inputs, constants=frozenset(kept)), kept


def _foldable(node: Node, tensors: Mapping[Value, Tensor]) -> bool:
    if not node.reads or any(value not in tensors for value in node.reads) or _symbolic(node):
        return False
    # What makes a weight larger, such as a cast from half precision, is left to the runtime.
    return node.op in STEPS or sum(map(_nbytes, node.results)) <= max(map(_nbytes, node.reads))


def _symbolic(each: object) -> bool:
    if isinstance(each, tuple | Mapping):
        return any(map(_symbolic, each.values() if isinstance(each, Mapping) else each))
    return isinstance(each, Symbolic)


def _nbytes(value: Value) -> int:
    return math.prod(value.shape) * value.dtype.itemsize
