"""Initial values for parameters. Each function fills its tensor in place and returns it."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from tenplug import ops
from tenplug.ops import Tensor, arguments
from tenplug.ops.random import Generator
from tenplug.plugin import DType
from tenplug.plugin._errors import DTypeError, ShapeError
from tenplug.plugin._spec import Shape
from tenplug.tensor.rules import integer, statistics_dtype

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "skip_init",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    "linear": 1.0,
    **{f"conv{kind}{rank}d": 1.0 for kind in ("", "_transpose") for rank in (1, 2, 3)},
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}

_skipping = ContextVar("tenplug.skip_init", default=False)


@contextlib.contextmanager
def skip_init() -> Iterator[None]:
    """Return a scope in which the initialisers of this module leave their tensors as they are.

    Build a model in it whose weights are about to be loaded. Until then they hold arbitrary
    values, and have cost neither time nor, on the CPU, resident memory.
    """
    token = _skipping.set(True)
    try:
        yield
    finally:
        _skipping.reset(token)


def _filled(
    op: str, tensor: Tensor, make: Callable[..., Tensor], *args: Any, **more: Any
) -> Tensor:
    """Fill `tensor` from a function with the signature of `tp.full`."""
    target = arguments.tensor(op, tensor, "what is filled").detach()
    if target.size and not _skipping.get():
        target.copy_(make(target.shape, *args, dtype=target.dtype, device=target.device, **more))
    return tensor


def _drawn(
    op: str, tensor: Tensor, draw: Callable[..., Tensor], generator: Generator | None, *args: Any
) -> Tensor:
    if not arguments.tensor(op, tensor, "what is filled").dtype.floating:
        raise DTypeError(f"{op}: the tensor must be floating point, not {tensor.dtype}.")
    return _filled(op, tensor, draw, *args, generator=generator)


def _shape(op: str, tensor: Tensor, least: int, most: float = math.inf) -> Shape:
    if not least <= arguments.tensor(op, tensor, "what is filled").ndim <= most:
        ranks = f"{least} or more" if most == math.inf else f"{least} to {most}"
        raise ShapeError(
            f"{op}: expected {least if least == most else ranks} axes, not shape {tensor.shape}."
        )
    return tensor.shape


# Fixed values


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    return _filled("constant_", tensor, ops.creation.full, val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return _filled("zeros_", tensor, ops.creation.zeros)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return _filled("ones_", tensor, ops.creation.ones)


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on its diagonal and zeros elsewhere."""
    _shape("eye_", tensor, 2, 2)
    return _filled("eye_", tensor, lambda shape, **like: ops.creation.eye(*shape, **like))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that it passes on as many of its channels as it can."""
    outputs, inputs, *window = _shape("dirac_", tensor, 3, 5)
    if integer("dirac_", "groups", groups) < 1 or outputs % groups:
        raise ValueError(f"dirac_: {groups} groups do not divide {outputs} output channels.")

    def impulses(shape: Shape, **like: Any) -> Tensor:
        out = ops.creation.zeros((groups, outputs // groups, *shape[1:]), **like)
        centre = [size // 2 for size in window]
        out[(..., *centre)] = ops.creation.eye(outputs // groups, inputs, **like)
        return out.reshape(shape)

    return _filled("dirac_", tensor, impulses)


# Given distributions


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill with values drawn evenly from [a, b)."""
    return _drawn("uniform_", tensor, ops.random.uniform, generator, a, b)


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill with values drawn from a normal distribution."""
    return _drawn("normal_", tensor, ops.random.normal, generator, mean, std)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Fill from the part of a normal distribution that lies between the values `a` and `b`."""
    if not (math.isfinite(mean) and 0 < std < math.inf and a < b):
        raise ValueError(
            f"trunc_normal_: expected a finite mean, std > 0 and a < b, not {mean=}, {std=}, {a=}"
            f" and {b=}."
        )

    def truncated(shape: Shape, dtype: DType, **source: Any) -> Tensor:
        source["dtype"] = statistics_dtype(dtype)
        out, kept = _propose(shape, (a - mean) / std, (b - mean) / std, source)
        while not kept.all():
            again, accepted = _propose(shape, (a - mean) / std, (b - mean) / std, source)
            out, kept = ops.comparisons.where(kept, out, again), kept | accepted
        return (out * std + mean).clamp(a, b)

    return _drawn("trunc_normal_", tensor, truncated, generator)


def _propose(
    shape: Shape, low: float, high: float, source: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """Return values, and which of them are samples of the standard normal within a range."""
    if math.erf(high / math.sqrt(2)) - math.erf(low / math.sqrt(2)) > 0.5:
        values = ops.random.normal(shape, **source)
        return values, (values >= low) & (values <= high)
    # Under a quarter of normal values would fit. Draw evenly instead, out to where the density is
    # 2**-24 of that at the mode, and keep each value in proportion to its density.
    mode = min(max(0.0, low), high)
    reach = math.hypot(mode, math.sqrt(2 * 24 * math.log(2)))
    steps = ops.random.uniform(shape, max(low, -reach) - mode, min(high, reach) - mode, **source)
    density = (-steps * (steps / 2 + mode)).exp()
    return steps + mode, ops.random.uniform(shape, **source) < density


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Fill a matrix normally, but for the share `sparsity` of each column, which is zero."""
    rows, _ = _shape("sparse_", tensor, 2, 2)
    zeros = math.ceil(arguments.number("sparse_", "sparsity", sparsity, 0, 1) * rows)

    def thinned(shape: Shape, dtype: DType, **source: Any) -> Tensor:
        shuffled = ops.sorting.argsort(ops.random.uniform(shape, **source), axis=0)
        return ops.random.normal(shape, 0, std, dtype=dtype, **source) * (shuffled >= zeros)

    return _drawn("sparse_", tensor, thinned, generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Fill with orthonormal rows or columns, whichever are fewer, times `gain` (Saxe et al., 2013).

    The axes after the first count as one. The factorisation runs on the host.
    """
    rows, *rest = _shape("orthogonal_", tensor, 2)
    columns = math.prod(rest)

    def rotation(shape: Shape, dtype: DType, **source: Any) -> Tensor:
        tall = max(rows, columns), min(rows, columns)
        drawn = ops.random.normal(tall, dtype=statistics_dtype(dtype), **source)
        q, r = np.linalg.qr(drawn.numpy())
        q *= np.copysign(gain, gain * r.diagonal())  # Or the signs would not be random.
        matrix = ops.creation.asarray(q.T if rows < columns else q, device=drawn.device)
        return matrix.reshape(shape)

    return _drawn("orthogonal_", tensor, rotation, generator)


# Distributions that keep the variance of a layer's input


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor by which weights make up for what an activation takes of the variance."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else arguments.number("calculate_gain", "the slope", param)
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        raise ValueError(
            f"calculate_gain: {nonlinearity!r} is not one of {[*_GAINS, 'leaky_relu']}."
        )
    return _GAINS[nonlinearity]


def _fans(op: str, tensor: Tensor) -> dict[str, int]:
    outputs, inputs, *window = _shape(op, tensor, 2)
    field = math.prod(window)
    return {"fan_in": inputs * field or 1, "fan_out": outputs * field or 1}


def _xavier_std(op: str, tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(op, tensor).values()))


def _kaiming_std(op: str, tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(op, tensor)):
        raise ValueError(f"{op}: the mode must be 'fan_in' or 'fan_out', not {mode!r}.")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Fill evenly, with the variance of Glorot and Bengio (2010)."""
    bound = math.sqrt(3) * _xavier_std("xavier_uniform_", tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Fill normally, with the variance of Glorot and Bengio (2010)."""
    return normal_(tensor, 0, _xavier_std("xavier_normal_", tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill evenly, with the variance of He et al. (2015)."""
    bound = math.sqrt(3) * _kaiming_std("kaiming_uniform_", tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Fill normally, with the variance of He et al. (2015)."""
    std = _kaiming_std("kaiming_normal_", tensor, a, mode, nonlinearity)
    return normal_(tensor, 0, std, generator)
