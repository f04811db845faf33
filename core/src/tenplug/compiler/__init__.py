"""Tracing, and the passes over graphs. It is imported on first use, and may be absent.

Read `_tracer` and `_recording` for how a call becomes a graph, `_watch` for what makes it stale,
`passes` for what is done to it, and `_trace` for a replay. `tenplug.runtime` runs the graph.
"""

from tenplug.compiler._compiled import Compiled, compiled_module
from tenplug.compiler._export import export

__all__ = ["Compiled", "compiled_module", "export"]
