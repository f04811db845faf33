"""Counter-based random numbers: one seed gives the same values on every backend."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from tenplug import ops
from tenplug.hal import _device
from tenplug.hal._context import current
from tenplug.hal._device import Device, DeviceLike
from tenplug.hal._lock import ForkSafeLock
from tenplug.hal._streams import Stream, current_stream
from tenplug.ops import arguments
from tenplug.plugin import DType
from tenplug.plugin._dtypes import bfloat16, float32, float64, int64, uint32, uint64
from tenplug.plugin._errors import DeviceError, DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor import host
from tenplug.tensor.grad_mode import Scope
from tenplug.tensor.numbers import converter
from tenplug.tensor.op import Op
from tenplug.tensor.rules import Type, Typing, integer
from tenplug.tensor.tensor import Tensor
from tenplug.tensor.tracing import refusal

Sizes = int | Sequence[int]

_BITS = Op(
    "random_bits",
    lambda seed, counter, shape: Typing([seed, counter], [Type(shape, uint32)]),
    extra="shape",
)
_UNIFORM = Op(
    "random_uniform",
    lambda seed, counter, shape: Typing([seed, counter], [Type(shape, float32)]),
    None,
    lambda seed, counter, shape: (_BITS(seed, counter, shape) >> 8).to(float32) * 2.0**-24,
    extra="shape",
)


class Generator:
    """A stream of random numbers on one device: a seed, and a count of the draws since.

    Without a seed it takes one from the system, and another in each forked child.
    """

    def __init__(self, seed: int | None = None, *, device: DeviceLike = None) -> None:
        self.device = _device.device(device)
        self._seed = ops.creation.empty((), dtype=int64, device=self.device)
        self._counter = ops.creation.empty((), dtype=int64, device=self.device)
        self._stream = current_stream(self.device)
        self._unseeded_in: int | None = None
        self.manual_seed(seed)

    def manual_seed(self, seed: int | None) -> Self:
        """Start again from `seed`, or from one that the system gives if it is None."""
        if seed is None and current().tracer is not None:
            raise refusal(
                "compile: a generator takes a seed from the system",
                "Every replay would repeat that seed. Make or seed the generator outside.",
            )
        value = int.from_bytes(os.urandom(8)) if seed is None else _checked_seed(seed)
        self._unseeded_in = None
        with self._turn():
            host.write(self._seed, np.array(value, np.uint64))
            host.write(self._counter, np.array(0, np.uint64))
        self._unseeded_in = os.getpid() if seed is None else None
        return self

    def get_state(self) -> Tensor:
        """Return the seed and the counter, as a tensor that `tp.save` can store."""
        with self._turn():
            return ops.joining.stack([self._seed, self._counter])

    def set_state(self, state: Tensor) -> Self:
        """Continue from a state that `get_state` returned, on any device."""
        if (
            arguments.tensor("set_state", state, "the state").shape != (2,)
            or state.dtype is not int64
        ):
            raise ShapeError(
                f"set_state: expected int64 of shape (2,), not {state.dtype} {state.shape}."
            )
        self._rewind(state.to(self.device))
        if current().tracer is None:
            self._unseeded_in = None
        return self

    def _rewind(self, state: Tensor) -> None:
        """Go to `state`. A generator without a seed still takes a new one in a forked child."""
        seed, counter = state
        with self._turn():
            self._seed.copy_(seed)
            self._counter.copy_(counter)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Order this use of the state after the last one, and leave a parent's stream."""
        if (tracer := current().tracer) is not None:
            tracer.around(self._turn)
            yield
            return
        with _lock.held:
            stream: Stream = current_stream(self.device)
            if stream is not self._stream:
                stream.wait_stream(self._stream)
                self._stream = stream
            if self._unseeded_in not in (None, os.getpid()):
                self.manual_seed(None)
            yield

    def _draw(self, op: Op, shape: Shape) -> Tensor:
        with self._turn():
            out = op(self._seed, self._counter, shape)
            self._counter += 1
        return out

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.get_state(),)


def _restored(state: Tensor) -> Generator:
    return Generator(device=state.device).set_state(state)


def _checked_seed(seed: int) -> int:
    if not -(2**63) <= (value := integer("seed", "the seed", seed)) < 2**64:
        raise ValueError(f"seed: {seed} does not fit 64 bits.")
    return value % 2**64


_lock = ForkSafeLock()
_defaults: dict[Device, Generator] = {}
_seed_of_defaults: int | None = None


def default_generator(device: DeviceLike = None) -> Generator:
    """Return the generator that a device draws from unless it is given another."""
    where = _device.device(device)
    with _lock.held:
        if where not in _defaults:
            with Scope("tracer", None):
                _defaults[where] = Generator(_seed_of_defaults, device=where)
        return _defaults[where]


def seed(seed: int | None, /) -> None:
    """Seed the default generator of every device, those not yet used included."""
    global _seed_of_defaults
    with _lock.held:
        _seed_of_defaults = None if seed is None else _checked_seed(seed)
        for device in _defaults.keys() & _device.opened():
            _defaults[device].manual_seed(seed)


def get_state(device: DeviceLike = None) -> Tensor:
    """Return the state of a device's default generator."""
    return default_generator(device).get_state()


def set_state(state: Tensor, device: DeviceLike = None) -> None:
    """Set the state of a device's default generator."""
    default_generator(device).set_state(state)


def _source(op: str, generator: Generator | None, device: DeviceLike) -> Generator:
    if generator is None:
        return default_generator(device)
    if not isinstance(generator, Generator):
        raise TypeError(f"{op}: generator must be a tp.random.Generator, not {generator!r}.")
    if device is not None and _device.device(device) is not generator.device:
        raise DeviceError(f"{op}: the generator is on {generator.device}, not on {device}.")
    return generator


def _floating(op: str, dtype: DType | None) -> DType:
    dtype = arguments.dtype(op, dtype, float32)
    if not dtype.floating:
        raise DTypeError(f"{op}: the dtype must be floating point, not {dtype}.")
    return dtype


def _words(source: Generator, shape: Shape) -> Tensor:
    """Return uint64 values."""
    low, high = source._draw(_BITS, (2, *shape)).to(uint64)
    return high << 32 | low


def _unit(source: Generator, shape: Shape, dtype: DType) -> Tensor:
    """Return values in [0, 1), as float64 if `dtype` is, and else as float32."""
    if dtype is float64:
        return (_words(source, shape) >> 11).to(float64) * 2.0**-53
    return source._draw(_UNIFORM, shape)


def uniform(
    shape: Sizes = (),
    low: float = 0.0,
    high: float = 1.0,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    generator: Generator | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return values drawn evenly from [low, high). Only scaling can round one up to `high`."""
    dtype, low = _floating("uniform", dtype), arguments.number("uniform", "low", low)
    high = arguments.number("uniform", "high", high, low)
    out = _unit(_source("uniform", generator, device), arguments.shape("uniform", shape), dtype)
    if dtype.itemsize == 2:  # Cut to the digits that the dtype has, so that none rounds up to 1.
        steps = 2.0 ** (8 if dtype is bfloat16 else 11)
        out = (out * steps).floor() / steps
    if (low, high) != (0, 1):
        out.mul_(high - low).add_(low)
    return out.to(dtype).requires_grad_(requires_grad)


def normal(
    shape: Sizes = (),
    mean: float = 0.0,
    std: float = 1.0,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    generator: Generator | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return values drawn from a normal distribution."""
    dtype, mean = _floating("normal", dtype), arguments.number("normal", "mean", mean)
    std, sizes = arguments.number("normal", "std", std, 0), arguments.shape("normal", shape)
    radius, turn = _unit(_source("normal", generator, device), (2, math.prod(sizes)), dtype)
    # Box and Muller (1958), in place: the result may be a model's largest tensor.
    out = (1 - radius).log_().mul_(-2).sqrt_().mul_((turn * math.tau).cos_())
    if (mean, std) != (0, 1):
        out.mul_(std).add_(mean)
    return out.to(dtype).reshape(sizes).detach().requires_grad_(requires_grad)


def randint(
    low: int,
    high: int,
    shape: Sizes = (),
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    generator: Generator | None = None,
) -> Tensor:
    """Return integers drawn evenly from [low, high), by default as int64."""
    dtype = arguments.dtype("randint", dtype, int64)
    low, high = integer("randint", "low", low), integer("randint", "high", high)
    if low >= high:
        raise ValueError(f"randint: there is no integer from {low} up to {high}.")
    for end in (low, high - 1):
        converter("randint", dtype if dtype.integral else int64)(end)
    words = _words(_source("randint", generator, device), arguments.shape("randint", shape))
    out = (words if high - low == 2**64 else words % (high - low)) + low % 2**64
    return (out if dtype is uint64 else out.to(int64)).to(dtype)


def permutation(n: int, *, device: DeviceLike = None, generator: Generator | None = None) -> Tensor:
    """Return the integers from 0 to `n - 1` in a random order."""
    shape = arguments.shape("permutation", integer("permutation", "n", n))
    return ops.sorting.argsort(_words(_source("permutation", generator, device), shape))
