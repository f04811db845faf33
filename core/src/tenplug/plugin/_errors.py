"""Every error and warning of tenplug. Each subclasses the built-in that callers already catch."""


class TenplugError(Exception):
    """Base of all errors that tenplug defines."""


class ShapeError(TenplugError, ValueError):
    """Shapes that do not fit the operation."""


class AxisError(ShapeError, IndexError):
    """An axis that the tensor does not have."""


class DTypeError(TenplugError, TypeError):
    """A dtype that the operation does not take."""


class DeviceError(TenplugError, ValueError):
    """A device that does not exist, or tensors on different devices."""


class AutogradError(TenplugError, RuntimeError):
    """A gradient that cannot be computed, or would be wrong."""


class FallbackError(TenplugError, RuntimeError):
    """An op would have run on the host while the `fallback` setting is `error`."""


class CompileError(TenplugError, RuntimeError):
    """A function that cannot be compiled or exported, or no compiler to do it."""


class DistributedError(TenplugError, RuntimeError):
    """Processes that cannot join their job, or that disagree about what to do together."""


class CheckpointError(TenplugError, ValueError):
    """A file that is not a whole, valid checkpoint."""


class ModelFileError(TenplugError, ValueError):
    """A file that is not a whole, valid exported model, or a graph that no such file can hold."""


class StateDictError(TenplugError, RuntimeError, ValueError):
    """A state dict that does not fit the module or optimizer."""


class SettingsError(TenplugError, ValueError):
    """A setting with a wrong value, or a settings file that cannot be read."""


class BackendError(TenplugError, RuntimeError):
    """A backend that was asked for cannot be used."""


class UnknownBackendError(BackendError, DeviceError):
    """A name that no plugin provides."""


class BackendUnavailable(BackendError):
    """Raised by a plugin to say that it cannot work on this machine.

    `reason` states the fact and `fix` what the user can do. `state` is `"no device"` or
    `"no driver"` for absent hardware, which `auto` skips quietly, and `"wrong version"` or
    `"broken"` for a fault, which it skips with a warning.
    """

    STATES = ("no device", "no driver", "wrong version", "broken")

    def __init__(self, reason: str, fix: str = "", *, state: str = "no device") -> None:
        if state not in self.STATES:
            raise ValueError(f"BackendUnavailable: state {state!r} is not one of {self.STATES}.")
        super().__init__(reason, fix)
        self.reason = str(reason)
        self.fix = str(fix)
        self.state = state

    def __str__(self) -> str:
        return f"{self.reason.rstrip('.')}. {self.fix}".strip()


class BackendWarning(UserWarning):
    """Another backend is used than the one that was asked for or expected."""


class FallbackWarning(UserWarning):
    """An op ran on the host, so its data left the device."""


class RetraceWarning(UserWarning):
    """A compiled function is traced again so often that it would be faster without."""
