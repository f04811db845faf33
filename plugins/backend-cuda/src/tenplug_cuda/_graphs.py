"""What the backend adds to graphs: fused kernels, and replay as CUDA graphs."""

from __future__ import annotations

from collections.abc import Sequence

from tenplug.plugin import DeviceId, Graphs, Launch, Prepared, Step, Subgraph
from tenplug_cuda import _native
from tenplug_cuda._tables import JOINED


class CudaGraphs(Graphs):
    arena = True
    joins = frozenset(JOINED)

    def prepare(self, subgraph: Subgraph) -> Prepared | None:
        from tenplug_cuda._fusion import prepare  # Eager programs never pay for this import.

        return prepare(subgraph)

    def replay(self, device: DeviceId, steps: Sequence[Step]) -> Launch:
        return _native.replay(steps)
