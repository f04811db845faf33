"""The Ascend backend of tenplug. It has not yet been run on Ascend hardware.

This file has the hooks, and loads no native code until `tenplug_hal`. README.md maps the rest.
"""

from __future__ import annotations

from collections.abc import Mapping

from tenplug.plugin import BackendInfo, Hal, Prepare, hookimpl
from tenplug_ascend import _installation

__version__ = "0.1.0"


@hookimpl
def tenplug_backend() -> BackendInfo:
    return BackendInfo(
        name="ascend",
        version=__version__,
        contract=1,
        priority=50,
        environment=_installation.VARIABLES,
        files=_installation.watched_files(),
    )


@hookimpl
def tenplug_preflight() -> None:
    _installation.check()


@hookimpl
def tenplug_hal() -> Hal:
    from tenplug_ascend._hal import AscendHal

    return AscendHal()


@hookimpl
def tenplug_ops() -> Mapping[str, Prepare]:
    from tenplug_ascend._table import ARRAY_KERNELS

    return ARRAY_KERNELS


@hookimpl
def tenplug_nn() -> Mapping[str, Prepare]:
    from tenplug_ascend._table import NN_KERNELS

    return NN_KERNELS
