"""The reference backend: every primitive in plain NumPy.

It is a plugin like any other, found through its entry point, and the place to start when writing
one. This file has the hooks, `_hal` the memory and `_kernels` the ops. It puts accuracy before
speed, and runs whatever another backend cannot.
"""

from __future__ import annotations

from collections.abc import Mapping

from tenplug.plugin import BackendInfo, Hal, Prepare, hookimpl


@hookimpl
def tenplug_backend() -> BackendInfo:
    return BackendInfo(name="reference", version="0.1.0", contract=1, priority=0)


@hookimpl
def tenplug_hal() -> Hal:
    from tenplug.reference._hal import NumPyHal

    return NumPyHal()


@hookimpl
def tenplug_ops() -> Mapping[str, Prepare]:
    from tenplug.reference._kernels import KERNELS, prepare

    return dict.fromkeys(KERNELS, prepare)
