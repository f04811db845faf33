"""Passes: each takes a graph and returns one that computes the same. None knows of a device."""

from __future__ import annotations

from tenplug.compiler.passes.batch_norms import fold_batch_norms
from tenplug.compiler.passes.chains import fuse_chains
from tenplug.compiler.passes.concats import permute_before_concats
from tenplug.compiler.passes.constants import fold_constants
from tenplug.compiler.passes.dead import remove_dead
from tenplug.compiler.passes.epilogues import fuse_epilogues
from tenplug.compiler.passes.repeats import remove_repeats
from tenplug.compiler.passes.reshapes import sink_reshapes
from tenplug.plugin import Graph

SIMPLIFYING = (
    fold_constants,
    remove_repeats,
    remove_dead,
    fold_batch_norms,
    permute_before_concats,
    sink_reshapes,
    fold_constants,
    remove_dead,
)
FUSING = (fuse_chains, fuse_epilogues)
"""These come last, since the others do not look inside a fused node."""


def optimize(graph: Graph) -> Graph:
    """Return the graph after all passes."""
    for step in (*SIMPLIFYING, *FUSING):
        graph = step(graph)
    return graph
