"""`DistributedDataParallel`: one model, of which each rank trains a copy on its own data."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from tenplug.distributed import _buckets
from tenplug.distributed._averaging import NAME, Averager, described
from tenplug.distributed._channel import Channel
from tenplug.distributed._collectives import communicate
from tenplug.distributed._job import job
from tenplug.hal import _device
from tenplug.loader._wording import warn
from tenplug.nn import Module
from tenplug.ops import Tensor, arguments
from tenplug.tensor.memory import detach


class DistributedDataParallel(Module):
    """Keeps `module` the same on all ranks, by starting from rank 0's and averaging gradients.

    Every rank must make it. Then each `backward` that reaches a parameter of `module` ends by
    averaging the `grad` of all of them, so every rank must run that too. A forward pass does not
    communicate. Both work inside `tp.compile`.

    Args:
        broadcast_buffers: With each averaging, also give all ranks the buffers in rank 0's state
            dict, such as the running statistics of batch norms.
        bucket_cap_mb: Small gradients are sent together, in buckets of at most so many MiB.
        find_unused_parameters: Let ranks use different parameters in a compiled step. One that no
            rank has used then gets a gradient of zeros there, not None. Eager code needs no flag.

    Attributes:
        module: The wrapped module. Its state dict is the one to save.
    """

    def __init__(
        self,
        module: Module,
        *,
        broadcast_buffers: bool = True,
        bucket_cap_mb: float = 25,
        find_unused_parameters: bool = False,
    ) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"{NAME}: expected a Module, not {type(module).__name__}.")
        capacity = arguments.number(NAME, "bucket_cap_mb", bucket_cap_mb, 0) * 2**20
        members = (*module.named_parameters(), *module.named_buffers())
        state = {_distinct(x): name + " (trained)" * x.requires_grad for name, x in members}
        _warn_if_crowded({x.device for x in state})

        def work(channel: Channel, *tensors: Tensor) -> None:
            _buckets.align(channel, tensors, capacity)

        options = (
            f"bucket_cap_mb={capacity / 2**20}",
            f"broadcast_buffers={bool(broadcast_buffers)}",
        )
        steps = f"wrapping {type(module).__name__}", *options, *described(state)
        communicate(NAME, steps, work, list(state))
        self.module = module
        self._averager = Averager(module, capacity, broadcast_buffers, find_unused_parameters)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Return `module(*args, **kwargs)`."""
        return self.module(*args, **kwargs)

    def no_sync(self) -> AbstractContextManager[None]:
        """Return a scope in which `backward` only adds to this rank's gradients.

        The first `backward` after it averages the sums. The scope may be inside a compiled
        function, or round a call of one.
        """
        return self._averager.paused()


def _distinct(x: Tensor) -> Tensor:
    """Return the elements of `x`, once each if it is a broadcast view."""
    if not x._spec.repeats:
        return detach(x)
    return detach(x)[tuple([slice(None if stride else 1) for stride in x._spec.strides])]


def _warn_if_crowded(devices: set[_device.Device]) -> None:
    """Warn of what a forgotten `init` leads to, since all else would seem to work."""
    for device in devices if _device.preferred is None else ():
        own = job().local_rank % len(device._backend.devices)
        if own and not device.index and len(devices) == 1:
            warn(
                f"{NAME}: rank {job().rank} has its module on {device}, as the first rank on this"
                f" machine would. Call init() before making it, to use {device.type}:{own}.",
                UserWarning,
            )
