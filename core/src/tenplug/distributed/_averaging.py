"""Averaging a module's gradients over the ranks, at the end of each backward pass through it."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

import numpy as np

from tenplug import ops
from tenplug.distributed import _buckets
from tenplug.distributed._channel import Channel
from tenplug.distributed._collectives import communicate
from tenplug.distributed._job import job
from tenplug.hal._context import current
from tenplug.nn import Module, Parameter
from tenplug.ops import Tensor
from tenplug.plugin._errors import DistributedError
from tenplug.tensor.followers import Follower
from tenplug.tensor.tape import Edge

NAME = "DistributedDataParallel"


def described(tensors: dict[Tensor, str]) -> list[str]:
    """Return what all ranks must have in common of some named tensors."""
    return [f"{name}, {x.dtype} {x.shape}" for x, name in tensors.items()]


class Averager(Follower):
    """Follows backward passes for as long as its wrapper lives.

    Args:
        capacity: The bytes of a bucket.
        fills_unused: Whether a trace gives zeros to the parameters that have no gradient.
    """

    def __init__(
        self, module: Module, capacity: float, with_buffers: bool, fills_unused: bool
    ) -> None:
        self._module, self._capacity = module, capacity
        self._with_buffers, self._fills_unused = with_buffers, fills_unused
        self._known = set(module.parameters())
        super().__init__()

    def __reduce__(self) -> tuple[Any, ...]:
        return Averager, (self._module, self._capacity, self._with_buffers, self._fills_unused)

    def _members(self) -> tuple[dict[Tensor, str], dict[Tensor, str]]:
        """Return the parameters that are being trained, and the buffers to keep equal."""
        trained, buffers = dict[Tensor, str](), dict[Tensor, str]()
        for name, x in self._module._state().items():
            if not isinstance(x, Parameter):
                if self._with_buffers and not x._spec.repeats:  # Such a view cannot be written to.
                    buffers.setdefault(x, name)
            elif x.requires_grad:
                trained.setdefault(x, name)
        return trained, buffers

    def after_backward(self, reached: Set[Edge]) -> None:
        if job().size == 1:
            return
        trained, buffers = self._members()
        if not any(x._node in reached for x in trained):
            return
        if new := [name for x, name in trained.items() if x not in self._known]:
            raise DistributedError(
                f"{NAME}: the parameter {new[0]} was added after the module was wrapped, so it may"
                " differ between the ranks. Wrap the module again."
            )
        traced, capacity = current().tracer is not None, self._capacity
        for x in trained if traced and self._fills_unused else ():
            if x.grad is None:
                x.grad = ops.creation.zeros_like(x)
        own = {x: grad for x in trained if (grad := x.grad) is not None}
        graded = list(own)  # A trace keeps `work`, which must not keep the gradients.

        def work(channel: Channel, *tensors: Tensor) -> None:
            grads = dict(zip(graded, tensors, strict=False))
            used = _used(channel, trained, grads.keys(), traced)
            for x in used:
                if x not in grads:
                    x.grad = grads[x] = ops.creation.zeros_like(x)
            _buckets.reduce(channel, [grads[x] for x in used], "mean", capacity)
            _buckets.align(channel, tensors[len(graded) :], capacity)

        steps = f"averaging the gradients of {type(self._module).__name__}"
        details = described(trained | buffers)
        communicate("average_gradients", [steps, *details], work, [*own.values(), *buffers])


def _used(
    channel: Channel, trained: dict[Tensor, str], graded: Set[Tensor], traced: bool
) -> list[Tensor]:
    """Return the parameters that have a gradient on any rank.

    The others keep None, as in one process, so that momentum and weight decay leave them alone.
    """
    has = np.array([x in graded for x in trained])
    flags = np.concatenate([has, ~has & traced])  # A replay cannot take a gradient that it lacks.
    channel.all_reduce(flags, "max")
    used, refused = flags.reshape(2, -1)
    if (clashes := used & refused).any():
        raise DistributedError(
            f"{NAME}: {list(trained.values())[clashes.argmax()]} has a gradient on some ranks, but"
            " none in the compiled step of another. Pass find_unused_parameters=True."
        )
    return [x for x, flag in zip(trained, used.tolist(), strict=True) if flag]
