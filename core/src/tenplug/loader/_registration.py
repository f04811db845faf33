"""Runs one plugin's hooks in this process, and checks all that they hand back."""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar

import pluggy

from tenplug.loader._discovery import Plugin
from tenplug.loader._status import AVAILABLE, Report
from tenplug.loader._wording import did_you_mean
from tenplug.plugin import (
    ARRAY_OPS,
    CONTRACT,
    NN_OPS,
    BackendInfo,
    BackendUnavailable,
    Batches,
    DeviceInfo,
    Graphs,
    Hal,
    Prepare,
    Sharing,
    _hooks,
    _library,
)

_T = TypeVar("_T")

_HOOKS = tuple(name for name in vars(_hooks) if name.startswith("tenplug_"))
_SAMPLE = bytes(range(64))


class Backend:
    """A loaded backend. There is one object per name in a process.

    Attributes:
        kernels: `{op name: prepare}`, for the array and nn ops that this core knows.
        graphs: What `tenplug_graph` gave, or else one that declines everything.
        batches: Whether its HAL has `Batches`.
        driver_started: Whether this process has listed or opened its devices.
    """

    def __init__(
        self,
        info: BackendInfo,
        hal: Hal,
        kernels: dict[str, Prepare],
        devices: Sequence[DeviceInfo],
        graphs: Graphs,
    ) -> None:
        self.name = info.name
        self.info = info
        self.hal = hal
        self.kernels = kernels
        self.devices = tuple(devices)
        self.graphs = graphs
        self.batches = isinstance(hal, Batches)
        self.driver_started = False

    def __repr__(self) -> str:
        return f"<loaded backend {self.name} {self.info.version}>"


class Registration:
    """One attempt to load a plugin, in two steps: `identify` is plain Python, `start` is not.

    Neither raises anything but `KeyboardInterrupt`. A failure ends the attempt for good.

    Attributes:
        stage: What is running, or ran last, in words that follow "while".
        report: The outcome, once there is one.
        backend: Set when `start` has succeeded.
    """

    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self.stage = ""
        self.info: BackendInfo | None = None
        self.report: Report | None = None
        self.backend: Backend | None = None
        self._manager = pluggy.PluginManager("tenplug")
        self._libraries: list[dict[str, Any]] = []
        self._thread: int | None = None

    def enter(self, stage: str) -> None:
        """Note that more of the plugin's code is about to run."""
        self.stage = stage

    def identify(self) -> None:
        """Import the plugin, ask who it is, and check its hooks."""
        if self.info or self.report:
            return
        with self._containing_failure():
            self.enter(f"importing {self.plugin.target}")
            module, _, attributes = self.plugin.target.partition(":")
            root: object = importlib.import_module(module)
            hooks = reduce(getattr, filter(None, attributes.split(".")), root)

            # The specs come last: a plugin for a newer contract may break them with good reason.
            self._manager = pluggy.PluginManager("tenplug")
            self._manager.register(hooks, self.plugin.name)
            if self._implements("tenplug_backend"):
                self.info = self._ask_identity()
                self._check_contract(self.info.contract)
            if faults := "; ".join(self._faults_of(hooks)):
                raise self._fault(faults)
            self._manager.add_hookspecs(_hooks)

    def start(self, probed: Report | None = None) -> Report:
        """Run the remaining hooks, native code included.

        `probed` is the report of a child process. It supplies the devices of a backend whose
        driver would not survive `fork`, so that loading it does not start that driver.
        """
        self.identify()
        if not self.report:
            with self._containing_failure():
                self.report = self._start(probed)
        assert self.report
        return self.report

    def try_device(self) -> None:
        """Start, open device 0, and copy some bytes there and back. For the probe's child only."""
        self.start()
        if not self.backend:
            return
        hal, returned = self.backend.hal, bytearray(len(_SAMPLE))
        with self._containing_failure(transient=True):
            self.enter("opening device 0")
            stream = hal.open(0)
            self.enter("copying to and from device 0")
            buffer = hal.allocate(stream, len(_SAMPLE))
            hal.upload(stream, memoryview(bytearray(_SAMPLE)), buffer)
            hal.download(stream, buffer, memoryview(returned))
            if returned != _SAMPLE:
                raise self._fault("device 0 gave back other bytes than were copied to it")

    def after_fork(self) -> None:
        """Give up if the plugin's code was running in a thread that this process does not have."""
        if self._thread not in (None, threading.get_ident()):
            reason = f"this process forked while another thread was {self.stage}"
            fix = 'Load the backend before forking, or start workers with the "spawn" method.'
            self.report, self.backend = Report("broken", reason, fix, self.info), None

    def _start(self, probed: Report | None) -> Report:
        assert self.info
        if (answer := self._call("tenplug_preflight")) is not None:
            raise self._fault(f"tenplug_preflight must return None or raise, not give {answer!r}")
        hal = self._expect("tenplug_hal", self._call("tenplug_hal"), Hal)  # type: ignore[type-abstract]
        if hal.host_memory and type(hal).host_view is Hal.host_view:
            raise self._fault(f"{type(hal).__name__} sets host_memory but has no host_view")
        dlpack_type = None
        if isinstance(hal, Sharing):
            dlpack_type = self._expect(
                "Sharing.dlpack_type", getattr(hal, "dlpack_type", None), int
            )

        known = None if hal.fork_safe else probed
        devices, architectures = (known.devices, known.architectures) if known else self._list(hal)

        offered = {**self._kernels("tenplug_ops"), **self._kernels("tenplug_nn")}
        kernels = {op: offered[op] for op in offered if op in ARRAY_OPS or op in NN_OPS}
        ignored = tuple(sorted(offered.keys() - kernels.keys()))
        graphs = Graphs()
        if self._implements("tenplug_graph"):
            graphs = self._expect("tenplug_graph", self._call("tenplug_graph"), Graphs)
        self.backend = Backend(self.info, hal, kernels, devices, graphs)
        self.backend.driver_started = not known
        return Report(AVAILABLE, "", "", self.info, devices, architectures, ignored, dlpack_type)

    def _list(self, hal: Hal) -> tuple[tuple[DeviceInfo, ...], tuple[str, ...]]:
        self.enter("listing its devices")
        devices = tuple(map(self._checked, hal.devices()))
        if not devices:
            raise BackendUnavailable("it found no device", "Check that one is visible from here.")
        return devices, tuple(map(str, hal.architectures()))

    def _checked(self, answer: object) -> DeviceInfo:
        device = self._expect("Hal.devices", answer, DeviceInfo)
        for field, kind in (("name", str), ("total_memory", int), ("architecture", str)):
            self._expect(f"DeviceInfo.{field}", getattr(device, field), kind)
        match device.capability:
            case None:
                pass
            case (int(major), int(minor)):
                device = device._replace(capability=(major, minor))
            case wrong:
                raise self._fault(f"DeviceInfo.capability must be two ints or None, not {wrong!r}")
        for key in self._expect("DeviceInfo.details", device.details, Mapping):  # type: ignore[type-abstract]
            self._expect("the keys of DeviceInfo.details", key, str)
        return device

    def _ask_identity(self) -> BackendInfo:
        self.enter("running tenplug_backend")
        answer = self._manager.hook.tenplug_backend.get_hookimpls()[-1].function()
        info = self._expect("tenplug_backend", answer, BackendInfo)
        for field, kind in (("name", str), ("version", str), ("contract", int)):
            self._expect(f"BackendInfo.{field}", getattr(info, field), kind)
        if info.priority is not None:
            self._expect("BackendInfo.priority", info.priority, int)
        for field in ("environment", "files"):
            items = getattr(info, field)
            if not isinstance(items, tuple | list) or not all(isinstance(i, str) for i in items):
                raise self._fault(f"BackendInfo.{field} must be a tuple of strings, not {items!r}")
        if info.name.lower() != self.plugin.name:
            raise self._fault(
                f"its entry point is named {self.plugin.name!r}, but it calls itself {info.name!r}"
            )
        return info._replace(name=self.plugin.name)

    def _check_contract(self, needed: int) -> None:
        if needed > CONTRACT:
            raise self._too_new(
                f"it needs contract {needed}, and this tenplug offers contract {CONTRACT}"
            )

    def _faults_of(self, hooks: object) -> Iterator[str]:
        for name in _HOOKS:
            if hasattr(hooks, name) and not self._implements(name):
                yield f"{name} is not marked with @hookimpl"
            elif name in _hooks.REQUIRED_HOOKS and not self._implements(name):
                yield f"the required hook {name} is missing"
        for name, caller in vars(self._manager.hook).items():
            for hook in caller.get_hookimpls():
                if name in _HOOKS and hook.argnames:
                    yield f"{name} takes no arguments, but asks for {', '.join(hook.argnames)}"
                elif name not in _HOOKS and not hook.optionalhook:
                    nearest = did_you_mean(name, _HOOKS)
                    yield f"there is no hook {name}" + (f" ({nearest})" if nearest else "")

    def _kernels(self, hook: str) -> Mapping[str, Prepare]:
        if not self._implements(hook):
            return {}
        table = self._expect(hook, self._call(hook), Mapping)  # type: ignore[type-abstract]
        for op, prepare in table.items():
            if not isinstance(op, str) or not callable(prepare):
                raise self._fault(f"{hook} must map names to callables, not {op!r} to {prepare!r}")
        return table

    def _implements(self, hook: str) -> bool:
        caller = getattr(self._manager.hook, hook, None)
        return bool(caller and caller.get_hookimpls())

    def _call(self, hook: str) -> Any:
        self.enter(f"running {hook}")
        return getattr(self._manager.hook, hook)()

    def _expect(self, source: str, value: object, kind: type[_T]) -> _T:
        if not isinstance(value, kind):
            raise self._fault(f"expected {kind.__name__} from {source}, got {type(value).__name__}")
        return value

    def _fault(self, reason: str) -> BackendUnavailable:
        fix = f"Upgrade {self.plugin.distribution}, or report this to its authors."
        return BackendUnavailable(reason, fix, state="broken")

    def _too_new(self, reason: str) -> BackendUnavailable:
        fix = f"Upgrade tenplug, or install an older {self.plugin.distribution}."
        return BackendUnavailable(reason, fix, state="wrong version")

    @contextmanager
    def _containing_failure(self, *, transient: bool = False) -> Iterator[None]:
        flags, first_request = sys.getdlopenflags(), len(_library.journal)
        self._thread = threading.get_ident()
        try:
            yield
        except KeyboardInterrupt:
            self.info = None  # Its checks may be unfinished, so the next attempt starts over.
            raise
        except BaseException as error:  # A plugin may even call `sys.exit`.
            self.report = self._diagnose(error)._replace(transient=transient)
        finally:
            self._thread = None
            sys.setdlopenflags(flags)
        self._libraries += _library.journal[first_request:]
        if self.report:
            self.report = self.report._replace(libraries=tuple(self._libraries))

    def _diagnose(self, error: BaseException) -> Report:
        if isinstance(error, BackendUnavailable) and hasattr(error, "state"):
            return Report(error.state, error.reason, error.fix, self.info)

        import traceback

        from tenplug.plugin._link_errors import recognise

        reason = f"while {self.stage}, it raised {_summary(error)}"
        cause = None
        if isinstance(error, ImportError) and (error.name or "").startswith("tenplug.plugin"):
            cause = self._too_new(reason)
        elif isinstance(error, ImportError | OSError):
            cause = recognise(_text(error), getattr(error, "path", None) or "")
        cause = cause or BackendUnavailable(reason, reinstall(self.plugin), state="broken")
        trace = without_machinery(traceback.format_exception(error))
        return Report(cause.state, cause.reason, cause.fix, self.info, trace=trace)


def reinstall(plugin: Plugin) -> str:
    """Return the fix for a plugin that fails for no reason that the user could mend."""
    return f"Reinstall or remove {plugin.distribution}, or show `tenplug doctor` to its authors."


def without_machinery(entries: Iterable[str]) -> str:
    """Join the entries of a traceback, leaving out the frames that lead to the plugin's code."""
    packages = (__file__, pluggy.__file__, importlib.__file__)
    places = ("<frozen ", "<string>", *(f"{file.rpartition('/')[0]}/" for file in packages))
    ours = tuple(f'  File "{place}' for place in places)
    return "".join(entry for entry in entries if not entry.startswith(ours))


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # Its `__str__` is the plugin's code too.
        return ""


def _summary(error: BaseException) -> str:
    """Return an error on one line, followed by the first cause that it was raised from."""
    root, seen = error, set()
    while root.__cause__ and id(root) not in seen:
        seen.add(id(root))
        root = root.__cause__
    links = (error,) if root is error else (error, root)
    texts = (f"{type(link).__name__}: {_text(link)}".removesuffix(": ") for link in links)
    return " ".join(", caused by ".join(texts).split())
