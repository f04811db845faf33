"""The native CPU backend of tenplug.

This file has the hooks, and loads no native code until `tenplug_hal`. `_hal` has the device,
`_array_ops`, `_complex`, `_nn_ops` and `_image_ops` turn calls into kernels, `_graphs` and
`_fusion` do so for whole graphs, and the kernels are in `csrc/`.
"""

from __future__ import annotations

from collections.abc import Mapping

from tenplug.plugin import BackendInfo, Graphs, Hal, Prepare, hookimpl

__version__ = "0.1.0"


@hookimpl
def tenplug_backend() -> BackendInfo:
    return BackendInfo(
        name="cpu",
        version=__version__,
        contract=1,
        priority=10,
        environment=("TENPLUG_CPU_ISA", "TENPLUG_NUM_THREADS", "OMP_NUM_THREADS"),
    )


@hookimpl
def tenplug_hal() -> Hal:
    from tenplug_cpu._hal import CpuHal

    return CpuHal()


@hookimpl
def tenplug_ops() -> Mapping[str, Prepare]:
    from tenplug_cpu._array_ops import PREPARE
    from tenplug_cpu._complex import with_complex

    return with_complex(PREPARE)


@hookimpl
def tenplug_nn() -> Mapping[str, Prepare]:
    from tenplug_cpu import _image_ops, _nn_ops

    return _nn_ops.PREPARE | _image_ops.PREPARE


@hookimpl
def tenplug_graph() -> Graphs:
    from tenplug_cpu._graphs import CpuGraphs

    return CpuGraphs()
