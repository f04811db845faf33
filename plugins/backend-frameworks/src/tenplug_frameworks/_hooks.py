"""The hooks of one framework's backend. Nothing before `tenplug_hal` imports the framework."""

from __future__ import annotations

import importlib
import importlib.util
import re
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING

from tenplug.plugin import (
    ARRAY_OPS,
    NN_OPS,
    BackendInfo,
    BackendUnavailable,
    Hal,
    Prepare,
    Schema,
    hookimpl,
)

if TYPE_CHECKING:
    from tenplug_frameworks._framework import Framework


class Hooks:
    """The backend for the framework that is imported as `name`.

    Args:
        oldest: The oldest release whose faults are known, as (major, minor).
        quiet: The variables that keep its log off the terminal, unless the user has set them.
        environment: The variables that bear on its device.
    """

    def __init__(
        self,
        name: str,
        version: str,
        *,
        oldest: tuple[int, int],
        quiet: Mapping[str, str],
        environment: tuple[str, ...],
    ) -> None:
        self._info = BackendInfo(name, version, contract=1, priority=None, environment=environment)
        self._oldest = oldest
        self._quiet = quiet
        self._started: Framework | None = None

    @hookimpl
    def tenplug_backend(self) -> BackendInfo:
        return self._info

    @hookimpl
    def tenplug_preflight(self) -> None:
        spec = importlib.util.find_spec(self._info.name)
        if spec is None or spec.origin is None:  # Any folder of that name has a spec.
            reason = f"the Python package {self._info.name} is not installed"
            raise BackendUnavailable(reason, self._install_hint(), state="no driver")

    @hookimpl
    def tenplug_hal(self) -> Hal:
        from tenplug_frameworks._memory import FrameworkHal

        return FrameworkHal(self._framework())

    @hookimpl
    def tenplug_ops(self) -> Mapping[str, Prepare]:
        return self._kernels(ARRAY_OPS)

    @hookimpl
    def tenplug_nn(self) -> Mapping[str, Prepare]:
        return self._kernels(NN_OPS)

    def _kernels(self, ops: Mapping[str, Schema]) -> dict[str, Prepare]:
        from tenplug_frameworks._kernels import kernels

        return {op: prepare for op, prepare in kernels(self._framework()).items() if op in ops}

    def _framework(self) -> Framework:
        from tenplug_frameworks._importing import contained

        if self._started is None:
            with contained(self._quiet):
                self._check_version(importlib.import_module(self._info.name))
                self._started = importlib.import_module(f"{__package__}._{self._info.name}").start()
        return self._started

    def _check_version(self, module: ModuleType) -> None:
        name, version = self._info.name, getattr(module, "__version__", None)
        if version is None:
            reason = f"`import {name}` finds {module.__file__}, which is not the framework"
            raise BackendUnavailable(reason, "Rename or remove it.", state="broken")
        release = tuple(map(int, re.findall(r"\d+", version)[:2]))
        if (0, 0) < release < self._oldest:  # A build from source calls itself 0.0.0.
            oldest = ".".join(map(str, self._oldest))
            reason = f"{name} {version} is installed, but {oldest} or newer is needed"
            raise BackendUnavailable(reason, self._install_hint(), state="wrong version")

    def _install_hint(self) -> str:
        target = f"./plugins/backend-frameworks[{self._info.name}]"
        return f'Run `pip install "{target}"` in a checkout of tenplug.'
