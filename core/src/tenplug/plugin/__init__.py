"""The contract between tenplug and its backends: the only part of the core that a plugin imports.

Read it in this order: `_hooks` (what a plugin offers), `_hal` (devices and memory), `_kernels`
(how an op is prepared and launched), `_array_ops` and `_nn_ops` (what each op means), `_graph`
and `_graphs` (running many ops at once). C++ that native plugins share is in `include/`.
"""

from tenplug.plugin._array_ops import ARRAY_OPS, PRIMITIVES
from tenplug.plugin._dtypes import DTYPES, DType
from tenplug.plugin._errors import BackendUnavailable
from tenplug.plugin._folders import cache_folder
from tenplug.plugin._graph import Graph, Node, Span, Value
from tenplug.plugin._graphs import Graphs, Place, Step, Subgraph
from tenplug.plugin._hal import (
    Batches,
    Buffer,
    DeviceInfo,
    Hal,
    Memory,
    MemoryStats,
    NativeEvent,
    NativeStream,
    Sharing,
    Streams,
)
from tenplug.plugin._hooks import CONTRACT, BackendInfo, hookimpl
from tenplug.plugin._kernels import Call, Launch, Modes, Packing, Prepare, Prepared
from tenplug.plugin._library import load_extension, load_library
from tenplug.plugin._nn_ops import NN_OPS
from tenplug.plugin._schema import Schema
from tenplug.plugin._spec import MAX_RANK, DeviceId, Spec, dense_strides

__all__ = [
    "ARRAY_OPS",
    "CONTRACT",
    "DTYPES",
    "MAX_RANK",
    "NN_OPS",
    "PRIMITIVES",
    "BackendInfo",
    "BackendUnavailable",
    "Batches",
    "Buffer",
    "Call",
    "DType",
    "DeviceId",
    "DeviceInfo",
    "Graph",
    "Graphs",
    "Hal",
    "Launch",
    "Memory",
    "MemoryStats",
    "Modes",
    "NativeEvent",
    "NativeStream",
    "Node",
    "Packing",
    "Place",
    "Prepare",
    "Prepared",
    "Schema",
    "Sharing",
    "Span",
    "Spec",
    "Step",
    "Streams",
    "Subgraph",
    "Value",
    "cache_folder",
    "dense_strides",
    "hookimpl",
    "load_extension",
    "load_library",
]
