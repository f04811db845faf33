"""Collectives on tensors. Every rank makes the same calls, in the same order."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence

import numpy as np

from tenplug import ops
from tenplug.distributed import _buckets
from tenplug.distributed._channel import Channel
from tenplug.distributed._job import channel, job
from tenplug.hal._context import current
from tenplug.ops import Tensor, arguments
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.tensor import host
from tenplug.tensor.memory import detach, storage_of
from tenplug.tensor.tracing import call_with_values


class ReduceOp(enum.StrEnum):
    """PyTorch's names for the `op` of `all_reduce`: `SUM`, `AVG`, `PRODUCT`, `MIN` and `MAX`."""

    SUM = "sum"
    AVG = "mean"
    PRODUCT = "product"
    MIN = "min"
    MAX = "max"


_OPS = [each.value for each in ReduceOp]


def communicate(
    op: str, steps: Sequence[str], work: Callable[..., None], tensors: Sequence[Tensor]
) -> None:
    """Do `work(channel, *tensors)` with the other ranks, if any: now, or in each replay of a trace.

    Tracing itself must not communicate, since ranks may trace at different calls.

    Args:
        steps: See `Channel.exchange`.
    """

    def run(*tensors: Tensor) -> None:
        with (found := channel(op)).exchange(*steps):
            work(found, *tensors)

    if job().size > 1:
        call_with_values(op, run, list(map(detach, tensors)))


def _overwrite(op: str, step: str, work: Callable[..., None], x: Tensor) -> Tensor:
    communicate(op, [f"{step} of {x.dtype} {x.shape}"], work, [x])
    storage_of(x).version += 1  # On every rank and in a trace, so that autograd objects alike.
    return x


def _writable(op: str, tensor: Tensor) -> Tensor:
    x = arguments.tensor(op, tensor, "the tensor")
    if x._spec.repeats:
        raise ShapeError(
            f"{op}: cannot write to a broadcast view of shape {x.shape}, whose elements share"
            " memory. Clone it first."
        )
    return x


def all_reduce(tensor: Tensor, op: str = "sum") -> Tensor:
    """Overwrite `tensor` with its reduction over all ranks, outside autograd, and return it.

    Half precision is reduced in float32, and a NaN is never lost.

    Args:
        op: "sum", "mean", "product", "min" or "max". For bool, a sum is "or" and a product "and".
    """
    x = _writable("all_reduce", tensor)
    op = str(arguments.choice("all_reduce", "op", op, _OPS))
    if op == "mean" and not (x.dtype.floating or x.dtype.complex):
        raise DTypeError(f"all_reduce: a tensor of {x.dtype} cannot hold a mean. Cast it first.")
    if op in ("min", "max") and x.dtype.complex:
        raise DTypeError(f"all_reduce: {x.dtype} has no order, and so no {op}.")

    def work(channel: Channel, x: Tensor) -> None:
        _buckets.reduce(channel, [x], op)

    return _overwrite("all_reduce", f"all_reduce ({op})", work, x)


def broadcast(tensor: Tensor, src: int = 0) -> Tensor:
    """Overwrite `tensor` with that of the rank `src`, outside autograd, and return it."""
    x, size = _writable("broadcast", tensor), job().size
    if (src := arguments.count("broadcast", "src", src)) >= size:
        raise ValueError(f"broadcast: there is no rank {src} in a job of {size}.")

    def work(channel: Channel, x: Tensor) -> None:
        if channel.rank == src:
            channel.broadcast(np.ravel(host.read(x)), src)
        else:
            with _buckets.opened([x]) as flat:
                channel.broadcast(flat, src)

    return _overwrite("broadcast", f"broadcast from {src}", work, x)


def all_gather(tensor: Tensor) -> Tensor:
    """Return the `tensor` of each rank, stacked along a new first axis, outside autograd."""
    x, place = detach(arguments.tensor("all_gather", tensor, "the tensor")), job()
    if place.size == 1:
        return x[None].clone()
    if current().tracer is not None:  # A trace counts all that it hands over as overwritten.
        x = x.clone()
    out = ops.creation.empty((place.size, *x.shape), dtype=x.dtype, device=x.device)

    def work(channel: Channel, x: Tensor, out: Tensor) -> None:
        with _buckets.opened([out]) as flat:
            flat.reshape(out.shape)[place.rank] = host.read(x)
            channel.all_gather(flat)

    communicate("all_gather", [f"all_gather of {x.dtype} {x.shape}"], work, [x, out])
    return out


def barrier() -> None:
    """Wait until all ranks have called this. Work may still be queued on their devices."""
    communicate("barrier", ["barrier"], lambda channel: None, [])
