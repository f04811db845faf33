"""The last resort: running an op on the host, and keeping count of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tenplug import loader
from tenplug.hal._device import Device, device_of
from tenplug.loader._wording import warn
from tenplug.plugin._errors import FallbackError, FallbackWarning
from tenplug.tensor import host
from tenplug.tensor.tensor import Tensor

if TYPE_CHECKING:
    from tenplug.tensor.op import Op

_counts: Counter[str] = Counter()
_warned: set[tuple[str, str]] = set()


def fallbacks(*, reset: bool = False) -> dict[str, int]:
    """Return how many calls of each op ran on the host instead of their device.

    With `reset`, counting then starts again from zero.
    """
    counts = dict(_counts)
    if reset:
        _counts.clear()
    return counts


def _report(op: str, device: Device, args: Sequence[Any]) -> None:
    policy = loader.setting("fallback")
    first = policy == "warn" and not device._hal.host_memory and (op, device.type) not in _warned
    if first or policy == "error":
        types = ", ".join(f"{x.dtype} {x.shape}" for x in args if isinstance(x, Tensor))
        problem = f"{op}: {device} has no kernel for {types or 'this call'}"
        if policy == "error":
            raise FallbackError(f"{problem}, and the fallback setting forbids using the host.")
        _warned.add((op, device.type))
        message = f"{problem}, so it runs on the host. tp.fallbacks() counts such calls."
        warn(message, FallbackWarning)
    _counts[op] += 1


def run_on_host(op: Op, device: Device, args: Sequence[Any]) -> list[Any]:
    """Return the results of an op on `device`, as tensors of the reference backend."""
    reference = device_of(loader.load("reference"), 0)
    if device is reference:
        raise NotImplementedError(f"{op.name}: a primitive is missing from the reference backend.")
    _report(op.name, device, args)

    def moved(arg: Any) -> Any:
        if isinstance(arg, Tensor):
            return host.share(arg, reference)
        return reference if arg is device else arg

    return op.run(tuple(map(moved, args)))
