"""Joining tensors in the order in which the result is read, as for the gradient of packed heads."""

from __future__ import annotations

from tenplug.compiler.passes.rewriting import Rewriter
from tenplug.plugin import Graph
from tenplug.runtime._nodes import readers


def permute_before_concats(graph: Graph) -> Graph:
    """Permute the parts instead of the whole, where a reshape would then have to copy it."""
    rewriter, read_by = Rewriter(graph), readers(graph)
    for node in rewriter:
        concat = node.op == "permute" and rewriter.made_by(node.inputs[0], "concat")
        only = concat and len(read_by.get(concat.out, ())) == 1
        if not (concat and only and any(x and x.op == "reshape" for x in read_by[node.out])):
            rewriter.keep(node)
            continue
        axes = node.attrs["axes"]
        parts = [
            rewriter.add("permute", (x,), tuple(x.shape[i] for i in axes), x.dtype, axes=axes)
            for x in concat.inputs
        ]
        attrs = {"axis": axes.index(concat.attrs["axis"])}
        rewriter.keep(concat._replace(inputs=tuple(parts), outputs=node.outputs, attrs=attrs))
    return rewriter.finish()
