"""Scenarios for `Batches`, which optimizers use."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import tenplug as tp
from tenplug import optim
from tenplug.plugin import Batches
from tenplug.runtime._nodes import OPS
from tenplug.tensor.batch import Batch
from tenplug.tensor.grad_mode import Scope
from tenplug.testing._case import Section, Shape
from tenplug.testing._expect import expect_equal, require
from tenplug.testing._programs import Program, Source, exact_results, hold
from tenplug.testing._stream_cases import pending

CASES = scenario = Section("batches", guarded=True)

Make = Callable[..., optim.Optimizer]

_FEW: list[Shape] = [(), (7,), (3, 67), (263, 67), (2, 3, 4, 5), (1,), (9, 5)]
_MANY: list[Shape] = [(1 + i % 5,) for i in range(150)]
"""More tensors than the arguments of one kernel are likely to hold."""


def _unobserved() -> Scope:
    """The core batches nothing while each op is being watched."""
    return Scope("observer", None)


def _two_steps(make: Make, shapes: Sequence[Shape], draw: Source) -> list[tp.Tensor]:
    layouts = itertools.cycle(["contiguous", "offset", "contiguous", "contiguous", "transposed"])
    params = [draw(*shape, layout=next(layouts)).detach().requires_grad_() for shape in shapes]
    # Neighbours in one batch get different scalars and learning rates.
    groups = [{"params": params[::2]}, {"params": params[1::2], "lr": 0.25, "weight_decay": 0.5}]
    optimizer = make(groups, lr=0.125, weight_decay=0.0)
    for _ in range(2):
        for param in params:
            param.grad = draw(*param.shape) + 2  # Adam divides by its size.
        optimizer.step()
    return params


def _check(device: tp.Device, program: Program, *dtypes: tp.DType) -> None:
    require(isinstance(device._hal, Batches), "it has no Batches")
    for dtype in dtypes:
        expected = exact_results(program, dtype)
        hold(f"{dtype} launches, one at a time", program(Source(dtype)), expected)
        with _unobserved():
            hold(f"{dtype} launches in batches", program(Source(dtype)), expected)


@scenario
def adam_steps_tensors_of_all_sizes(device: tp.Device) -> None:
    _check(device, partial(_two_steps, optim.AdamW, _FEW), tp.float32, tp.float16)


@scenario
def sgd_steps_many_tensors(device: tp.Device) -> None:
    shapes = _MANY if "sgd_step" in device._backend.kernels else _FEW
    _check(device, partial(_two_steps, partial(optim.SGD, momentum=0.9), shapes), tp.float32)


def _arithmetic(draw: Source) -> list[tp.Tensor]:
    tensors = [draw(*shape) for shape in (*_FEW, *_MANY)]
    operands = [draw(*x.shape) if i % 3 else i / 64 for i, x in enumerate(tensors)]
    with Batch() as batch:
        for op, x, y in zip(itertools.cycle([OPS["add"], OPS["multiply"]]), tensors, operands):
            batch.into(op, (x,), x, y)
    return tensors


@scenario
def any_launches_may_share_a_batch(device: tp.Device) -> None:
    _check(device, _arithmetic, tp.float32)


@scenario
def a_batch_mixes_dtypes_and_is_queued_on_its_stream(device: tp.Device) -> None:
    require(isinstance(device._hal, Batches), "it has no Batches")
    stream, x = pending(device)
    dtypes = tp.float32, tp.float16, tp.float32
    with stream, _unobserved():
        params = [tp.ones_like(x, dtype=dtype).requires_grad_() for dtype in dtypes]
        for param in params:
            param.grad = x.to(param.dtype)
        optim.SGD(params, lr=0.25).step()
        for param in params:
            expect_equal("A batch behind queued work", param.detach().numpy(), 0.5)
