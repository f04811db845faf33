"""The hooks that a backend plugin implements.

A plugin is a module (or any object) named by an entry point in the group `tenplug.backends`.
Its hooks run once, at load, and hand back objects that the core then calls directly.

Importing the plugin, `tenplug_backend` and `tenplug_preflight` must be plain Python, because
they may run for a plugin that is not chosen. Load native code in `tenplug_hal`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import pluggy

from tenplug.plugin._graphs import Graphs
from tenplug.plugin._hal import Hal
from tenplug.plugin._kernels import Prepare

CONTRACT = 1
"""The version of the contract that this core offers. It runs plugins that need this or less."""

hookimpl = pluggy.HookimplMarker("tenplug")
"""Marks a function of a plugin as one of the hooks below."""

hookspec = pluggy.HookspecMarker("tenplug")

REQUIRED_HOOKS = ("tenplug_backend", "tenplug_hal")


class BackendInfo(NamedTuple):
    """Who a backend is.

    Attributes:
        name: The same as the entry point's name.
        version: The plugin's own version.
        contract: The oldest contract that the plugin needs. Write the number, not `CONTRACT`.
        priority: `auto` takes the highest that works: the reference backend has 0, the CPU
            backend 10 and accelerators 50. With None, the backend is used only when named.
        environment: The environment variables that bear on whether it works and on its devices.
        files: Files outside the plugin that do so too, such as a driver's device nodes.
    """

    name: str
    version: str
    contract: int = 1
    priority: int | None = None
    environment: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


@hookspec(firstresult=True)
def tenplug_backend() -> BackendInfo:
    """Required. Say who this backend is."""
    raise NotImplementedError


@hookspec(firstresult=True)
def tenplug_preflight() -> None:
    """Raise `BackendUnavailable` if there is no driver, no device, or a wrong version.

    This runs in every process that loads the plugin, so it must not start a driver that does not
    survive `fork`. `Hal.devices` may, and may raise `BackendUnavailable` too.
    """


@hookspec(firstresult=True)
def tenplug_hal() -> Hal:
    """Required. Load the native code and return the HAL; may raise `BackendUnavailable` too.

    With a HAL and nothing else, a backend already runs every model, through the host.
    """
    raise NotImplementedError


@hookspec(firstresult=True)
def tenplug_ops() -> Mapping[str, Prepare]:
    """Return `{op name: prepare}` for any of `ARRAY_OPS`.

    With all of `PRIMITIVES`, data never leaves the device; each further kernel is only speed.
    Names that this core does not know are ignored and reported.
    """
    raise NotImplementedError


@hookspec(firstresult=True)
def tenplug_nn() -> Mapping[str, Prepare]:
    """Return `{op name: prepare}` for any of `NN_OPS`, none of which is a primitive."""
    raise NotImplementedError


@hookspec(firstresult=True)
def tenplug_graph() -> Graphs:
    """Return the backend's fused kernels, graph compiler and replay.

    Without it, graphs run as a Python loop over the launches of the hooks above.
    """
    raise NotImplementedError
