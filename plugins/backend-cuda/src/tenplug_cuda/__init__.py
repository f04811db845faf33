"""The CUDA backend of tenplug.

This file has the hooks, and loads no native code until `tenplug_hal`. README.md maps the rest.
"""

from __future__ import annotations

from collections.abc import Mapping

from tenplug.plugin import BackendInfo, Graphs, Hal, Prepare, hookimpl
from tenplug_cuda import _libraries, _preflight

__version__ = "0.1.0"


@hookimpl
def tenplug_backend() -> BackendInfo:
    return BackendInfo(
        name="cuda",
        version=__version__,
        contract=1,
        priority=50,
        environment=(*_preflight.VARIABLES, *_libraries.VARIABLES),
        files=_preflight.FILES,
    )


@hookimpl
def tenplug_preflight() -> None:
    _preflight.check()


@hookimpl
def tenplug_hal() -> Hal:
    from tenplug_cuda._hal import CudaHal

    return CudaHal()


@hookimpl
def tenplug_ops() -> Mapping[str, Prepare]:
    from tenplug_cuda._tables import ARRAY_OPS

    return ARRAY_OPS


@hookimpl
def tenplug_nn() -> Mapping[str, Prepare]:
    from tenplug_cuda._tables import NN_OPS

    return NN_OPS


@hookimpl
def tenplug_graph() -> Graphs:
    from tenplug_cuda._graphs import CudaGraphs

    return CudaGraphs()
