"""What the backend adds to graphs: fused kernels, packed weights, and replay in one call."""

from __future__ import annotations

from collections.abc import Sequence

from tenplug.plugin import DeviceId, Graphs, Launch, Prepared, Step, Subgraph
from tenplug_cpu import _native


class CpuGraphs(Graphs):
    arena = True

    def prepare(self, subgraph: Subgraph) -> Launch | Prepared | None:
        from tenplug_cpu._fusion import prepare  # Eager programs never pay for this import.

        return prepare(subgraph)

    def replay(self, device: DeviceId, steps: Sequence[Step]) -> Launch:
        return _native.replay(steps)
